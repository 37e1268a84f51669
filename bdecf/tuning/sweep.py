"""A sweep: a search for each member, all at once, and then one for the meta-MLP."""

import logging
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from bdecf.config.loading import read_yaml, to_yaml
from bdecf.config.run import Config
from bdecf.config.space import STACK, Axes, Space, changed, extremes, with_searched_heads
from bdecf.data.seeds import derive_seed, generator
from bdecf.data.splits import Cases
from bdecf.distributed.jobs import Workers
from bdecf.distributed.start import open_workers, runs_here
from bdecf.distributed.trials import RUNGS, Search, Trial
from bdecf.errors import InputError
from bdecf.io.files import write_text
from bdecf.model.examples import Examples
from bdecf.model.objectives import objective_of
from bdecf.training.fit import fit_all, make_task
from bdecf.training.folds import Plan, make_plan
from bdecf.training.memory import check_memory, machine_memory
from bdecf.training.output_folder import differences
from bdecf.training.partitioning import room_for_partitions
from bdecf.training.progress import Quiet
from bdecf.training.read import Inputs, prepare
from bdecf.training.replay import first_tested
from bdecf.training.resuming import resumed
from bdecf.training.run import describe
from bdecf.training.score import out_of_fold
from bdecf.training.sources import Sources
from bdecf.tuning.sweep_folder import SweepFolder
from bdecf.tuning.trials import MemberTrialData, StackTrialData, try_member, try_stack

log = logging.getLogger("bdecf")
MEMBERS_SHARE = 0.9  # of a time budget, when the stack is searched too


def tune(
    sources: Sources,
    config: Config,
    space: Space,
    folder: SweepFolder,
    address: str | None,
    most: int | None,
) -> dict[str, Any]:
    """Returns the sweep's summary. The tuned settings are in `folder.best`."""
    if most == 0:
        raise InputError("A sweep runs on Ray Tune, so it needs --workers 1 or more.")
    axes = space.axes(config)
    space = folder.with_own_protocol(space)  # only now, or it would be checked as the user's
    config = with_searched_heads(config, axes)
    config, here = resumed(folder.path, config), runs_here(address)
    with room_for_partitions(sources, config, folder.path, address, most) as shared:
        inputs = prepare(sources, config, shared)
        describe(inputs.summary)
        room = check_memory(inputs, here, machine_memory(), extremes(inputs.config, axes))
        return _tune(
            _before_the_test(inputs), inputs.config, space, axes, folder, address, most or room
        )


