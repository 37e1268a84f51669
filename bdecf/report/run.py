"""The report on one run."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from bdecf.config.run import Config
from bdecf.errors import InputError
from bdecf.evaluation.ranks import gains
from bdecf.evaluation.summary import by_model
from bdecf.evaluation.tables import later_apart
from bdecf.model.engine import ModelEngine
from bdecf.model.model import Model
from bdecf.model.storage import load_model
from bdecf.report import plots
from bdecf.report.lists import later_section, list_sections
from bdecf.report.page import Section
from bdecf.report.verdict import named_rows, untested, verdict
from bdecf.serving.audience import Audience
from bdecf.serving.lists import lists_frame
from bdecf.serving.rules import Request
from bdecf.training.run_folder import RunFolder

Metrics = dict[str, Any]
SAMPLE_USERS, SAMPLE_ITEMS = 3, 5
LIKENESS_ROWS = 100_000
GROUPS = 5
UNCERTAINTIES = {"pair_uncertainty": "spread", "pair_weight_uncertainty": "weight"}


def run_sections(folder: Path) -> Iterator[Section]:
    run = RunFolder(folder)
    metrics, model = run.read_metrics(), load_model(run.model)
    test, learners = metrics["test"], list(model.config.learners)
    if not metrics["validation"]:
        yield from _carried_over(model, metrics)
        return
    try:
        outcomes = pd.read_parquet(run.outcomes) if test and "cases" in test else None
        scores = next(pq.ParquetFile(run.out_of_fold).iter_batches(LIKENESS_ROWS)).to_pandas()
    except (OSError, pa.ArrowException) as error:
        raise InputError(f"The run in {folder} is damaged: {error}") from None
    _check_members(metrics, list(model.config.members), folder)

    lists = test and test.get("lists")
    later = later_apart(metrics)
    if lists:
        yield from list_sections(lists)
    if later:
        yield later_section(later)
    if not lists:
        yield untested(metrics["validation"]) if outcomes is None else verdict(outcomes, learners)
    if lists and outcomes is not None:
        yield verdict(outcomes, learners, "Single test rows")
    yield _members(model.config, metrics, by_model(scores, "score"))
    if learners:
        yield _curves(metrics, learners)
    if outcomes is not None:
        yield _intervals(test) if "intervals" in test else _confidence(test)
        yield _by_activity(outcomes)
    yield _sample_lists(model)
    yield _time(metrics)
    yield _data(metrics["data"])


def _carried_over(model: Model, metrics: Metrics) -> Iterator[Section]:
    """Of a refresh that had no new rows for its stack."""
    if lists := metrics["test"] and metrics["test"].get("lists"):
        yield from list_sections(lists)
    yield Section("The stack", "Too few rows are new to learn from, so it is the earlier run's.")
    yield from (_sample_lists(model), _time(metrics), _data(metrics["data"]))


def in_fifths(values: pd.DataFrame, counts: pd.Series, label: str) -> pd.DataFrame:
    """Means in five groups of cases, indexed by each group's median count."""
    groups = np.ceil(counts.rank(pct=True) * GROUPS)
    return values.groupby(counts.groupby(groups).transform("median").rename(label)).mean()


def _check_members(metrics: Metrics, members: list[str], folder: Path) -> None:
    fitted = {fit["member"] for fit in metrics["fits"]}
    if missing := set(members) - (fitted & set(_member_figures(metrics))):
        raise InputError(
            f"{folder / 'metrics.json'} is damaged: it lacks the member {min(missing)}."
        )


def _member_figures(metrics: Metrics) -> Metrics:
    test = metrics["test"]
    return (test and (test.get("catalogue") or test.get("errors"))) or metrics["validation"]


def _members(config: Config, metrics: Metrics, scores: pd.DataFrame) -> Section:
    seconds = pd.DataFrame(metrics["fits"]).groupby("member")["seconds"]
    figures = _member_figures(metrics)
    rows = {
        name: {key: str(getattr(member, key, "")) for key in ("kind", "prior", "depth")}
        | {key: x for key, x in figures[name].items() if key.endswith(("@10", "E"))}
        | {"seconds": seconds.sum()[name]}
        for name, member in config.members.items()
    }
    text = "Members that score alike add little to each other. Pale cells mark the unlike ones."
    if config.objective == "ranking":
        text += " The table's figures are over the whole catalogue."
    likeness = scores[list(config.members)].corr("spearman")
    drawn = plots.heatmap("Rank correlation of out-of-fold scores", likeness)
    return Section("Members", text, [drawn], [named_rows("member", rows)])


