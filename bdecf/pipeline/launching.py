"""Starting a run on this machine's or a cluster's workers."""

import logging
from functools import partial
from typing import Any

from bdecf.config.run import Config
from bdecf.data.dataset import columns_taken
from bdecf.distributed.start import open_workers, runs_here
from bdecf.ensemble.model import Model
from bdecf.ensemble.storage import load_model
from bdecf.evaluation.summary import summarise
from bdecf.pipeline.inputs import Sources, prepare
from bdecf.pipeline.memory import check_memory, machine_memory
from bdecf.pipeline.progress import Progress
from bdecf.pipeline.run_folder import RunFolder
from bdecf.pipeline.scoring import judge_cases
from bdecf.pipeline.training import run_training

log = logging.getLogger("bdecf")


def launch(
    sources: Sources,
    config: Config,
    run: RunFolder,
    address: str | None,
    workers: int | None,
    progress: Progress,
) -> Model:
    with progress.stage("read"):
        inputs = prepare(sources, config)
    describe(inputs.summary)
    room = check_memory(inputs, runs_here(address), machine_memory())
    start = partial(open_workers, address, room if workers is None else workers, config.threads)
    return run_training(inputs, run, start, progress)


def evaluate_run(run: RunFolder, address: str | None, workers: int | None) -> dict[str, Any]:
    """The run's metrics, with its test figures worked out afresh from the saved model."""
    model = load_model(run.path)
    cases = run.read_test(len(model.items))
    with open_workers(address, workers, model.config.threads) as pool:
        tested = summarise(judge_cases(model, cases, pool))
    return {"objective": model.config.objective, "test": tested}


def describe(summary: dict[str, Any]) -> None:
    sizes = f"{summary['rows']:,} rows, {summary['users']:,} users and {summary['items']:,} items"
    log.info("Took %s: %s.", sizes, columns_taken(summary))
    for note in summary["notes"]:
        log.info("%s", note)
