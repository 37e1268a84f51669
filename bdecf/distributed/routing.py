"""Many searches in one Tuner: each has its own Optuna study and its own ASHA rungs.

Tuners cannot run side by side, and one ASHA over all members would stop the weaker ones whole.

Tune runs the trials and stops them, but ASHA's one comparison is made here, in `Study.passes`.
A resumed sweep has to put the finished trials' scores back on the rungs, and Tune's ASHAScheduler
takes scores only from Tune's own trials. Optuna's SuccessiveHalvingPruner has a stricter cutoff,
and would not count trial 0, which may lie outside the space and so is not in the Optuna study.
A test holds these decisions equal to ASHAScheduler's.
"""

import json
from collections import defaultdict
from collections.abc import Callable
from itertools import count
from statistics import fmean
from typing import Any

import numpy as np
import optuna
from optuna import distributions
from optuna.trial import TrialState
from ray.tune.schedulers import FIFOScheduler
from ray.tune.search import Searcher

from bdecf.config.space import Range
from bdecf.data.seeds import derive_seed
from bdecf.distributed.trials import Search, Trial

RANDOM_TRIALS = 6  # before Optuna's model of the space takes over
REDUCTION_FACTOR = 3  # one trial in this many passes a rung
LEAST_TURNS = 0.25  # for a search that has found nothing, beside 1 more for the one that found most
Recorder = Callable[[Trial, bytes | None], None]
STATES = {
    "complete": TrialState.COMPLETE,
    "stopped": TrialState.PRUNED,
    "failed": TrialState.FAIL,
}


class Study:
    """One search. Its finished trials are replayed, so it goes on as if it had never stopped."""

    def __init__(self, search: Search) -> None:
        self.search, self.begun = search, len(search.finished)
        self.space = {key: _distribution(axis) for key, axis in search.axes.items()}
        # A fresh seed for each resumption, or the first random draws would come again.
        seed = derive_seed(search.seed, self.begun) % 2**32
        sampler = optuna.samplers.TPESampler(seed=seed, n_startup_trials=RANDOM_TRIALS)
        self.optuna_study = optuna.create_study(direction="maximize", sampler=sampler)
        self.rung_scores: dict[tuple[Any, int], dict[int, float]] = defaultdict(dict)
        self.seconds, self.best = list[float](), 0.0
        self.asked: dict[int, optuna.Trial] = {}
        self.taken = {trial.number for trial in search.finished}
        for trial in search.finished:
            if trial.number:
                self.optuna_study.enqueue_trial(self._as_params(trial.changes))
                self.asked[trial.number] = self.optuna_study.ask(self.space)
            for rung, score in enumerate(trial.scores):
                self._seen(trial, rung)[trial.number] = score
            self.tell(trial)

    def ask(self) -> Trial:
        number = next(number for number in count() if number not in self.taken)
        self.taken.add(number)
        self.begun += 1
        if not number:
            return Trial(self.search.name, 0, {})
        if number <= len(self.search.portfolio):
            self.optuna_study.enqueue_trial(self._as_params(self.search.portfolio[number - 1]))
        self.asked[number] = asked = self.optuna_study.ask(self.space)
        changes = {k: json.loads(v) if isinstance(v, str) else v for k, v in asked.params.items()}
        return Trial(self.search.name, number, changes)

    def passes(self, trial: Trial, rung: int) -> bool:
        """Record the trial's score, and say whether it is in the best third of those before it."""
        seen, score = self._seen(trial, rung), trial.scores[rung]
        if trial.number in seen:  # it passed before, and is run again because its worker was lost
            return True
        cutoff = -np.inf
        if seen and trial.number > len(self.search.portfolio):
            cutoff = np.nanpercentile(list(seen.values()), 100 * (1 - 1 / REDUCTION_FACTOR))
        seen[trial.number] = score
        return not score < cutoff

    def tell(self, trial: Trial) -> None:
        """Give Optuna the outcome of a trial that has ended."""
        self.seconds.append(trial.seconds)
        self.best = max([self.best, *trial.scores])
        if asked := self.asked.pop(trial.number, None):
            for rung, score in enumerate(trial.scores):
                asked.report(score, rung)
            final = trial.scores[-1] if trial.state == "complete" else None
            self.optuna_study.tell(asked, final, STATES[trial.state])

    def turns_had(self, most: float) -> float:
        """A costly trial counts for more, and less as its search's best nears the `most` of all."""
        cost = (1 + fmean(self.seconds or [0])) ** 0.5
        return self.begun * cost / (LEAST_TURNS + self.best / (most or 1))

    def _seen(self, trial: Trial, rung: int) -> dict[int, float]:
        """By trial number. Encoders learn at unlike speeds, so each has rungs of its own."""
        return self.rung_scores[trial.changes.get("encoder"), rung]

    def _as_params(self, changes: dict[str, Any]) -> dict[str, Any]:
        axes = self.search.axes
        return {k: v if isinstance(axes[k], Range) else json.dumps(v) for k, v in changes.items()}


def _distribution(axis: Range | list[Any]) -> distributions.BaseDistribution:
    if not isinstance(axis, Range):
        # As text, since Optuna's choices cannot be lists.
        return distributions.CategoricalDistribution([json.dumps(choice) for choice in axis])
    if isinstance(axis.low, int) and isinstance(axis.high, int):
        return distributions.IntDistribution(axis.low, axis.high, axis.log)
    return distributions.FloatDistribution(axis.low, axis.high, axis.log)


class RoutingSearcher(Searcher):
    """Gives the next trial to the search that has had least, for what it has found."""

    def __init__(self, searches: list[Search]) -> None:
        super().__init__("score", "max")
        self.studies = {search.name: Study(search) for search in searches}
        self.trials: dict[str, Trial] = {}

    def suggest(self, trial_id: str) -> Any:
        unfinished = [study for study in self.studies.values() if study.begun < study.search.trials]
        if not unfinished:
            return Searcher.FINISHED
        most = max(study.best for study in self.studies.values())
        self.trials[trial_id] = trial = min(unfinished, key=lambda x: x.turns_had(most)).ask()
        return {"search": trial.search, "changes": json.dumps(trial.changes)}

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        """The scheduler has told the study already."""

    def save(self, checkpoint_path: str) -> None:
        """The finished trials are all the state that there is, and the caller keeps them."""


class RoutingScheduler(FIFOScheduler):
    """Takes each result to its own search, which decides whether the trial goes on."""

    def __init__(self, searcher: RoutingSearcher, record: Recorder) -> None:
        super().__init__()
        self.searcher, self.record = searcher, record
        self.crowded = False  # whether a trial has found a shared GPU full

    def on_trial_result(self, tune_controller: Any, trial: Any, result: dict[str, Any]) -> str:
        if result.get("crowded"):  # which says nothing about its settings
            self.crowded = True
            return self.STOP
        own = self.searcher.trials[trial.trial_id]
        study = self.searcher.studies[own.search]
        own.seconds, kept = result["seconds"], result.get("kept", [None]).pop()
        if "failure" in result:
            own.state, own.error = "failed", result["failure"]
        else:
            own.scores[result["rung"] :] = [result["score"]]  # a rerun starts from the first rung
            if kept is not None:
                own.state = "complete"
            elif study.passes(own, result["rung"]):
                return self.CONTINUE
            else:
                own.state = "stopped"
        study.tell(own)
        self.record(own, kept)
        return self.STOP
