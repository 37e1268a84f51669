"""Tables for people to read."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from rich import box
from rich.table import Table
from rich.text import Text

from bdecf.cli.console import output, plain
from bdecf.evaluation import tables

WIDEST = 1000  # with no terminal to fit, a row stays on one line


def print_table(title: str | None, columns: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    rows = list(rows)
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for name, value in zip(columns, rows[0] if rows else columns, strict=True):
        is_text = isinstance(value, str)
        table.add_column(Text(plain(name)), justify="left" if is_text else "right", overflow="fold")
    for row in rows:
        table.add_row(*map(_cell, row))
    if not output.is_terminal:
        output.width = WIDEST
    if title:
        _print_heading(title)
    output.print(table, soft_wrap=False)


def print_metrics(metrics: Mapping[str, Any]) -> None:
    """The closing tables of a run: on test rows if it has any, else on validation rows."""
    if metrics["test"] is not None:
        print_evaluation(metrics["test"])
    elif metrics["validation"]:
        scope = "" if metrics["objective"] == "rating" else ", estimated over the whole catalogue"
        print_nested(f"Validation rows{scope}", "model", metrics["validation"])
    if later := tables.later_apart(metrics):
        _print_heading("Lists for a later visit")
        if segment := later["segments"].get("returning"):
            output.print(plain(f"{tables.replay_scope(later)} {tables.scope(later, 'returning')}"))
            output.print(plain(segment["verdict"]))
            print_nested(*next(tables.metric_tables(segment, later["k"])))
        else:
            output.print(plain(later["note"]))


def print_evaluation(figures: Mapping[str, Any]) -> None:
    if "impressions" in figures:
        _print_click_rates(figures)
    if "lists" in figures:
        _print_lists(figures["lists"])
    if "errors" in figures:
        print_nested(f"{figures['cases']:,} test ratings", "model", figures["errors"])
        print_nested("90% intervals", "cases", figures["intervals"])
    if "catalogue" in figures:
        _print_single_rows(figures)
    for name, segment in () if "impressions" in figures else figures.get("against", {}).items():
        title = f"{tables.WHO[name]}, paired over {segment['users']:,} users, with 95% intervals"
        print_nested(title, "metric", segment["metrics"])
        output.print(segment["verdict"])
    for note in figures.get("notes", []):
        output.print(f"\n{plain(note)}")


def _print_click_rates(figures: Mapping[str, Any]) -> None:
    own, rows, against = figures["impressions"], {}, figures.get("against", {})
    _print_heading(
        f"{own['rows']:,} impressions, with a click rate of {own['logged_click_rate']:.4f}"
    )
    for name, found in (("the model", own), ("the other", against.get("impressions"))):
        if found and found["problem"]:
            output.print(plain(f"There is no estimate for {name}. {found['problem']}"))
        elif found:
            size = {"effective sample size": round(found["effective_sample_size"])}
            rows[f"{name}, doubly robust"] = {
                x: found[x] for x in ("estimate", "low", "high")
            } | size
            rows[f"{name}, self-normalised"] = found["self_normalised"] | size
    if against.get("difference"):
        rows["the difference"] = against["difference"]
    if rows:
        print_nested("Clicks for each listed item, with 95% intervals", "", rows)


def _print_lists(lists: dict[str, Any]) -> None:
    if text := tables.replay_scope(lists):
        output.print(f"\n{text}")
    for place, (name, segment) in enumerate(lists["segments"].items()):
        _print_heading(tables.scope(lists, name))
        output.print(plain(segment["verdict"]))
        shown = list(tables.metric_tables(segment, lists["k"]))
        if place == 0:  # the report and the JSON have these for every segment
            shown += tables.metric_tables(segment, lists["k"], of_reach=True)
            shown += tables.breakdown_tables(segment, lists["k"][0])
        for table in shown:
            print_nested(*table)
    print_nested(*tables.calibration_table(lists))


def _print_single_rows(test: Mapping[str, Any]) -> None:
    title = f"{test['catalogue_cases']:,} test rows, each against the whole catalogue"
    print_nested(title, "model", test["catalogue"])
    title = f"{test['cases']:,} test rows, each against sampled negatives"
    print_nested(title, "model", test["sampled"])
    signals = {
        name: {
            "AUROC": figures["auroc"],
            "calibration": figures["calibration_error"],
            **{f"{float(c):.0%}": x for c, x in figures["hit_rate_by_coverage"].items()},
        }
        for name, figures in test["confidence"].items()
    }
    title = "Telling a top 10 that misses: AUROC, calibration error, hit rate by coverage"
    print_nested(title, "figure", signals)


def _print_heading(text: str) -> None:
    output.print(f"\n{plain(text)}", style="bold")


def print_nested(title: str, label: str, rows: Mapping[str, Mapping[str, Any]]) -> None:
    columns = list(next(iter(rows.values())))
    lines = ([name, *map(row.get, columns)] for name, row in rows.items())
    print_table(title, [label, *columns], lines)


def _cell(value: Any) -> Text:
    if isinstance(value, float):
        return Text(f"{value:.4f}" if value == value else "-")
    return Text("-" if value is None else plain(value))
