"""Commands that start from ratings, or judge a run."""

import json
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from bdecf.cli import options as shared
from bdecf.cli.console import errors, output, plain
from bdecf.cli.tables import print_metrics


@shared.reads_files
def inspect(data: shared.Data, as_json: shared.AsJson = False, options: Any = None) -> None:
    """Show what is read from DATA."""
    from bdecf.data.dataset import read_dataset

    summary = read_dataset(data, options).summary()
    if as_json:
        print(json.dumps(summary, indent=1))
        return
    notes = summary.pop("notes")
    summary["columns"] = ", ".join(f"{r} from {name!r}" for r, name in summary["columns"].items())
    for name, value in summary.items():
        shown = " to ".join(map(str, value)) if isinstance(value, list) else value
        output.print(f"{name:<13}{plain('none' if shown is None else shown)}")
    for note in notes:
        output.print(plain(note))


@shared.reads_files
def train(
    data: shared.Data,
    out: Annotated[Path, Option(help="The run's folder. The same command resumes it.")],
    preset: shared.Preset = None,
    config: shared.ConfigFile = None,
    assignments: shared.Assignments = None,
    seed: shared.Seed = None,
    no_test: Annotated[bool, Option("--no-test", help="Train on every row.")] = False,
    test_file: Annotated[Path | None, Option(help="Test on these ratings.")] = None,
    test_after: Annotated[str | None, Option(help="Test on ratings from this date on.")] = None,
    items: shared.Items = None,
    address: shared.Address = None,
    workers: shared.Workers = None,
    options: Any = None,
) -> None:
    """Train an ensemble on DATA, stack it, and report on a test split."""
    from bdecf.config.loading import load_config, parse_overrides

    overrides = parse_overrides(assignments or [])
    overrides |= ({} if seed is None else {"seed": seed}) | ({"test": False} if no_test else {})
    settings = load_config(preset, config, overrides)

    from bdecf.cli.progress import make_progress
    from bdecf.pipeline.inputs import Sources
    from bdecf.pipeline.launching import launch
    from bdecf.pipeline.run_folder import RunFolder
    from bdecf.report import write_report

    run, sources = RunFolder(out), Sources(data, items, test_file, test_after, options)
    launch(sources, settings, run, address, workers, make_progress())
    print_metrics(run.read_metrics())
    errors.print(plain(f"The model is in {run.model}, and a report in {write_report(out)}."))


def evaluate(
    run: shared.Run,
    as_json: shared.AsJson = False,
    address: shared.Address = None,
    workers: shared.Workers = None,
) -> None:
    """Judge a run's saved model on its test rows: accuracy, and how well it knows its misses."""
    from bdecf.pipeline.launching import evaluate_run
    from bdecf.pipeline.run_folder import RunFolder

    metrics = evaluate_run(RunFolder(run), address, workers)
    if as_json:
        print(json.dumps(metrics["test"], indent=1))
    else:
        print_metrics(metrics)
