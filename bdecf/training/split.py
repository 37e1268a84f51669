"""Setting the test rows aside: those of a file, those after a date, or the objective's own."""

import numpy as np

from bdecf.config.run import Config
from bdecf.data.dataset import Dataset
from bdecf.data.interactions import Interactions
from bdecf.data.keys import pair_keys
from bdecf.data.merging import completed, keys_of, merged, renumbered
from bdecf.data.partitions import Stream, all_counts
from bdecf.data.seeds import generator
from bdecf.data.splits import (
    Cases,
    Holdout,
    answerable,
    hide_where,
)
from bdecf.errors import InputError
from bdecf.io.reading import parse_given_time
from bdecf.objectives import objective_of
from bdecf.training.refresh import Earlier


def parse_cutoff(text: str, date_format: str | None, dataset: Dataset) -> int:
    if dataset.times is None:
        raise InputError("--test-after needs a time column, and the ratings have none.")
    cutoff = parse_given_time(text, date_format)
    if not dataset.times.min() < cutoff <= dataset.times.max():
        first, last = dataset.summary()["time_range"]
        raise InputError(
            f"--test-after {text} is not within the ratings' times, {first} to {last}."
        )
    return cutoff


def with_test_rows(train: Dataset, test: Dataset, notes: list[str]) -> tuple[Dataset, np.ndarray]:
    users, items = train.users.extended(test.users.ids), train.items.extended(test.items.ids)
    given, test = test, completed(renumbered(test, users, items), train)
    notes += [f"--test-file: {note}" for note in test.notes[len(given.notes) :]]
    rows = len(train) + len(test)
    if train.kinds is not None and test.kinds is not None and not train.events.repeats:
        # Merging would keep the stronger of a pair's targets, which may be the training row.
        ours, theirs = (pair_keys(x.user_nums, x.item_nums) for x in (train, test))
        is_target = train.events.is_target
        train = train.take(~(is_target[train.kinds] & np.isin(ours, theirs[is_target[test.kinds]])))
    both = merged(train, test)
    if shared := rows - len(both):
        notes.append(f"Kept {shared:,} pairs out of training, since the test file has them too.")
    return both, keys_of(test)


def basket_advice(rows: Interactions) -> str:
    if not rows.events.sequences or rows.times is None:
        return ""
    return " A user's rows at one time are one basket, and count as one. See --time-column."


def held_out(
    rows: Interactions, config: Config, cutoff: int | None, rng: np.random.Generator
) -> Holdout:
    if cutoff is not None and rows.times is not None:
        return hide_where(rows, rows.times >= cutoff)
    return objective_of(config).test_holdout(rows, rng)


def split_test(
    rows: Interactions,
    config: Config,
    test_keys: np.ndarray | None,
    cutoff: int | None,
    earlier: Earlier | None,
    notes: list[str],
    stream: Stream | None = None,
) -> tuple[Interactions, Cases, Cases]:
    """The training rows, the test rows that a model can rank or rate, and those for lists."""
    objective, rng = objective_of(config), generator(config.seed, "test")
    if test_keys is not None:
        holdout = hide_where(rows, rows.among(test_keys))
    else:
        holdout = held_out(rows, config, cutoff, rng)
    if earlier is not None:
        holdout = Holdout(holdout.visible, earlier.unseen(holdout.hidden))
        notes.append("Only new rows are tested, since the earlier run may have learned the others.")
    train, asked = holdout.visible, objective.targets(holdout.hidden)
    fair = answerable(Holdout(train, asked), all_counts(train, stream) > 0)
    if not len(fair.hidden):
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
