"""Commands that make or show many runs: sweeps, the paper's experiments, and reports."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from bdecf.cli import options as shared
from bdecf.cli.console import errors, plain
from bdecf.cli.streams import result_is_saved
from bdecf.cli.tables import print_metrics, print_table

if TYPE_CHECKING:
    from bdecf.config.run import Config
    from bdecf.config.space import Space
    from bdecf.training.sources import Sources


@shared.reads_files
def tune(
    data: shared.Data,
    out: Annotated[
        Path,
        Option(help="The sweep's folder. The same command resumes it.", callback=shared.expanded),
    ],
    space: Annotated[
        Path | None,
        Option(help="A YAML file of ranges and choices, in place of the built-in ones."),
    ] = None,
    trials: Annotated[int | None, Option(help="For each member, in all.")] = None,
    minutes: Annotated[float | None, Option(help="About how long all of it may take.")] = None,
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
    address: shared.Address = None,
    workers: shared.Workers = None,
    options: Any = None,
) -> None:
    """Search the members' settings, choose an ensemble from all trials, and train it."""
    from bdecf.config.space import load_space

    settings = shared.settings(preset, config, assignments, seed, no_test, horizon=horizon)
    searched = load_space(space, trials, minutes)
    from bdecf.training.sources import Sources

    columns = map(shared.joined, (item_features, user_features, context_columns))
    sources = Sources(data, items, test_file, test_after, options, users=users)
    sources = sources.learning_from(*columns)
    tune_and_show(sources, settings, searched, out, address, workers)


def tune_and_show(
    sources: "Sources",
    settings: "Config",
    space: "Space",
    out: Path,
    address: str | None,
    workers: int | None,
    trains: bool = True,
) -> Path:
    """Returns the file of tuned settings."""
    from bdecf.cli.progress import make_progress
    from bdecf.model.outputs import check_folder_output
    from bdecf.model.run_files import on_disk
    from bdecf.report import write_report
    from bdecf.report.sweep import held_back, verdict
    from bdecf.tuning import sweep
    from bdecf.tuning.sweep_folder import SweepFolder, score_name

    check_folder_output(out, sources.inputs)
    with on_disk(out) as path:
        folder, progress = SweepFolder(path), make_progress() if trains else None
        summary = sweep.tune(sources, settings, space, folder, address, workers, progress)
        report = write_report(path)
        if trains:
            print_metrics(folder.run.read_metrics())
            write_report(folder.run.path)
    table, best = held_back(summary), SweepFolder(out).best
    title = f"{score_name(summary)} for users that the search never saw"
    print_table(title, list(table), table.itertuples(index=False))
    model = f"The model is in {SweepFolder(out).run.model}. " if trains else ""
    errors.print(plain(verdict(summary)))
    errors.print(
        plain(f"{model}To train with its settings, pass --config {best}. A report is in {report}.")
    )
    result_is_saved()
    return best


def reproduce(
    out: Annotated[
        Path, Option(help="The same command resumes it.", callback=shared.expanded)
    ] = Path("runs/paper"),
    data: Annotated[
        list[str] | None, Option(help="Only this data. The first gets every experiment.")
    ] = None,
    experiment: Annotated[
        list[str] | None,
        Option(help="Only this: table, ablations, switches, sparsity, uncertainty or pruning."),
    ] = None,
    seeds: Annotated[int, Option(min=1, help="How many seeds the headline rows take.")] = 1,
    assignments: shared.Assignments = None,
    address: shared.Address = None,
    workers: shared.Workers = None,
) -> None:
    """Run the paper's experiments, and set our figures beside its own."""
    from bdecf.config.loading import parse_overrides

    overrides = parse_overrides(assignments or [])
    from bdecf.model.outputs import check_folder_output
    from bdecf.paper import reproduction
    from bdecf.report import write_report
    from bdecf.report.reproduction import findings

    check_folder_output(out, data or [])
    reproduction.reproduce(out, data, experiment, seeds, overrides, address, workers)
    for section in findings(out):
        for table in section.tables:
            print_table(section.title, list(table), table.itertuples(index=False))
    errors.print(plain(f"A report is in {write_report(out)}."))
    result_is_saved()


def report(run: Annotated[Path, Argument(help="From train, tune or reproduce.")]) -> None:
    """Write RUN/report.html: one page that opens offline."""
    from bdecf.model.run_files import on_disk
    from bdecf.report import write_report

    with on_disk(shared.expanded(run)) as folder:
        print(plain(write_report(folder)))
    result_is_saved()
