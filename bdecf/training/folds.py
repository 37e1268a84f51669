"""Folds: for each, the rows that its fits see, and the hidden ones that the stack learns from."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from bdecf.config.run import Config
from bdecf.data.interactions import Interactions
from bdecf.data.seeds import generator
from bdecf.data.splits import (
    Cases,
    Holdout,
    answerable,
    hide_latest,
    hide_where,
    users_with_history,
)
from bdecf.errors import InputError

RATING_SHARE = 0.05  # of the rows, hidden by each fold when ratings are predicted
COLD = "cold"


@dataclass(frozen=True, eq=False)
class Fold:
    name: str
    rows: Interactions  # all that its fits see
    cases: Cases
    rankable: np.ndarray  # (items,) bool: those that could have been a case's answer
    asked: int  # hidden ratings, counting those that no model could have answered


def make_folds(train: Interactions, config: Config) -> list[Fold]:
    folds = []
    for number, holdout in enumerate(_holdouts(train, config)):
        rankable = holdout.visible.item_counts > 0
        cases = Cases.of(answerable(holdout, rankable))
        rows = train if config.stack.rows == "in-sample" else holdout.visible
        folds.append(Fold(f"fold{number}", rows, cases, rankable, len(holdout.hidden)))
    if not any(len(fold.cases) for fold in folds):
        raise InputError(
            "There are too few ratings to train on. The stack needs users with two training "
            "ratings or more, on items that other users rated too."
        )
    return folds


def cold_fold(first: Fold, content: sparse.csr_array, config: Config) -> Fold:
    """The first fold's cases again, with some items hidden whole from the fits.

    Only content members are fitted to it. The others have no opinion on an item without
    ratings, so their first fits serve, with those items struck out.
    """
    lots = generator(config.seed, COLD).random(content.shape[0])
    cold = (lots < config.stack.cold_share) & (np.diff(content.indptr) > 0)
    rows = first.rows.keep(~cold[first.rows.items])
    return Fold(COLD, rows, first.cases, first.rankable, first.asked)


def _holdouts(train: Interactions, config: Config) -> Iterator[Holdout]:
    rng, most = generator(config.seed, "folds"), config.stack.max_rows
    if config.objective == "rating":
        assert train.ratings is not None
        share = min(RATING_SHARE, most / len(train) / config.folds, 1 / config.folds)
        lots = rng.random(len(train.items), np.float32) // share
        for fold in range(config.folds):
            yield hide_where(train, (lots == fold) & ~np.isnan(train.ratings))
        return
    users = rng.permutation(users_with_history(train, 1, config.min_rating))[:most]
    for part in np.array_split(users, config.folds):
        yield hide_latest(train, part, config.min_rating)
