"""Setting the test rows aside: those of a file, those after a date, or the objective's own."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bdecf.config.run import Config
from bdecf.data.dataset import Dataset
from bdecf.data.interactions import Interactions
from bdecf.data.keys import hashed, pair_keys
from bdecf.data.merging import completed, renumbered
from bdecf.data.population import NO_REST, Population, Rest
from bdecf.data.seeds import generator
from bdecf.data.splits import Cases, Holdout, answerable
from bdecf.errors import InputError
from bdecf.io.reading.raw import counted
from bdecf.model.objectives import objective_of
from bdecf.training.refresh import Earlier


class OwnSplit(NamedTuple):
    """The user's own split. Each side is settled alone, so no test row changes a training row."""

    train: Dataset
    test: Dataset
    log: Dataset  # `train`, before it was settled
    in_both: int = 0  # rows of the data that the test file has too
    filled: tuple[str, ...] = ()  # notes on the columns that the test file lacks

    def notes(self, in_both: int) -> list[str]:
        kept = f"Kept {in_both:,} pairs out of training, since the test file has them too."
        return [f"--test-file: {note}" for note in self.filled] + [kept] * bool(in_both)


def check_cut(log: Dataset, cut: int, text: str, time_range: list[str] | None) -> None:
    """For --test-after `text`."""
    if log.times is None or time_range is None:
        raise InputError("--test-after needs a time column, and the ratings have none.")
    if not log.times.min() < cut <= log.times.max():
        first, last = time_range
        raise InputError(
            f"--test-after {text} is not within the ratings' times, {first} to {last}."
        )


def split_at(log: Dataset, cut: int) -> OwnSplit:
    """Of a raw log."""
    before, is_later = (
        log.before(cut),
        np.zeros(len(log), bool) if log.times is None else log.times >= cut,
    )
    return OwnSplit(before.settled(), log.take(is_later).settled(), before)


def split_by_file(log: Dataset, test: Dataset) -> OwnSplit:
    """Of a raw log, under vocabularies that hold both. A row that is in both is the test's."""
    users, items = log.users.extended(test.users.ids), log.items.extended(test.items.ids)
    given, log = renumbered(test, users, items), replace(log, users=users, items=items)
    test = completed(given, log)
    is_dated, size = log.times is not None and given.times is not None, len(log)
    if is_dated or not log.events.repeats:
        shared = np.isin(_event_keys(log, is_dated), _event_keys(test, is_dated))
        log = log.take(~shared) if shared.any() else log
    filled = tuple(test.notes[len(given.notes) :])
    return OwnSplit(log.settled(), test, log, size - len(log), filled)


def _event_keys(rows: Dataset, is_dated: bool) -> np.ndarray:
    """Without times, only the pair and whether the row is a target tell events apart."""
    is_target = None if rows.kinds is None else rows.events.is_target[rows.kinds]
    pairs = pair_keys(rows.user_nums, rows.item_nums)
    return hashed(pairs, rows.times if is_dated else None, is_target)


def basket_advice(rows: Interactions) -> str:
    if not rows.events.sequences or rows.times is None:
        return ""
    return " A user's rows at one time are one basket, and count as one. See --time-column."


def without_known_pairs(holdout: Holdout, notes: list[str]) -> Holdout:
    """Less the test rows of items that their user already has, which no list may hold."""
    hidden = holdout.hidden
    is_known = np.isin(hidden.pair_keys(), holdout.visible.unlistable().pair_keys())
    if count := int(is_known.sum()):
        notes.append(f"Left out {counted(count, 'test row')} whose user already had the item.")
    return Holdout(holdout.visible, hidden.keep(~is_known))


def _of_a_refresh(
    rows: Interactions, holdout: Holdout, earlier: Earlier, rng: np.random.Generator
) -> Holdout:
    """The default split. Where it would take most new rows, half of their users keep them."""
    tested = earlier.unseen(holdout.hidden)
    if 2 * len(tested) <= len(earlier.unseen(rows)):
        return holdout
    users = rng.permutation(np.flatnonzero(tested.lengths))
    is_tested = np.zeros(rows.n_users, bool)
    is_tested[users[: len(users) // 2]] = True
    hidden = holdout.hidden.keep(np.repeat(is_tested, holdout.hidden.lengths))
    spared = np.repeat(~is_tested, rows.lengths)
    return Holdout(rows.keep(spared | rows.among(holdout.visible.keys())), hidden)


def split_test(
    rows: Interactions,
    own: Holdout | None,
    config: Config,
    earlier: Earlier | None,
    notes: list[str],
    rest: Rest = NO_REST,
) -> tuple[Interactions, Cases, Cases] | None:
    """The training rows, the test rows that a model can rank or rate, and those for lists.

    None for a refresh that has nothing to test, as when rows were only deleted or corrected.
    """
    objective, rng = objective_of(config), generator(config.seed, "test")
    holdout = objective.test_holdout(rows, rng) if own is None else without_known_pairs(own, notes)
    if earlier is not None:
        if own is None:
            holdout = _of_a_refresh(rows, holdout, earlier, rng)
        holdout = Holdout(holdout.visible, earlier.unseen(holdout.hidden))
        notes.append("Only new rows are tested, since the earlier run may have learned the others.")
    train, asked = holdout.visible, objective.targets(holdout.hidden)
    fair = answerable(Holdout(train, asked), Population(train, rest).item_counts > 0)
    if not len(fair.hidden):
        if earlier is not None and own is None:
            notes[-1] = "Too few rows are new to test the refreshed model on."
            return None
        raise InputError(
            "No rating can be tested: that takes a user with other ratings (two for the default "
            "split), and an item that is also in training. Pass --no-test, or bring more data."
            + basket_advice(rows)
        )
    if dropped := len(asked) - len(fair.hidden):
        where = " as single rows, but not in the figures for lists" if objective.ranks else ""
        notes.append(
            f"Left {dropped:,} of {len(asked):,} test rows unjudged{where}, since their user or "
            "item has no training row."
        )
    cases = Cases.of(fair).sample(config.evaluation.max_rows, rng)
    users = rng.permutation(np.flatnonzero(asked.lengths))[: config.evaluation.catalogue_rows]
    # `cases` are a random sample too, so they can stand in for their like, and be scored once.
    alike = np.flatnonzero(fair.hidden.lengths[users])
    if len(alike) <= len(cases):
        users[alike] = cases.user_nums[: len(alike)]
    return train, cases, Cases(users, holdout.select(users))