def _curves(metrics: Metrics, learners: list[str]) -> Section:
    epochs = pd.DataFrame(
        {"member": fit["member"], "fold": fit.get("fold", ""), "epoch": epoch, **figures}
        for fit in metrics["fits"]
        if fit["member"] in learners
        for epoch, figures in enumerate(fit["curve"], 1)
    )
    if epochs["fold"].str.startswith("cut").any():  # each fit of a replay carries the last one on
        epochs["epoch"] = epochs.groupby("member").cumcount() + 1
    drawn = [
        plots.lines(title, epochs.pivot_table(column, "epoch", "member"))
        for column, title in {"loss": "Training loss", "kl": "KL for each target"}.items()
        if column in epochs
    ]
    text = "The ELBO's two terms. Learners with other targets have losses on other scales."
    return Section("Learning curves", text, drawn)


def _confidence(test: Metrics) -> Section:
    signals = test["confidence"]
    groups = pd.DataFrame(test["calibration"]).set_index("promised", drop=False)
    groups.index.name = "a top 10's summed probability"
    coverage = pd.DataFrame({name: s["hit_rate_by_coverage"] for name, s in signals.items()})
    coverage.index = coverage.index.astype(float).rename("share of lists served, surest first")
    rows = {
        name: {
            "surer when": signal["surer_when"],
            "AUROC for a miss": signal["auroc"],
            "calibration error": signal["calibration_error"],
        }
        for name, signal in signals.items()
    }
    text = (
        "A list's summed probability is its promised chance of a hit over the whole catalogue. The "
        "paper's two uncertainties, and figures that any recommender has for free, are judged "
        "beside it. An AUROC of 0.5 tells nothing."
    )
    drawn = [
        plots.lines("Real hit rate, in five groups of users", groups, dashed="promised"),
        plots.lines("Hit rate against coverage", coverage),
    ]
    return Section("Confidence", text, drawn, [named_rows("figure", rows)])


def _intervals(test: Metrics) -> Section:
    text = "The share of test ratings within their 90% interval, and the intervals' widths."
    return Section("Confidence", text, tables=[named_rows("cases", test["intervals"])])


def _by_activity(outcomes: pd.DataFrame) -> Section:
    if "rating" in outcomes:
        measure, predicted = "MAE", by_model(outcomes, "predicted")[["ensemble", "item-mean"]]
        accuracy = predicted.sub(outcomes["rating"], axis=0).abs()
    else:
        measure, ranks = "Sampled HR@10", by_model(outcomes, "sampled")
        accuracy = ranks[["ensemble", "popularity"]].apply(gains, metric="HR@10")
    doubt = outcomes[list(UNCERTAINTIES)].rename(columns=UNCERTAINTIES)
    drawn = [
        plots.lines(f"{title} by {axis}", in_fifths(values, outcomes[column], label), log_x=True)
        for column, axis, label in (
            ("user_count", "user activity", "the user's ratings"),
            ("item_count", "item popularity", "the hidden item's ratings"),
        )
        for title, values in ((measure, accuracy), ("Relative uncertainty", doubt / doubt.mean()))
    ]
    text = "Test rows in five equal groups. Uncertainty is the hidden pair's, over its mean."
    return Section("Users and items", text, drawn)


def _sample_lists(model: Model) -> Section:
    """For users with few, typical and many ratings."""
    by_length = np.argsort(model.rows.lengths, kind="stable")
    nums = pd.unique(by_length[(np.linspace(0.1, 0.9, SAMPLE_USERS) * len(by_length)).astype(int)])
    rows, ids = model.rows.select(nums), model.users.take(nums)
    engine, audience = ModelEngine(model), Audience(ids, rows, np.zeros(len(ids), bool))
    lists = lists_frame(engine.lists(audience, Request(SAMPLE_ITEMS)), engine.known, "text")
    names = model.items.ids if model.titles is None else model.titles
    latest = [rows.items[a:b][-3:] for a, b in zip(rows.starts, rows.stops, strict=True)]
    histories = {
        "user": ids.to_pylist(),
        "ratings": rows.lengths,
        "such as": [" · ".join(names.take(items).to_pylist()) for items in latest],
    }
    first = [name for name in ("user", "rank", "item", "title") if name in lists]
    lists = lists[first].join(lists.drop(columns=first).dropna(axis=1, how="all"))
    text = "For users with few, typical and many ratings."
    return Section("Sample lists", text, tables=[pd.DataFrame(histories), lists])


def _time(metrics: Metrics) -> Section:
    by_worker = pd.DataFrame(metrics["fits"]).groupby("worker")["seconds"].sum()
    drawn = [
        plots.bars("Seconds by stage", metrics["seconds"]),
        plots.bars("Seconds of fitting, by worker", by_worker.to_dict()),
    ]
    return Section("Time", f"{sum(metrics['seconds'].values()):,.0f} seconds in all.", drawn)


def _data(summary: Metrics) -> Section:
    sizes = {key: summary[key] for key in ("users", "items", "rows", "fingerprint")}
    columns = {f"{role} column": name for role, name in summary["columns"].items()}
    return Section("Data", " ".join(summary["notes"]), tables=[pd.DataFrame([sizes | columns])])
