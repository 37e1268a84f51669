"""Running the experiments. Each variant is a run of its own, and runs share the fits they can.

Results lie in OUT/DATA/VARIANT-seedN, where `report.reproduction` reads them.
"""

import logging
from collections.abc import Mapping
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import pyarrow as pa

from bdecf.data.reading import read_dataset
from bdecf.data.seeds import generator
from bdecf.distributed.jobs import Workers
from bdecf.distributed.start import open_workers, runs_here
from bdecf.errors import InputError
from bdecf.io.reading import Source
from bdecf.model.storage import load_model
from bdecf.model.updating import pruned
from bdecf.paper.experiments import EXPERIMENTS, PRUNED_SHARES, Variant, at_share, variants
from bdecf.training.evaluate import evaluate_cases
from bdecf.training.memory import check_memory, machine_memory
from bdecf.training.output_folder import claimed
from bdecf.training.progress import Quiet
from bdecf.training.read import prepare, run_names
from bdecf.training.resuming import resumed
from bdecf.training.run import run_training
from bdecf.training.run_folder import RunFolder
from bdecf.training.sources import Sources

PAPER_SETS = ["ml-100k", "ml-1m", "anime", "book-crossing"]
log = logging.getLogger("bdecf")


def reproduce(
    out: Path,
    data: list[str] | None,
    experiments: list[str] | None,
    seeds: int,
    overrides: Mapping[str, Any],
    address: str | None,
    most: int | None,
) -> None:
    """The first of `data` gets every experiment, and the others the table, which has `seeds`."""
    data, experiments = data or PAPER_SETS, experiments or list(EXPERIMENTS)
    if unknown := set(experiments) - set(EXPERIMENTS):
        raise InputError(f"No experiment {min(unknown)!r}. Choose from {', '.join(EXPERIMENTS)}.")
    config = variants("table")[0].config(overrides, 0)
    if config.objective != "ranking" or not config.test or "seed" in overrides:
        raise InputError("The experiments fix objective, test and seed. For more seeds, --seeds.")
    folders = dict(zip(data, (out / name for name in run_names(data)), strict=True))
    plan = {
        (source, variant.name, seed): variant
        for source in data
        for experiment in experiments
        if experiment == "table" or source == data[0]
        for seed in range(seeds if experiment == "table" else 1)
        for variant in variants(experiment)
    }
    for source in dict.fromkeys(source for source, _, _ in plan):
        read_dataset(source)  # a missing file should not wait for hours to be noticed

    here = runs_here(address)
    with (
        claimed(out, "reproduction", "", dict(overrides)),
        open_workers(address, most, config.threads, config.deterministic) as workers,
    ):
        for number, ((source, _, seed), variant) in enumerate(plan.items(), 1):
            log.info("Run %d of %d: %s, %s, seed %d", number, len(plan), source, variant.name, seed)
            _train(source, variant, overrides, seed, folders[source], workers, here)
        if "pruning" in experiments:
            _prune(folders[data[0]], workers)


def run_folder(folder: Path, variant: str, seed: int = 0) -> RunFolder:
    return RunFolder(folder / f"{variant}-seed{seed}")


def _train(
    source: str,
    variant: Variant,
    overrides: Mapping[str, Any],
    seed: int,
    folder: Path,
    workers: Workers,
    here: bool,
) -> None:
    ratings = source if variant.share == 1 else _thinned(source, variant.share, seed)
    run = run_folder(folder, variant.name, seed)
    inputs = prepare(Sources(ratings), resumed(run.path, variant.config(overrides, seed)))
    check_memory(inputs, here, machine_memory())
    run_training(inputs, run, lambda: nullcontext(workers), Quiet(), folder / "fits")


def _thinned(source: str, share: float, seed: int) -> Source:
    """A random share of the ratings. A larger share holds every smaller one."""
    dataset = read_dataset(source)
    columns = {
        "user": dataset.users.take(dataset.user_nums),
        "item": dataset.items.take(dataset.item_nums),
        "rating": dataset.ratings,
        "timestamp": None if dataset.times is None else dataset.times.astype("datetime64[us]"),
    }
    table = pa.table({name: values for name, values in columns.items() if values is not None})
    return table.filter(generator(seed, "share").random(len(dataset)) < share)


def _prune(folder: Path, workers: Workers) -> None:
    whole = run_folder(folder, "paper")
    model = load_model(whole.model)
    cases = whole.read_test(model)
    for share in PRUNED_SHARES:
        run = run_folder(folder, at_share("pruned", share))
        if not run.outcomes.exists():
            log.info("Pruning %.0f%% of the Bayesian weights", 100 * share)
            run.path.mkdir(exist_ok=True)
            run.write_outcomes(evaluate_cases(pruned(model, share), cases, workers))
