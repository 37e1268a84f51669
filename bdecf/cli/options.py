"""Arguments that several commands share."""

import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

if TYPE_CHECKING:
    from bdecf.config.run import Config


def expanded(value: Path) -> Path:
    from bdecf.io.remote import as_path  # Arrow would slow --help

    return as_path(value)


def as_run(value: Path) -> Path:
    from bdecf.model.run_files import run_in

    return run_in(expanded(value))


Data = Annotated[str, Argument(help="A ratings file, a folder of Parquet files, or a public set.")]
Run = Annotated[Path, Argument(help="A run's folder, or a model's.", callback=as_run)]
Preset = Annotated[str | None, Option(help="quick, default, deep, large or paper.")]
ConfigFile = Annotated[Path | None, Option("--config", help="A YAML file of settings.")]
Assignments = Annotated[
    list[str] | None, Option("--set", metavar="KEY=VALUE", help="One setting. May be repeated.")
]
Seed = Annotated[int | None, Option(help="The same seed gives the same scores.")]
NoTest = Annotated[bool, Option("--no-test", help="Hold out no test rows.")]
TestFile = Annotated[Path | None, Option(help="Test on these ratings.")]
TestAfter = Annotated[str | None, Option(help="Test on ratings from this date on.")]
Items = Annotated[Path | None, Option(help="A table with item, and title, text or other columns.")]
ItemFeatures = Annotated[
    list[str] | None,
    Option(
        metavar="A,B", help="Columns of --items to learn from: categories, tags, numbers, vectors."
    ),
]
Users = Annotated[Path | None, Option(help="A table with user, and their attributes.")]
UserFeatures = Annotated[
    list[str] | None,
    Option(metavar="A,B", help="Columns of --users to learn from: categories and numbers."),
]
ContextColumns = Annotated[
    list[str] | None,
    Option(metavar="A,B", help="Columns of DATA that a request may bring, such as the device."),
]
Address = Annotated[str | None, Option(help="A Ray cluster to join, or 'auto'.")]
Workers = Annotated[int | None, Option(min=0, help="Most jobs at once. 0 runs without Ray.")]
Device = Annotated[str, Option(help="For members from other packages: cpu, cuda, cuda:1.")]
Horizon = Annotated[
    str | None, Option(help="How long lists are shown before the next refresh, such as 2h or 7D.")
]
AsJson = Annotated[bool, Option("--json", help="Print JSON.")]
Ids = Annotated[
    str, Option(help="In Parquet and JSON Lines: original, as training had them, or text.")
]
OutFile = Annotated[Path | None, Option(help="A .csv, .parquet or .jsonl file to write.")]

READING = {
    "user_column": "The user column's name or, with no header, its position from 1.",
    "item_column": "The item column's name or position.",
    "rating_column": "The rating column's name or position, or 'none'.",
    "time_column": "The time column's name or position, or 'none'.",
    "event_column": "Each event's kind, such as view or purchase, or 'none'.",
    "weight_column": "How much each row counts, such as a quantity, or 'none'.",
    "label_column": "The column of yes and no that says which rows are likes, or 'none'.",
    "order_column": "The order or session that a row is part of, or 'none'.",
    "date_format": "A strptime format; day-first or month-first; s, ms, us, ns or excel.",
    "bad_times": "skip to leave out any number of blank or stray times; keep for stray ones.",
    "encoding": "The file's encoding, if it is not UTF-8.",
    "unrated": "The rating that means 'seen, not rated'.",
    "layout": "table, or lists if each line holds a user and then their items.",
    "skip_missing_ids": "Leave out and count the rows with no user or no item.",
}


def settings(
    preset: str | None,
    file: Path | None,
    assignments: list[str] | None,
    seed: int | None,
    no_test: bool = False,
    earlier: Path | None = None,
    out: Path | None = None,
    horizon: str | None = None,
) -> "Config":
    """Call this before importing torch, so that a mistyped setting is refused at once."""
    from bdecf.config.loading import parse_overrides
    from bdecf.training.settings import chosen_config

    overrides = parse_overrides(assignments or [])
    overrides |= ({} if seed is None else {"seed": seed}) | ({"test": False} if no_test else {})
    overrides |= {} if horizon is None else {"horizon": horizon}
    return chosen_config(preset, file, overrides, earlier, out)


def joined(flags: list[str] | None) -> str | None:
    """The names in a flag that may be repeated."""
    return ",".join(flags) if flags else None


def _flag(name: str, text: str) -> inspect.Parameter:
    kind = inspect.Parameter.KEYWORD_ONLY
    if name == "skip_missing_ids":
        switch = Annotated[bool, Option("--skip-missing-ids", help=text)]
        return inspect.Parameter(name, kind, default=False, annotation=switch)
    value = Annotated[str | None, Option(help=text)]
    return inspect.Parameter(name, kind, default=None, annotation=value)


def reads_files(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the flags in READING, gathered into its last parameter, `options`."""

    @functools.wraps(command)
    def wrapper(**arguments: Any) -> None:
        from bdecf.io.reading import ReadOptions

        options = ReadOptions(**{name: arguments.pop(name) for name in READING})
        command(**arguments, options=options)

    *own, _ = inspect.signature(command).parameters.values()
    flags = [_flag(name, text) for name, text in READING.items()]
    wrapper.__signature__ = inspect.Signature([*own, *flags])  # type: ignore[attr-defined]
    wrapper.__annotations__ = {flag.name: flag.annotation for flag in (*own, *flags)}
    return wrapper
