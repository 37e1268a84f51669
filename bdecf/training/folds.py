"""Folds of users, where the log is not replayed: which rows each fit sees, and which are hidden.

A fold hides some users' latest rows, and one early row of some others, who stand for newcomers.
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from bdecf.data.interactions import Interactions
from bdecf.data.population import Population
from bdecf.data.seeds import generator
from bdecf.data.splits import Cases, Holdout, answerable, hide_after
from bdecf.data.timeline import Context, Timeline, has_calendar, positive_gaps, session_gap
from bdecf.errors import InputError
from bdecf.model.objectives import objective_of
from bdecf.training.read import Inputs
from bdecf.training.split import basket_advice

COLD, WHOLE = "cold", "whole"
MOST_EARLY_SHARE = 0.02  # of the rows, hidden for the newcomers' sake


@dataclass(frozen=True, eq=False)
class Fold:
    name: str
    population: Population  # all that its fits see: no hidden row is in these arrays

    @property
    def rows(self) -> Interactions:
        return self.population.sample

    @property
    def item_counts(self) -> np.ndarray:
        return self.population.item_counts


@dataclass(frozen=True, eq=False)
class Validation:
    """Hidden rows, and the folds that did not see them. Their fits' scores are averaged."""

    folds: list[Fold]
    cases: Cases
    rankable: np.ndarray  # (items,) bool: those that could have been a case's answer
    calibrates: bool  # with `reported`, as in `Examples`
    reported: bool = False


@dataclass(frozen=True, eq=False)
class Plan:
    folds: list[Fold]  # whose fits are saved
    validations: list[Validation]
    cold: Fold | None = None
    timeline: Timeline | None = None


def make_plan(inputs: Inputs) -> Plan:
    config, train = inputs.config, inputs.train
    objective, out_of_fold = objective_of(config), config.stack.rows == "out-of-fold"
    holdouts = list(objective.validation_holdouts(train, generator(config.seed, "folds")))
    early = _early_rows(inputs) if objective.ranks and out_of_fold else None
    timeline = _timeline(inputs) if objective.ranks and out_of_fold else None

    # Any holdout past the last fold's is hidden from every fold.
    common = [holdout.hidden for holdout in holdouts[config.folds :]]
    common += [] if early is None else [early.hidden]
    folds, validations = [], []
    for number, holdout in enumerate(holdouts[: config.folds]):
        visible = Population(_without(holdout.visible, common), inputs.rest)
        folds.append(fold := Fold(f"fold{number}", visible if out_of_fold else inputs.population))
        rated, calibrates = visible.item_counts > 0, len(holdouts) == config.folds
        validations.append(_validation(inputs, [fold], holdout, rated, calibrates))

    rankable = np.all([validation.rankable for validation in validations], 0)
    for holdout in holdouts[config.folds :]:
        validations.append(_validation(inputs, folds, holdout, rankable, True))
    plain = [replace(validation, reported=True) for validation in validations]
    if not any(len(answerable(v.cases.holdout, v.rankable).hidden) for v in plain):
        if inputs.earlier:  # whose stacks and calibrator stay as they are
            return Plan(folds, [], None, timeline)
        raise InputError(
            "There are too few ratings to train on. The stack needs users with two training "
            "ratings or more, on items that other users rated too." + basket_advice(train)
        )

    if not all(len(objective.targets(fold.rows)) for fold in folds):
        raise InputError(
            "No row is left to learn from once each user's latest success is hidden for the "
            "stack. Lower min_rating, or bring more data."
        )

    others = []
    if timeline is not None:
        others.append(_told_the_time(plain[-1], inputs))
    if early is not None:
        others.append(_newcomers(inputs, folds, early, rankable, timeline is not None))
    cold = None if (items := cold_items(inputs)) is None else without_items(folds[0], items)
    if cold:
        others.append(replace(plain[0], folds=[cold], calibrates=False, reported=False))
    return Plan(folds, [v for v in plain + others if len(v.cases)], cold, timeline)


