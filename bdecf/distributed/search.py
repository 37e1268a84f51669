"""Running searches under Ray Tune. Only scores travel, so no shared storage is needed."""

import json
import logging
import os
import time
import warnings
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import optuna
from ray import tune

from bdecf.config.run import RunSettings
from bdecf.distributed.capacity import (
    MOST_JOBS_ON_A_CARD,
    Slots,
    jobs_on_a_card,
    plan,
    settled_capacity,
)
from bdecf.distributed.environment import environment, store_variables
from bdecf.distributed.gpu_memory import OutOfGpuMemoryError
from bdecf.distributed.jobs import Job, perform
from bdecf.distributed.liveness import dead_nodes, lost_since
from bdecf.distributed.routing import Recorder, RoutingScheduler, RoutingSearcher
from bdecf.distributed.scratch import scratch_folder
from bdecf.distributed.trials import Outcome, Search, Trial
from bdecf.distributed.worker import this_placement
from bdecf.errors import BdecfError, TrainingError

RERUNS = 3  # of a trial that fails, beside those that lost machines cause
QUIET_TUNE = {
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",  # or Ctrl-C would pass for the end of the sweep
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",  # a failed trial has no score
    "TUNE_GLOBAL_CHECKPOINT_S": "1e9",
    "TUNE_WARN_EXCESSIVE_EXPERIMENT_CHECKPOINT_SYNC_THRESHOLD_S": "0",
    "RAY_AIR_NEW_OUTPUT": "0",
}
log = logging.getLogger("bdecf")


class _Trainable(tune.Trainable):
    """One step is one rung. The process is kept for the next trial, which saves seconds each."""

    def setup(self, config: dict[str, Any], **shared: Any) -> None:
        self.shared = shared
        os.environ.update(shared["variables"])
        try:
            this_placement()  # a GPU that cannot be used is no outcome of a trial's settings
        except OutOfGpuMemoryError:
            if shared["alone"]:
                raise
        self.reset_config(config)

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        if hasattr(self, "scores"):
            self.cleanup()
        name, changes = new_config["search"], json.loads(new_config["changes"])
        arguments, settings = (self.shared["trial_data"], name, changes), self.shared["settings"]
        job = Job(name, self.shared["attempt"], arguments, deterministic=settings.deterministic)
        self.scores: Any = _scores(job, settings.threads)
        self.rung, self.seconds = -1, 0.0
        return True

    def step(self) -> dict[str, Any]:
        start, self.rung = time.perf_counter(), self.rung + 1
        try:
            score, kept = next(self.scores)
            # Tune holds each trial's last result, so the scheduler takes the bytes out of the list.
            result = {"score": score, "rung": self.rung, "kept": [kept]}
        except BdecfError as error:
            crowded = isinstance(error, OutOfGpuMemoryError) and not self.shared["alone"]
            result = {"failure": str(error), "crowded": crowded}
        self.seconds += time.perf_counter() - start
        return result | {"seconds": self.seconds}

    def cleanup(self) -> None:
        self.scores.close()


def _scores(job: Job, threads: int) -> Iterator[Outcome]:
    yield from perform(job, this_placement(), threads)


class _StopWhenCrowded(tune.Stopper):
    def __init__(self, scheduler: RoutingScheduler) -> None:
        self.scheduler = scheduler

    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        return False

    def stop_all(self) -> bool:
        return self.scheduler.crowded


class _ExcuseLostMachines(tune.Callback):
    """Tune counts a lost machine against a trial, once for each of its kept actors that it gets."""

    def __init__(self, actors: int) -> None:
        self.actors, self.dead_before = actors, dead_nodes()

    def on_trial_recover(self, iteration: int, trials: list[Any], trial: Any, **_: Any) -> None:
        trial.max_failures = RERUNS + self.actors * len(lost_since(self.dead_before))


def run_searches(
    searches: list[Search],
    attempt: Callable[..., Iterator[Outcome]],
    trial_data: Any,
    record: Recorder,
    settings: RunSettings,
    most: int | None,
    seconds: float | None,
    memory: int = 0,
) -> int:
    """Run the trials that the searches still lack, and return how many ran at once.

    `attempt(placement, trial_data, search_name, changes)` yields a trial's outcome at each rung.
    `record` is given each trial as it ends, with what is kept of it.
    Each trial asks its node for `memory` bytes.
    """
    searches = [replace(search, finished=list(search.finished)) for search in searches]
    finished = {search.name: search.finished for search in searches}
    at_once, sharing = 0, MOST_JOBS_ON_A_CARD

    def keep(trial: Trial, kept: bytes | None) -> None:
        finished[trial.search].append(trial)
        record(trial, kept)

    # A Tuner's resources are fixed, so sharing less takes another, which resumes the searches.
    while left := _trials_left(searches):
        slots = plan(settled_capacity(), min(left, most or left), settings.threads, sharing, memory)
        at_once = max(1, min(slots.number, most or left))
        sharing = jobs_on_a_card(slots.gpus)
        shared = {"attempt": attempt, "trial_data": trial_data, "settings": settings}
        trainable = tune.with_parameters(
            _Trainable, alone=sharing == 1, variables=store_variables(), **shared
        )
        start = time.monotonic()
        if _tune(trainable, searches, keep, slots._replace(number=at_once), seconds):
            break
        sharing //= 2
        seconds = seconds and max(1.0, seconds - (time.monotonic() - start))
        log.warning("A trial ran out of GPU memory. At most %d will now share a GPU.", sharing)
    return at_once


def _trials_left(searches: list[Search]) -> int:
    return sum(max(0, search.trials - len(search.finished)) for search in searches)


def _tune(
    trainable: Any,
    searches: list[Search],
    record: Recorder,
    slots: Slots,
    seconds: float | None,
) -> bool:
    """False if it stopped early because a shared GPU was full."""
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    searcher = RoutingSearcher(searches)
    scheduler = RoutingScheduler(searcher, record)
    with (
        scratch_folder() as scratch,
        environment(QUIET_TUNE | {"TUNE_MAX_PENDING_TRIALS_PG": str(slots.number)}),
        warnings.catch_warnings(action="ignore"),
    ):
        results = tune.Tuner(
            tune.with_resources(
                trainable, {"cpu": slots.cpus, "gpu": slots.gpus, "memory": slots.memory}
            ),
            tune_config=tune.TuneConfig(
                search_alg=searcher,
                scheduler=scheduler,
                num_samples=_trials_left(searches),
                max_concurrent_trials=slots.number,
                time_budget_s=seconds,
                reuse_actors=True,
            ),
            run_config=tune.RunConfig(
                storage_path=str(scratch),
                verbose=0,
                stop=_StopWhenCrowded(scheduler),
                callbacks=[_ExcuseLostMachines(slots.number)],
                failure_config=tune.FailureConfig(max_failures=RERUNS),
                checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
            ),
        ).fit()
    if results.errors:
        raise TrainingError(f"A trial kept failing, and the others are kept: {results.errors[0]}")
    return not scheduler.crowded
