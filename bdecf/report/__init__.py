"""Plots and the HTML report, from a run's files."""

from pathlib import Path


def write_report(run: Path) -> Path:
    return run / "report.html"
