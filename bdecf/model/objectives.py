"""What a run foretells: which item comes next, or what rating it gets."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from bdecf.config.run import Config
from bdecf.data.interactions import Interactions
from bdecf.data.population import Population
from bdecf.data.splits import Holdout, hide_latest, hide_where, users_with_history
from bdecf.members.baseline import item_means

TEST_SHARE = 0.1
FOLD_SHARE = 0.05  # of the ratings, hidden by each fold
LARGEST_LOG = 40.0  # keeps the square of a rating finite


@dataclass(frozen=True)
class Objective(ABC):
    config: Config

    # Whether a hidden item is ranked against other items, which must then be scored too.
    ranks: ClassVar[bool]
    baseline_name: ClassVar[str]
    tuning_metric: ClassVar[str]

    @abstractmethod
    def test_holdout(self, rows: Interactions, rng: np.random.Generator) -> Holdout:
        """The test split, when the user gives none."""

    @abstractmethod
    def validation_holdouts(
        self, rows: Interactions, rng: np.random.Generator
    ) -> Iterator[Holdout]:
        """One for each fold, and perhaps one more that is to be hidden from them all."""

    @abstractmethod
    def targets(self, hidden: Interactions) -> Interactions:
        """The hidden interactions that a model can be asked for."""

    @abstractmethod
    def baseline(self, train: Population) -> np.ndarray:
        """(items,): each item's score when nothing is known of the user."""

    @abstractmethod
    def labels(self, ratings: np.ndarray) -> np.ndarray:
        """What the stack should predict for each hidden rating."""

    def for_members(self, rows: Interactions) -> Interactions:
        """With the ratings on the scale that the members and the stack work on."""
        if rows.ratings is None or not self.config.log_ratings:
            return rows
        return replace(rows, ratings=np.log1p(rows.ratings.clip(0)))

    def from_members(self, scores: np.ndarray) -> np.ndarray:
        """Scores on that scale, as users are given them."""
        return np.expm1(np.minimum(scores, LARGEST_LOG)) if self.config.log_ratings else scores


class Ranking(Objective):
    ranks, baseline_name, tuning_metric = True, "popularity", "NDCG@10"

    def test_holdout(self, rows: Interactions, rng: np.random.Generator) -> Holdout:
        lowest = self.config.min_rating
        return hide_latest(rows, users_with_history(rows, 2, lowest), lowest).detached()

    def validation_holdouts(
        self, rows: Interactions, rng: np.random.Generator
    ) -> Iterator[Holdout]:
        config = self.config
        users = rng.permutation(users_with_history(rows, 1, config.min_rating))
        if (rows.lengths[users] > 2).sum() < len(users) / 4:
            # Members learn from pairs of rows, and hiding one of every user's would leave few.
            users = users[: -(-len(users) // 2)]
        # Baskets make many hidden rows, and the saved members never learn from those.
        sizes = hide_latest(rows, users, config.min_rating).hidden.lengths[users]
        users = users[np.cumsum(sizes) - sizes < config.stack.max_rows]
        # The saved model averages the folds, so its calibration needs users whom none of them saw.
        parts = config.folds + (config.folds > 1)
        for part in np.array_split(users, parts):
            yield hide_latest(rows, part, config.min_rating).detached()

    def targets(self, hidden: Interactions) -> Interactions:
        return hidden.successes(self.config.min_rating).distinct()

    def baseline(self, train: Population) -> np.ndarray:
        return train.success_counts(self.config.min_rating).astype(np.float32)

    def labels(self, ratings: np.ndarray) -> np.ndarray:
        stars = np.isfinite(ratings).all() and ratings.min() > 0
        return ratings / ratings.max() if stars else np.ones_like(ratings)


class Rating(Objective):
    ranks, baseline_name, tuning_metric = False, "item-mean", "-RMSE"

    def test_holdout(self, rows: Interactions, rng: np.random.Generator) -> Holdout:
        return hide_where(rows, rng.random(len(rows), np.float32) < TEST_SHARE)

    def validation_holdouts(
        self, rows: Interactions, rng: np.random.Generator
    ) -> Iterator[Holdout]:
        assert rows.ratings is not None
        folds = self.config.folds
        share = min(FOLD_SHARE, self.config.stack.max_rows / len(rows) / folds, 1 / folds)
        lots = rng.random(len(rows.items), np.float32) // share
        for fold in range(folds):
            yield hide_where(rows, (lots == fold) & ~np.isnan(rows.ratings))

    def targets(self, hidden: Interactions) -> Interactions:
        return hidden.successes(-np.inf)  # all but those that were only seen

    def baseline(self, train: Population) -> np.ndarray:
        return item_means(train)

    def labels(self, ratings: np.ndarray) -> np.ndarray:
        return np.log1p(ratings) if self.config.log_ratings else ratings


def objective_of(config: Config) -> Objective:
    return Ranking(config) if config.objective == "ranking" else Rating(config)
