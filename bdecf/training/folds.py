"""Folds: for each, the rows that its fits see, and the hidden ones that the stack learns from."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from bdecf.config.run import Config
from bdecf.data.interactions import Interactions
from bdecf.data.seeds import generator
from bdecf.data.splits import (
    Cases,
    answerable,
)
from bdecf.errors import InputError
from bdecf.objectives import objective_of

COLD = "cold"


@dataclass(frozen=True, eq=False)
class Fold:
    name: str
    rows: Interactions  # all that its fits see: no hidden row is in these arrays
    cases: Cases
    rankable: np.ndarray  # (items,) bool: those that could have been a case's answer
    asked: int  # hidden ratings, counting those that no model could have answered


def make_folds(train: Interactions, config: Config) -> list[Fold]:
    folds = []
    holdouts = objective_of(config).validation_holdouts(train, generator(config.seed, "folds"))
    for number, holdout in enumerate(holdouts):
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

    Only content members are fitted to it. The others cannot score an item without
    ratings, so their first fits serve, with those items struck out.
    """
    lots = generator(config.seed, COLD).random(content.shape[0])
    cold = (lots < config.stack.cold_share) & (np.diff(content.indptr) > 0)
    rows = first.rows.keep(~cold[first.rows.items])
    return Fold(COLD, rows, first.cases, first.rankable, first.asked)
