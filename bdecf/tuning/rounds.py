"""What a sweep asks of the members: the stack's own questions, on rows before any that is tested.

With dates, they are those of a replay's latest cuts. Without, they are those of the first fold.
"""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from bdecf.config.run import Config
from bdecf.config.space import STACK, changed
from bdecf.data.moments import Situation
from bdecf.data.periods import Period
from bdecf.data.seeds import generator
from bdecf.data.splits import Cases
from bdecf.data.timeline import Timeline
from bdecf.distributed.jobs import Workers
from bdecf.members.tables import Weights
from bdecf.model.blend import Blend
from bdecf.model.item_signals import ItemSignals
from bdecf.model.members import Members
from bdecf.model.stack import LATER_STACK, NEXT_STACK
from bdecf.trainers.leaning import first_blend, fitted_blend
from bdecf.training.fit import make_task
from bdecf.training.fit_jobs import run_fits
from bdecf.training.fit_store import Fit, FitKey
from bdecf.training.folds import Fold, make_plan
from bdecf.training.progress import Quiet
from bdecf.training.questions import Questions, told_the_time
from bdecf.training.read import Inputs
from bdecf.training.records import Records, joined
from bdecf.training.replay import (
    FEWEST_FOR_A_BLEND,
    counts_at,
    first_tested,
    has_many_new_items,
    time_scales,
)
from bdecf.training.score import examples_of

FEWEST_CUTS, MOST_CUTS = 4, 8  # the users of one cut take the same few risers
MOST_FITS = 3  # for each trial, where items turn over so fast that one cannot serve all cuts
NEXT_SHARE = 0.5  # of the number of returning users


@dataclass(frozen=True, eq=False)
class Round:
    """The users who are asked at one cut, or of one fold."""

    fold: str  # whose fits answer
    cases: dict[str, Cases]  # by the name of the stack that would learn from them
    item_counts: np.ndarray
    timeline: Timeline | None = None
    signals: ItemSignals | None = None

    def members(self, config: Config, weights: dict[str, Weights]) -> Members:
        fits = {name: [weights[name]] for name in config.members}
        return Members(config, fits, self.item_counts, self.timeline, signals=self.signals)

    def among(self, wanted: Callable[[np.ndarray], np.ndarray], stacks: Collection[str]) -> "Round":
        """With no row of any user but those for whose numbers `wanted` is true."""
        cases = {
            x: own.select(np.flatnonzero(wanted(own.user_nums))) for x, own in self.cases.items()
        }
        return replace(
            self, cases={x: own.compact() for x, own in cases.items() if own and x in stacks}
        )


class Rounds(NamedTuple):
    folds: dict[str, Fold]
    rounds: list[Round]  # oldest first

    @classmethod
    def of(cls, inputs: Inputs, users: int) -> "Rounds":
        """With dates, it goes back until about this many users have returned."""
        return _of_a_fold(inputs) if inputs.replayed is None else _of_a_replay(inputs, users)

    def fit(self, inputs: Inputs, folder: Path, workers: Workers) -> dict[FitKey, Fit]:
        tasks = {
            (name, fold.name): make_task(inputs, name, fold)
            for name in inputs.config.members
            for fold in self.folds.values()
        }
        store, events = folder / "fits", folder / "tensorboard"
        return run_fits(inputs, tasks, {}, store, events, workers, Quiet())

    def records(self, config: Config, fits: dict[FitKey, Fit], workers: Workers) -> Records:
        """Each stack's examples, in the order of the rounds' cases."""
        blends: dict[str, np.ndarray] = {}
        if config.split == "time":
            blends = dict.fromkeys((NEXT_STACK, LATER_STACK), first_blend(config))
            for name, own in _records(config, self.rounds[-2:], fits, blends, workers).items():
                if own.answerable.sum() >= FEWEST_FOR_A_BLEND:
                    blends[name] = fitted_blend(config, own)[0]
        return _records(config, self.rounds, fits, blends, workers)


def _records(
    config: Config,
    rounds: list[Round],
    fits: dict[FitKey, Fit],
    blends: dict[str, np.ndarray],
    workers: Workers,
) -> Records:
    found = []
    for number, own in enumerate(rounds):
        members = own.members(config, {x: fits[x, own.fold].weights for x in config.members})
        shared, rankable = workers.share(members), own.item_counts > 0
        asked = [
            (shared, cases, rankable, _blend(members, blends.get(name)))
            for name, cases in own.cases.items()
        ]
        place = {"periods": number, "rows_before": int(own.item_counts.sum())}
        scored = zip(own.cases, examples_of(asked, workers), strict=True)
        found.append({name: examples.marked(**place) for name, examples in scored})
    return joined(found)


def _blend(members: Members, weights: np.ndarray | None) -> Blend | None:
    return None if weights is None else Blend.of(members, np.tile(weights, (len(Situation), 1)))


def _of_a_fold(inputs: Inputs) -> Rounds:
    # Even for a stack that learns in-sample, a trial is judged on rows that it has not seen.
    plain = {"rows": "out-of-fold", "timed": 0, "newcomers": 0, "cold_share": 0}
    plan = make_plan(replace(inputs, config=changed(inputs.config, STACK, plain)))
    fold, cases = plan.folds[0], plan.validations[0].cases.compact()
    return Rounds({fold.name: fold}, [Round(fold.name, {NEXT_STACK: cases}, fold.item_counts)])


def _of_a_replay(inputs: Inputs, users: int) -> Rounds:
    config, windows = inputs.config, _windows(inputs)
    scales, count = (
        time_scales(inputs, inputs.up_to(windows[0].cut).sample),
        -(-users // FEWEST_CUTS),
    )
    folds, rounds, at_the_end = dict[str, Fold](), list[Round](), None
    for number, window in enumerate(reversed(windows)):
        before, whole = inputs.up_to(window.cut), inputs.up_to(window.end)
        # A fit moves back to this cut, unless it would then be stale at the cuts that it serves.
        if at_the_end is None or has_many_new_items(before.item_counts, at_the_end):
            if len(folds) == MOST_FITS:
                break
            name, at_the_end = f"tuning{len(folds)}", whole.item_counts
        folds[name], rows = Fold(name, before), whole.sample
        assert rows.times is not None
        questions = Questions.of(config, before.sample, rows, rows.times > window.cut)
        timeline, signals = counts_at(config, before, scales, window.cut)
        rng = generator(config.seed, "tuning", number)
        following = questions.next_rows(int(np.ceil(NEXT_SHARE * count)), rng)
        cases = {
            NEXT_STACK: told_the_time(following, timeline),
            LATER_STACK: questions.returns(count, rng),
        }
        cases = {stack: own.compact() for stack, own in cases.items() if len(own)}
        rounds.insert(0, Round(name, cases, before.item_counts, timeline, signals))
        if sum(len(own.cases.get(LATER_STACK, ())) for own in rounds) >= users:
            break
    return Rounds(folds, rounds)


def _windows(inputs: Inputs) -> list[Period]:
    """One from each of the latest cuts. None reaches into a tested period."""
    assert inputs.replayed is not None
    periods = inputs.replayed.periods[: first_tested(inputs)]
    return [x for period in periods for x in period.windows(periods[-1].end)][-MOST_CUTS:]
