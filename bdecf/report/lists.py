"""A report's first sections: the lists that users would get, over the whole catalogue."""

from collections.abc import Iterable, Iterator

import pandas as pd

from bdecf.evaluation import tables
from bdecf.evaluation.bootstrap import Estimate
from bdecf.evaluation.tables import Figures, Table
from bdecf.report import plots
from bdecf.report.page import Section
from bdecf.report.verdict import named_rows

BRACKETS = "Brackets hold 95% bootstrap intervals over users."


def list_sections(lists: Figures) -> Iterator[Section]:
    ks = lists["k"]
    for place, (name, segment) in enumerate(lists["segments"].items()):
        calibration = segment["calibration"][str(ks[0])]
        text = (
            f"{segment['verdict']} {'' if place else tables.replay_scope(lists)} "
            f"{tables.scope(lists, name)} {BRACKETS} A top {ks[0]} promised "
            f"to hold the user's first target {calibration['promised']:.1%} of the time, and "
            f"held it {calibration['real']:.1%} of the time."
        )
        if visit := calibration.get("visit"):
            text += (
                f" It expected {visit['expected']:.2f} of its items to be taken in the visit, and "
                f"{visit['taken']:.2f} were."
            )
        shown = [
            *tables.metric_tables(segment, ks),
            *tables.metric_tables(segment, ks, of_reach=True),
            *tables.breakdown_tables(segment, ks[0]),
        ]
        title = tables.WHO[name] if place else "Verdict"
        yield Section(title, text, _plots(segment, ks[0]), _frames(shown))


def later_section(later: Figures) -> Section:
    title, segment = "Lists for a later visit", later["segments"].get("returning")
    if segment is None:
        return Section(title, later["note"])
    text = f"{segment['verdict']} {tables.replay_scope(later)} "
    text += f"{tables.scope(later, 'returning')} {BRACKETS}"
    shown = tables.metric_tables(segment, later["k"])
    return Section(title, text, _plots(segment, later["k"][0]), _frames(shown))


def _plots(segment: Figures, k: int) -> list[plots.Plot]:
    periods = {cut: own["models"] for cut, own in segment.get("by_period", {}).items()}
    if len(periods) < 2:
        return [_intervals(segment, k)]
    trend = pd.DataFrame(periods.values(), pd.RangeIndex(1, len(periods) + 1, name="period"))
    drawn = plots.lines(f"NDCG@{k} over the cuts", trend[tables.shown_models(segment)])
    return [_intervals(segment, k), drawn]


def _intervals(segment: Figures, k: int) -> plots.Plot:
    intervals = {name: segment["intervals"][name] for name in tables.shown_models(segment)}
    estimates = {name: Estimate(x["value"], x["low"], x["high"]) for name, x in intervals.items()}
    return plots.intervals(f"NDCG@{k} over the whole catalogue", estimates)


def _frames(shown: Iterable[Table]) -> list[pd.DataFrame]:
    """A page's tables have no captions, so each title heads its first column."""
    return [named_rows(table.title, table.rows) for table in shown]
