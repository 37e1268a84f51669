"""The report on a sweep."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib.axes import Axes

from bdecf.errors import InputError
from bdecf.evaluation.bootstrap import Estimate
from bdecf.io.files import read_json
from bdecf.report import plots
from bdecf.report.page import Section
from bdecf.report.verdict import named_rows
from bdecf.tuning.sweep_folder import SweepFolder, score_name


def sweep_sections(path: Path) -> Iterator[Section]:
    folder = SweepFolder(path)
    if not folder.summary.exists():
        raise InputError(f"The sweep in {path} is not finished. The same `bdecf tune` resumes it.")
    summary, trials = read_json(folder.summary), folder.table()
    rows = {
        name: {key: search[key] for key in ("trials", "before", "after")}
        | {"changes": ", ".join(f"{k} {_short(v)}" for k, v in search["changes"].items())}
        for name, search in summary["searches"].items()
    }
    if "confirmed" in summary:  # since format 3
        yield from _of_the_ensemble(summary)
    text = (
        "Each search's first score and its best, on validation rows. The best of many trials is "
        "partly luck."
    )
    if "confirmed" in summary:
        text += " A member's score is the log-likelihood that it adds to a blend of all the others."
    yield Section("Searches", text, tables=[named_rows("search", rows)])
    if trials.empty or (complete := trials[trials["state"] == "complete"]).empty:
        return

    scores = complete.pivot_table("score", "trial", "search")
    best = scores.reindex(pd.RangeIndex(trials["trial"].max() + 1, name="trial")).cummax().ffill()
    hours = trials.groupby("state")["seconds"].sum().to_dict()
    drawn = [plots.lines("Best score so far", best), plots.bars("Seconds by a trial's end", hours)]
    yield Section("Progress", "Trials that lag at a rung are stopped early.", drawn)

    gains = complete["score"] - complete.groupby("search")["score"].transform("first")
    settings = complete.drop(columns=["search", "trial", "state", "score", "seconds", "error"])
    drawn = [_against(str(key), x.dropna(), gains) for key, x in settings.items() if x.count()]
    yield Section("Settings", "Each complete trial's gain over its search's first.", drawn)


def held_back(summary: dict[str, Any]) -> pd.DataFrame:
    rows = [
        (when, own["users"], own["before"], own["after"], f"{Estimate(*own['gain']):+.4f}")
        for when, own in summary["held_back"].items()
    ]
    return pd.DataFrame(rows, columns=["when", "users", "before", "after", "gain (95% interval)"])


def verdict(summary: dict[str, Any]) -> str:
    if summary["confirmed"]:
        main = summary["held_back"].get("later") or summary["held_back"]["next"]
        doubt = "" if Estimate(*main["gain"]).low > 0 else ", though within the noise"
        return f"The tuned ensemble scored higher{doubt}. It has {', '.join(summary['likeness'])}."
    return "The tuned ensemble is not clearly better, so best.yaml keeps the settings from before."


def _of_the_ensemble(summary: dict[str, Any]) -> Iterator[Section]:
    text = f"{verdict(summary)} This is {score_name(summary)} for users that the search never saw."
    yield Section("Result", text, tables=[held_back(summary)])
    drawn = [plots.heatmap("How alike the chosen members are", pd.DataFrame(summary["likeness"]))]
    if curve := summary["gain_by_seconds"]:
        gains = pd.DataFrame(curve, columns=["seconds of trials", "gain"]).set_index(
            "seconds of trials"
        )
        drawn.insert(0, plots.lines("Gain against compute", gains))
    text = (
        "The gain is in log-likelihood, for ensembles that are chosen from the trials so far, and "
        "judged on users that the choice left out. If it still rises, a longer sweep may pay. "
        "Likeness is the correlation of a user's scores, among the items that they may well take."
    )
    yield Section("The ensemble", text, drawn)


def _short(value: object) -> str:
    return f"{value:.3g}" if isinstance(value, float) else str(value)


def _against(setting: str, values: pd.Series, gains: pd.Series) -> plots.Plot:
    def draw(axes: Axes) -> None:
        numeric = values.dtype.kind in "if"
        axes.scatter(values if numeric else values.map(str), gains[values.index], 12, plots.ACCENT)
        axes.axhline(0, color=plots.MUTED, linestyle="--")
        if numeric and 0 < 8 * values.min() < values.max():
            axes.set_xscale("log")
            axes.xaxis.set_major_formatter("{x:g}")
            axes.xaxis.set_minor_formatter("")

    return plots.Plot(setting, draw, 2.4)