def cold_items(inputs: Inputs) -> np.ndarray | None:
    """(items,) bool: some to hide whole from the fits, so that the stack meets cold items.

    Only content members are fitted without them. The others cannot score an item without ratings,
    so their usual fits serve, with those items struck out.
    """
    config, described = inputs.config, inputs.described
    if described is None or not config.stack.cold_share or inputs.earlier:
        return None
    lots = generator(config.seed, COLD).random(len(described))
    return (lots < config.stack.cold_share) & described


def without_items(fold: Fold, items: np.ndarray) -> Fold:
    return Fold(COLD, fold.population.where(partial(_struck, items)))


def _struck(items: np.ndarray, rows: Interactions) -> Interactions:
    return rows.keep(~items[rows.items])


def _timeline(inputs: Inputs) -> Timeline | None:
    """None if the run is to take no notice of when lists are shown."""
    train, earlier = inputs.train, inputs.earlier and inputs.earlier.ensemble.members.timeline
    if not (earlier if inputs.earlier else inputs.config.stack.timed and has_calendar(train)):
        return None
    start, end = inputs.population.start, inputs.population.end
    if earlier:
        return replace(earlier, start=start, end=end)
    pause = session_gap(gaps := positive_gaps(train))
    delays = gaps[gaps > pause]
    return Timeline(start, end, pause, float(np.median(delays)) if len(delays) else 1.0)


def _validation(
    inputs: Inputs,
    folds: list[Fold],
    holdout: Holdout,
    rankable: np.ndarray,
    calibrates: bool,
    least_history: int = 1,
) -> Validation:
    """A list's examples keep the items that cannot be listed, whose share the calibrator needs."""
    objective = objective_of(inputs.config)
    holdout = Holdout(holdout.visible, objective.targets(inputs.unseen_by_earlier(holdout.hidden)))
    cases = Cases.of(answerable(holdout, rankable | objective.ranks, least_history))
    return Validation(folds, cases, rankable, calibrates)


def _told_the_time(plain: Validation, inputs: Inputs) -> Validation:
    """Some of the same cases again, with the time of the hidden row."""
    cases = plain.cases.sample(inputs.config.stack.timed, generator(inputs.config.seed, "timed"))
    told = replace(cases, context=Context(cases.first_times()))
    return replace(plain, cases=told, reported=False)


def _early_rows(inputs: Inputs) -> Holdout | None:
    """For some users, the row or basket after their first few. Most histories are short."""
    config, train = inputs.config, inputs.train
    most_rows = int(MOST_EARLY_SHARE * len(train))
    if not (most_rows and config.stack.newcomers):
        return None
    rng = generator(config.seed, "newcomers")
    longest = np.quantile(train.lengths[train.lengths > 0], 0.75)
    lengths = np.exp(rng.uniform(0, np.log(longest + 1), train.n_users)).astype(int) - 1
    holdout = hide_after(train, lengths)
    hidden = inputs.unseen_by_earlier(holdout.hidden.keep())
    users = rng.permutation(np.flatnonzero(objective_of(config).targets(hidden).lengths))
    chosen = np.zeros(train.n_users, bool)
    chosen[users[np.cumsum(hidden.lengths[users]) <= most_rows][: config.stack.newcomers]] = True
    return Holdout(holdout.visible, hidden.keep(np.repeat(chosen, hidden.lengths)))


def _newcomers(
    inputs: Inputs, folds: list[Fold], early: Holdout, rankable: np.ndarray, timed: bool
) -> Validation:
    validation = _validation(inputs, folds, early, rankable, True, least_history=0)
    cases, times = validation.cases, None
    if timed:
        # Of a user with no rows, nothing but the time can tell the trend.
        told = (np.arange(len(cases)) % 4 == 0) | (cases.holdout.visible.lengths == 0)
        times = np.where(told, cases.first_times(), np.nan)
    return replace(validation, cases=cases.as_newcomers(times))


def _without(rows: Interactions, hidden: list[Interactions]) -> Interactions:
    return rows.without(np.concatenate([part.keys() for part in hidden])) if hidden else rows
