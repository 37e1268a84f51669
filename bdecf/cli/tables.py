"""Tables for people to read."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from rich import box
from rich.table import Table
from rich.text import Text

from bdecf.cli.console import output, plain

WIDEST = 1000  # with no terminal to fit, a row stays on one line


def print_table(title: str | None, columns: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    rows = list(rows)
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for name, value in zip(columns, rows[0] if rows else columns, strict=True):
        is_text = isinstance(value, str)
        table.add_column(Text(name), justify="left" if is_text else "right", overflow="fold")
    for row in rows:
        table.add_row(*map(_cell, row))
    if not output.is_terminal:
        output.width = WIDEST
    if title:
        output.print(f"\n{title}", style="bold")
    output.print(table, soft_wrap=False)


def print_metrics(metrics: Mapping[str, Any]) -> None:
    """The closing tables of a run: on test rows if it has any, else on validation rows."""
    test = metrics["test"]
    if test is None:
        scope = "" if metrics["objective"] == "rating" else ", estimated over the whole catalogue"
        _print_nested(f"Validation rows{scope}", "model", metrics["validation"])
    elif metrics["objective"] == "rating":
        _print_nested(f"{test['cases']:,} test ratings", "model", test["errors"])
        _print_nested("90% intervals", "cases", test["intervals"])
    else:
        _print_nested(
            f"{test['cases']:,} test rows, against sampled negatives", "model", test["sampled"]
        )
        title = f"{test['catalogue_cases']:,} test rows, against the whole catalogue"
        _print_nested(title, "model", test["catalogue"])
        signals = {
            name: {
                "AUROC": figures["auroc"],
                "calibration": figures["calibration_error"],
                **{f"{float(c):.0%}": x for c, x in figures["hit_rate_by_coverage"].items()},
            }
            for name, figures in test["confidence"].items()
        }
        title = "Telling a top 10 that misses: AUROC, calibration error, hit rate by coverage"
        _print_nested(title, "figure", signals)


def _print_nested(title: str, label: str, rows: Mapping[str, Mapping[str, Any]]) -> None:
    columns = list(next(iter(rows.values())))
    print_table(title, [label, *columns], ([name, *row.values()] for name, row in rows.items()))


def _cell(value: Any) -> Text:
    if isinstance(value, float):
        return Text(f"{value:.4f}" if value == value else "-")
    return Text("-" if value is None else plain(value))
