"""A sweep: search all members at once, choose an ensemble from the trials, and confirm its gain."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from bdecf.config.run import Config
from bdecf.config.space import STACK, Axes, Space, changed, extremes, ready_for
from bdecf.data.seeds import derive_seed
from bdecf.distributed.jobs import Workers
from bdecf.distributed.start import open_workers, runs_here
from bdecf.distributed.trials import Outcome, Search, Trial
from bdecf.errors import InputError
from bdecf.model.objectives import objective_of
from bdecf.model.stack import LATER_STACK, NEXT_STACK
from bdecf.training.fit import make_task
from bdecf.training.fit_store import Fit, FitKey
from bdecf.training.memory import check_memory, machine_memory, reserve_memory
from bdecf.training.partitioning import room_for_partitions
from bdecf.training.progress import Progress
from bdecf.training.read import Inputs, prepare
from bdecf.training.records import Records
from bdecf.training.resuming import resumed
from bdecf.training.run import describe, run_training
from bdecf.training.sources import Sources
from bdecf.training.stack import FEWEST_RETURNS
from bdecf.tuning.confirming import WHEN, Comparison, Searched, compare, is_gain, main_stack
from bdecf.tuning.default_space import default_search, portfolio
from bdecf.tuning.library import Library, Standing
from bdecf.tuning.rounds import Rounds
from bdecf.tuning.sweep_folder import SweepFolder
from bdecf.tuning.trials import MemberTrialData, StackTrialData, try_member, try_stack

log = logging.getLogger("bdecf")
# Shares of a time budget. The rest is for fitting the chosen members, and for the run.
MEMBERS_END, LEAST_FOR_MEMBERS, FOR_THE_STACK = 0.7, 0.3, 0.1
NOT_WORTH_RESUMING = 0.05
CURVE_POINTS = 6


def tune(
    sources: Sources,
    config: Config,
    space: Space,
    folder: SweepFolder,
    address: str | None,
    most: int | None,
    progress: Progress | None = None,
) -> dict[str, Any]:
    """Returns the summary. Given `progress`, it also trains `folder.run` with the best settings."""
    if most == 0:
        raise InputError("A sweep runs on Ray Tune, so it needs --workers 1 or more.")
    began, axes = time.monotonic(), space.axes(config) if space.search else {}
    space = folder.with_own_choices(space)  # only now, or they would be checked as the user's
    config, here = resumed(folder.path, ready_for(config, axes)), runs_here(address)
    with room_for_partitions(sources, config, folder.path, address, most) as shared:
        inputs = prepare(sources, config, shared)
        describe(inputs.summary)
        config = inputs.config
        portfolios = {}
        if not axes:
            space = space.model_copy(update={"search": space.search or default_search(config)})
            axes = Space(search=space.search).axes(config)
            if space.search == default_search(config):  # and not one that the folder began with
                portfolios = {name: portfolio(config, name) for name in axes}
        room = check_memory(inputs, here, machine_memory(), extremes(config, axes))
        most = most or room
        with (
            folder.claim(config, space, inputs.fingerprint),
            open_workers(address, most, config.threads, config.deterministic) as workers,
        ):
            inputs.sum_on(workers)
            reserve_memory(inputs, workers)
            rounds = Rounds.of(inputs, 2 * space.validation_users)
            sweep = Sweep(inputs, space, portfolios, folder, rounds, workers, most, began)
            best, summary = sweep.run(axes)
            folder.finish(best, summary)
            if progress is not None:
                tuned = replace(inputs, config=best)
                run_training(tuned, folder.run_for(best), lambda: nullcontext(workers), progress)
    return summary


@dataclass
class Sweep:
    inputs: Inputs
    space: Space
    portfolios: dict[str, list[dict[str, Any]]]  # by search
    folder: SweepFolder
    rounds: Rounds
    workers: Workers
    most: int
    began: float
    held: float = 0.0  # worker-seconds of this command's searches
    used: float = 0.0  # of those, in training and validation
    spent: float = field(init=False)  # the same, with those of earlier commands
    earlier: float = field(init=False)  # the seconds of the budget that those commands took

    def __post_init__(self) -> None:
        trials = self.folder.trials()
        self.spent = sum(trial.seconds for trial in trials)
        self.earlier = max((trial.elapsed for trial in trials), default=0.0)

    def run(self, axes: dict[str, Axes]) -> tuple[Config, dict[str, Any]]:
        start, space = self.folder.with_earlier_winners(self.inputs.config), self.space
        log.info("Fitting the members as they stand.")
        fits, before = self._records(start)
        searched = Searched.of(start.seed, self._users(before), space.validation_users)
        # Members that read text have left if there is none.
        members = {name: own for name, own in axes.items() if name in start.members}
        library = self._search_members(start, members, fits, before, searched)
        chosen = library.choose() if library.trials else list(range(len(start.members)))
        tuned, after = library.ensemble(chosen), before
        if tuned.members != start.members:
            log.info("Fitting the chosen members: %s.", ", ".join(tuned.members))
            after = self._records(tuned)[1]
        if STACK in axes:
            tuned = self._search_stack(tuned, axes[STACK], after, searched)
        held = self.folder.best_so_far(start)
        rival = start if held == tuned else held  # a rerun still reports the gain that it found
        if rival.members != start.members:
            before = after if rival.members == tuned.members else self._records(rival)[1]
        ensembles = {"before": (rival, before), "after": (tuned, after)}
        compared = compare(ensembles, searched, space.protocol, self.workers)
        searches = [name for name in axes if name in (*members, STACK)]
        summary = self._summary(searches, compared) | _of_the_library(library, chosen, self.spent)
        return tuned if summary["confirmed"] else held, summary

    def _summary(self, searches: list[str], compared: dict[str, Comparison]) -> dict[str, Any]:
        objective = objective_of(self.inputs.config)
        return {
            "score": objective.tuning_metric,
            "protocol": self.space.protocol if objective.ranks else None,
            "searches": {name: self.folder.outcome(name) for name in searches},
            "worker_seconds": self.held,
            "busy_seconds": self.used,
            "confirmed": is_gain(compared),
            "held_back": {WHEN[name]: own._asdict() for name, own in compared.items()},
        }

    def _records(self, config: Config) -> tuple[dict[FitKey, Fit], Records]:
        fits = self.rounds.fit(replace(self.inputs, config=config), self.folder.path, self.workers)
        records = self.rounds.records(config, fits, self.workers)
        fewest = {NEXT_STACK: 1, LATER_STACK: 2 * FEWEST_RETURNS}
        records = {name: x for name, x in records.items() if x.answerable.sum() >= fewest[name]}
        if not records:
            raise InputError(
                "No user took a known item in the latest periods, so no trial can be judged."
            )
        return fits, records

    def _users(self, records: Records) -> np.ndarray:
        """Of each case for the default lists."""
        cases = (own.cases.get(main_stack(records)) for own in self.rounds.rounds)
        return np.concatenate([own.user_nums for own in cases if own])

    def _search_members(
        self,
        config: Config,
        axes: dict[str, Axes],
        fits: dict[FitKey, Fit],
        records: Records,
        searched: Searched,
    ) -> Library:
        judged = {name: x.select(searched.among(x.users)) for name, x in records.items()}
        judged = self.folder.judged({name: x for name, x in judged.items() if len(x)})
        standing, folds = Standing.of(config, judged), self.rounds.folds
        for name in (name for name in axes if not self.folder.trials(name)):
            seconds = sum(fits[name, fold].record.seconds for fold in folds)
            self.folder.record(Trial(name, 0, {}, "complete", [0.0], seconds))
        data = MemberTrialData(
            config,
            {x: {y: make_task(self.inputs, x, fold) for y, fold in folds.items()} for x in axes},
            [own.among(searched.among, judged) for own in self.rounds.rounds],
            {name: own.items for name, own in judged.items()},
            standing,
        )
        share = MEMBERS_END - FOR_THE_STACK * (STACK in self.space.search)
        budget = 60 * (self.space.minutes or np.inf)
        if (left := share - self.earlier / budget) > NOT_WORTH_RESUMING:
            after_fits = left - (time.monotonic() - self.began) / budget
            self._search(axes, try_member, data, max(min(left, LEAST_FOR_MEMBERS), after_fits))
        return Library.of(config, standing, self.folder.kept_scores())

    def _search_stack(
        self, config: Config, axes: Axes, records: Records, searched: Searched
    ) -> Config:
        self.folder.stack_on(config)
        examples = records[main_stack(records)]
        data = StackTrialData(config, examples, searched.among(examples.users), self.space.protocol)
        self._search({STACK: axes}, try_stack, data, FOR_THE_STACK)
        return changed(config, STACK, self.folder.outcome(STACK)["changes"])

    def _search(
        self,
        axes: dict[str, Axes],
        attempt: Callable[..., Iterator[Outcome]],
        trial_data: Any,
        share_of_time: float,
    ) -> None:
        from bdecf.distributed.search import run_searches

        space, config, start = self.space, self.inputs.config, time.perf_counter()
        searches = [
            Search(
                *(name, own, derive_seed(config.seed, name), space.trials),
                self.folder.resumed(name),
                self.portfolios.get(name, ()),
            )
            for name, own in axes.items()
        ]
        seconds = space.minutes and 60 * space.minutes * share_of_time
        self.workers.close()  # Tune needs their CPUs and GPUs
        workers = run_searches(
            searches, attempt, trial_data, self._record, config, self.most, seconds
        )
        self.held += workers * (time.perf_counter() - start)

    def _record(self, trial: Trial, scores: bytes | None) -> None:
        self.used += trial.seconds
        self.spent += trial.seconds
        elapsed = self.earlier + time.monotonic() - self.began
        self.folder.record(replace(trial, spent=self.spent, elapsed=elapsed), scores)
        outcome = trial.error or f"score {trial.scores[-1]:.4f}"
        log.info("%s, trial %d: %s, %s", trial.search, trial.number, trial.state, outcome)


def _of_the_library(library: Library, chosen: list[int], spent: float) -> dict[str, Any]:
    ends = spent * np.geomspace(1 / 2**CURVE_POINTS, 1, CURVE_POINTS + 1)
    return {
        "gain_by_seconds": [(end, library.bagged(end).gain) for end in ends if library.trials],
        "likeness": library.likeness(chosen).round(3).to_dict(),
    }
