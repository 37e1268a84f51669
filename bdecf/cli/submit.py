"""What `ray submit cluster.yaml scripts/train_ensemble.py` runs, on the head."""

import shlex
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from bdecf.cli import options as shared
from bdecf.cli.console import errors, output, plain
from bdecf.cli.running import make_app, run_app
from bdecf.cli.studies import tune_and_show
from bdecf.cli.training import train_and_show

DEFAULT_DATA = ["ml-1m", "anime"]
app = make_app()


@app.command()
def train_ensemble(
    more_data: Annotated[list[str] | None, Argument(hidden=True, metavar="")] = None,
    data: Annotated[list[str] | None, Option(help="Public sets, or files on the head.")] = None,
    out: Annotated[
        Path, Option(help="Each run goes to OUT/NAME.", callback=shared.expanded)
    ] = Path("bdecf-runs"),
    tune: Annotated[Path | None, Option(metavar="SPACE", help="Search this space first.")] = None,
    preset: shared.Preset = None,
    config: shared.ConfigFile = None,
    assignments: shared.Assignments = None,
    seed: shared.Seed = None,
    horizon: shared.Horizon = None,
    workers: shared.Workers = None,
) -> None:
    """Train and evaluate on ML-1M and Anime, on this cluster or else on an embedded Ray."""
    from bdecf.config.loading import load_config
    from bdecf.config.space import load_space

    settings = shared.settings(preset, config, assignments, seed, horizon=horizon)
    space = tune and load_space(tune)
    sources = [*(data or []), *(more_data or [])] or DEFAULT_DATA
    from bdecf.data.public import is_public
    from bdecf.distributed.session import cluster_is_running
    from bdecf.training.read import run_names
    from bdecf.training.sources import Sources

    papers = settings if settings.horizon else settings.with_defaults(split="last-item")
    address = "auto" if workers != 0 and cluster_is_running() else None
    for name, source in zip(run_names(sources), map(Sources, sources), strict=True):
        output.print(plain(f"== {name} =="))
        # The public sets are reported as the papers report them.
        chosen = papers if is_public(source.ratings) else settings
        if space:
            sweep = out / f"{name}-tune"
            best = tune_and_show(source, chosen, space, sweep, address, workers, trains=False)
            chosen = load_config(file=best)
        train_and_show(source, chosen, out / name, address, workers)
    folder = shlex.quote(f"{out.resolve()}/")
    errors.print(plain(f"The results are in {folder}. To fetch them from a cluster:"))
    errors.print(plain(f"  ray rsync-down cluster.yaml {folder} bdecf-runs/"))


def main() -> None:
    run_app(app, None, "train_ensemble.py")
