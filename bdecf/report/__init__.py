"""Plots and the HTML report, from a run's files."""

from pathlib import Path

from bdecf.errors import InputError
from bdecf.io.files import write_text
from bdecf.io.mirror import origin
from bdecf.report.page import render
from bdecf.report.reproduction import findings
from bdecf.report.run import run_sections
from bdecf.report.sweep import sweep_sections
from bdecf.training.output_folder import kind_of

SECTIONS = {"run": run_sections, "sweep": sweep_sections, "reproduction": findings}


def write_report(folder: Path) -> Path:
    if (kind := kind_of(folder)) not in SECTIONS:
        raise InputError(f"{folder} was not made by `bdecf train`, `tune` or `reproduce`.")
    report = folder / "report.html"
    write_text(report, render(f"bdecf {kind}: {folder.resolve().name}", SECTIONS[kind](folder)))
    return origin(report)
