"""Commands that start from ratings, or judge a run."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from bdecf.cli import options as shared
from bdecf.cli.console import errors, output, plain
from bdecf.cli.streams import result_is_saved
from bdecf.cli.tables import print_evaluation, print_metrics

if TYPE_CHECKING:
    from bdecf.config.run import Config
    from bdecf.training.sources import Sources


@shared.reads_files
def inspect(
    data: shared.Data,
    assignments: shared.Assignments = None,
    as_json: shared.AsJson = False,
    options: Any = None,
) -> None:
    """Show what is read from DATA, and what `train` would decide."""
    from bdecf.config.loading import parse_overrides
    from bdecf.data.dataset import columns_taken
    from bdecf.training.inspection import inspect_data

    summary = inspect_data(data, options, parse_overrides(assignments or []))
    if as_json:
        print(json.dumps(summary, indent=1))
        return
    notes = summary.pop("notes")
    del summary["settings"]  # the notes give them in words
    summary["columns"] = columns_taken(summary)
    for name, value in summary.items():
        shown = " to ".join(map(str, value)) if isinstance(value, list) else value
        if isinstance(value, dict):
            shown = ", ".join(f"{kind} ({count:,})" for kind, count in value.items())
        output.print(f"{name:<13}{plain('none' if shown is None else shown)}")
    for note in notes:
        output.print(plain(note))


@shared.reads_files
def train(
    data: shared.Data,
    out: Annotated[
        Path,
        Option(help="The run's folder. The same command resumes it.", callback=shared.expanded),
    ],
    preset: shared.Preset = None,
    config: shared.ConfigFile = None,
    assignments: shared.Assignments = None,
    seed: shared.Seed = None,
    horizon: shared.Horizon = None,
    no_test: shared.NoTest = False,
    test_file: shared.TestFile = None,
    test_after: shared.TestAfter = None,
    items: shared.Items = None,
    item_features: shared.ItemFeatures = None,
    users: shared.Users = None,
    user_features: shared.UserFeatures = None,
    context_columns: shared.ContextColumns = None,
    impressions: Annotated[
        str | None, Option(help="A log of what lists showed, for exploring to learn from.")
    ] = None,
    earlier: Annotated[
        Path | None,
        Option("--from", help="A run to refresh. DATA is all rows, or only the new ones."),
    ] = None,
    address: shared.Address = None,
    workers: shared.Workers = None,
    options: Any = None,
) -> None:
    """Train an ensemble on DATA, stack it, and report on a test split."""
    earlier = earlier and shared.as_run(earlier)
    settings = shared.settings(preset, config, assignments, seed, no_test, earlier, out, horizon)
    from bdecf.training.sources import Sources

    columns = map(shared.joined, (item_features, user_features, context_columns))
    sources = Sources(
        data, items, test_file, test_after, options, earlier, users=users, impressions=impressions
    )
    sources = sources.learning_from(*columns)
    train_and_show(sources, settings, out, address, workers)


def train_and_show(
    sources: "Sources", settings: "Config", out: Path, address: str | None, workers: int | None
) -> None:
    from bdecf.cli.progress import make_progress
    from bdecf.model.outputs import check_folder_output
    from bdecf.model.run_files import on_disk
    from bdecf.report import write_report
    from bdecf.training.run import launch
    from bdecf.training.run_folder import RunFolder

    check_folder_output(out, sources.inputs)
    with on_disk(out) as folder:
        run = RunFolder(folder)
        launch(sources, settings, run, address, workers, make_progress())
        print_metrics(run.read_metrics())
        report = write_report(folder)
        errors.print(plain(f"The model is in {run.model}, and a report in {report}."))
    result_is_saved()


@shared.reads_files
def evaluate(
    run: shared.Run,
    on: Annotated[
        str | None, Option(help="Fresh ratings to judge on, in place of the run's test rows.")
    ] = None,
    impressions: Annotated[
        Path | None, Option(help="A log of what was shown and clicked, to estimate a click rate.")
    ] = None,
    against: Annotated[
        Path | None, Option(help="Another run or model, to compare with on the same rows.")
    ] = None,
    k: Annotated[
        list[int] | None, Option("-k", help="The lists' length, 10 if left out. May be repeated.")
    ] = None,
    as_json: shared.AsJson = False,
    address: shared.Address = None,
    workers: shared.Workers = None,
    options: Any = None,
) -> None:
    """Judge a saved model on its test rows or on fresh ones, alone or against another."""
    from bdecf.training.evaluate_saved import evaluate_saved

    against = against and shared.as_run(against)
    figures = evaluate_saved(run, on, against, k or None, options, address, workers, impressions)
    if as_json:
        print(json.dumps(figures, indent=1))
    else:
        print_evaluation(figures)