def _tune(
    inputs: Inputs,
    config: Config,
    space: Space,
    axes: dict[str, Axes],
    folder: SweepFolder,
    address: str | None,
    most: int,
) -> dict[str, Any]:
    # Even for a stack that learns in-sample, a trial is judged on rows that it has not seen.
    plain = {"rows": "out-of-fold", "timed": 0, "newcomers": 0, "cold_share": 0}
    plan = make_plan(replace(inputs, config=changed(inputs.config, STACK, plain)))
    # Members that read text have left if there is none.
    members = {name: own for name, own in axes.items() if name in config.members}
    # Half of the users stay unread, so that the stack also meets members where they were not tuned.
    cases = plan.validations[0].cases
    limit = min(space.validation_users, -(-len(cases) // 2))
    cases = cases.select(np.sort(generator(config.seed, "tuning").permutation(len(cases))[:limit]))

    with (
        folder.claim(config, space, inputs.fingerprint),
        open_workers(address, most, config.threads, config.deterministic) as workers,
    ):
        sweep = Sweep(space, folder, config, most)
        tasks = {name: make_task(inputs, name, plan.folds[0]) for name in members}
        rankable = plan.validations[0].rankable
        trial_data = MemberTrialData(
            inputs.config, tasks, cases.compact(), rankable, space.protocol
        )
        share = MEMBERS_SHARE if STACK in axes else 1.0
        sweep.search(members, try_member, trial_data, RUNGS, share)
        if STACK in axes:
            tuned = replace(inputs, config=_by_folds(sweep.best))
            _search_stack(sweep, axes[STACK], tuned, plan, cases, workers)
        summary = sweep.summary()
        folder.finish(sweep.best, summary)
    return summary


def _before_the_test(inputs: Inputs) -> Inputs:
    """Trials are judged on folds of users, among the rows before a replay's tested periods."""
    if inputs.replayed is None:
        return inputs
    cut = inputs.replayed.periods[first_tested(inputs)].cut
    rows, config = inputs.up_to(cut), _by_folds(inputs.config)
    return replace(inputs, config=config, train=rows.sample, rest=rows.rest, replayed=None)


def _by_folds(config: Config) -> Config:
    if config.split != "time":
        return config
    return config.model_copy(update={"split": "last-item", "horizon": None})


@dataclass
class Sweep:
    space: Space
    folder: SweepFolder
    best: Config
    most: int
    searches: dict[str, dict[str, Any]] = field(default_factory=dict)
    held: float = 0.0  # worker-seconds of this command's searches
    used: float = 0.0  # of those, in training and validation

    def search(
        self,
        axes: dict[str, Axes],
        attempt: Callable[..., Iterator[float]],
        trial_data: Any,
        rungs: tuple[int, ...],
        share_of_time: float,
    ) -> None:
        from bdecf.distributed.search import run_searches

        space, config, start = self.space, self.best, time.perf_counter()
        searches = [
            Search(n, own, derive_seed(config.seed, n), space.trials, self.folder.trials(n), rungs)
            for n, own in axes.items()
        ]
        seconds = space.minutes and 60 * space.minutes * share_of_time
        workers = run_searches(
            searches, attempt, trial_data, self._record, config, self.most, seconds
        )
        self.held += workers * (time.perf_counter() - start)
        for name in axes:
            self._adopt(name, self.folder.trials(name))

    def summary(self) -> dict[str, Any]:
        objective = objective_of(self.best)
        return {
            "score": objective.tuning_metric,
            "protocol": self.space.protocol if objective.ranks else None,
            "searches": self.searches,
            "worker_seconds": self.held,
            "busy_seconds": self.used,
        }

    def _record(self, trial: Trial) -> None:
        self.folder.record(trial)
        self.used += trial.seconds
        outcome = trial.error or f"score {trial.scores[-1]:.4f}"
        log.info("%s, trial %d: %s, %s", trial.search, trial.number, trial.state, outcome)

    def _adopt(self, name: str, trials: list[Trial]) -> None:
        scores = {trial.number: trial.scores[-1] for trial in trials if trial.state == "complete"}
        winner = max(scores, key=scores.__getitem__, default=0)
        changes = next((trial.changes for trial in trials if trial.number == winner), {})
        self.best = changed(self.best, name, changes)
        self.searches[name] = {
            "trials": len(trials),
            "before": scores.get(0),
            "after": scores.get(winner),
            "changes": changes,
        }


def _search_stack(
    sweep: Sweep, axes: Axes, inputs: Inputs, plan: Plan, cases: Cases, workers: Workers
) -> None:
    folder, config = sweep.folder, inputs.config
    # A larger budget can change the members, and scores on the old ones would then mislead.
    stacked = folder.path / "stacked.yaml"
    now = config.model_dump(mode="json")
    if not stacked.exists() or any(differences(now, read_yaml(stacked), only_new=True)):
        folder.forget(STACK)
        write_text(stacked, to_yaml(config))
    events = folder.path / "tensorboard"
    inputs.sum_on(workers)
    fits = fit_all(inputs, plan, folder.path / "fits", events, workers, Quiet())
    examples = Examples.join(out_of_fold(inputs, plan, fits, workers))
    workers.close()  # Tune needs their CPUs and GPUs
    judged = np.isin(examples.users, cases.user_nums)
    trial_data = StackTrialData(config, examples, judged, sweep.space.protocol)
    sweep.search({STACK: axes}, try_stack, trial_data, RUNGS[-1:], 1 - MEMBERS_SHARE)
