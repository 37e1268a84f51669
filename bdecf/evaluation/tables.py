"""The lists' figures laid out as tables, for the terminal and the report alike."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

Figures = dict[str, Any]
WHO = {
    "returning": "Returning users",
    "new": "New users, with no history",
    "new_with_history": "New users, after their first rows",
    "ratings": "Ratings",
}
REACH = ("Coverage", "Novelty", "PopularityBias")
ALWAYS_SHOWN = ("ensemble", "popularity", "recent popularity", "own favourites", "ease")


class Table(NamedTuple):
    title: str
    label: str  # heads the column of the rows' names
    rows: dict[str, Figures]


def scope(lists: Figures, name: str) -> str:
    """Who a segment holds, and how they were asked."""
    segment = lists["segments"][name]
    when = f", asked for `{lists['when']}`" if name == "returning" else ""
    text = f"{WHO[name]}{when}: {segment['users']:,}, with {segment['targets']:,} targets."
    if segment["unlistable"]:
        text += f" Targets that cannot be listed count as misses: {segment['unlistable']:,}."
    return text


def replay_scope(lists: Figures) -> str:
    """Empty unless the lists are of a replay's last periods."""
    if "cut" not in lists:
        return ""
    return (
        f"The test is the log after {lists['cut']}. Each period's lists came from members and a "
        "stack that had seen nothing of it."
    )


def later_apart(metrics: Mapping[str, Any]) -> Figures | None:
    """A run's figures for a later visit, unless they are those of its test."""
    lists = (metrics["test"] or {}).get("lists", {})
    return None if "cut" in lists else metrics.get("later")


def shown_models(segment: Figures) -> list[str]:
    """The ensemble, the baselines, EASE and the best member, with the best first."""
    ordered = sorted(segment["intervals"], key=lambda name: -segment["intervals"][name]["value"])
    best = next((name for name in ordered if name not in (*ALWAYS_SHOWN, "mean")), None)
    return [name for name in ordered if name in (*ALWAYS_SHOWN, best)]


def metric_tables(segment: Figures, ks: list[int], of_reach: bool = False) -> Iterator[Table]:
    for k in ks:
        rows = {
            name: {
                metric: value
                for metric, value in segment["models"][name].items()
                if metric.endswith(f"@{k}") and metric.startswith(REACH) == of_reach
            }
            for name in shown_models(segment)
        }
        what = "What is listed" if of_reach else "Accuracy over the whole catalogue"
        yield Table(f"{what}, top {k}", "model", rows)


def breakdown_tables(segment: Figures, k: int) -> Iterator[Table]:
    listed = f"Share of targets in the top {k}"
    for key, title, label, counted in (
        ("by_period", f"NDCG@{k} by period", "from", "users"),
        ("by_history", f"NDCG@{k} by the user's history", "rows", "users"),
        ("by_popularity", f"{listed}, by item popularity", "items", "targets"),
        ("by_repeat", f"{listed}, for repeats and first-time items", "items", "targets"),
    ):
        rows = {
            name: {counted: group["count"]} | {m: group["models"][m] for m in shown_models(segment)}
            for name, group in segment.get(key, {}).items()
        }
        if len(rows) > 1:
            yield Table(title, label, rows)


def calibration_table(lists: Figures) -> Table:
    rows = {
        f"{WHO[name]}, top {k}": {key: own[key] for key in ("promised", "real", "error")}
        | {
            f"{key} in the visit": own["visit"][key]
            for key in ("expected", "taken")
            if own.get("visit")
        }
        for name, segment in lists["segments"].items()
        for k, own in segment["calibration"].items()
    }
    return Table("The chance that a list holds the user's first target", "lists", rows)
