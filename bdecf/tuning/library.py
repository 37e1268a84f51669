"""All of a sweep's trials, and the ensemble that is chosen from them.

The choice is greedy selection with bagging (Caruana, Niculescu-Mizil, Crew and Ksikes 2004).
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from bdecf.config.run import Config
from bdecf.config.space import changed
from bdecf.data.seeds import generator, mix
from bdecf.distributed.trials import Trial
from bdecf.members.kinds import reads_content
from bdecf.members.tables import Weights
from bdecf.model.stack import LATER_STACK
from bdecf.training.records import Records
from bdecf.tuning.blending import Expansion, Quadratic, stacked

GROUPS, BAGS = 16, 20  # a bag draws whole groups of users
OFFERED = 0.5  # of the trials, in each bag
LEAST_GAIN = 5e-4  # in nats, for which a member is worth its place
FEWEST_LEARNERS = 3  # for the uncertainty, whatever they add to the lists
BESIDE_LATER = 0.25  # the next row's importance, since its likelihood moves far more easily
LONGEST_NAME = 32  # before a trial's number


@dataclass(frozen=True, eq=False)
class Standing:
    """The best linear blend of the members as they stand, for each stack."""

    expansions: dict[str, Expansion]
    groups: dict[str, np.ndarray]  # each example's

    @classmethod
    def of(cls, config: Config, records: Records) -> "Standing":
        groups = {name: mix(x.users.astype(np.uint64)) % GROUPS for name, x in records.items()}
        return cls({name: Expansion.of(config, x) for name, x in records.items()}, groups)

    def quadratic(self, scores: Sequence[Weights], group: int | None = None) -> Quadratic:
        """Over the features, and then over each trial's `scores`."""
        parts = []
        for name, expansion in self.expansions.items():
            chosen = None if group is None else np.flatnonzero(self.groups[name] == group)
            is_beside = name != LATER_STACK and LATER_STACK in self.expansions
            own = expansion.quadratic([x[name] for x in scores], chosen)
            parts.append((BESIDE_LATER if is_beside else 1.0, own))
        return stacked(parts)

    def added_by(self, scores: Weights) -> float:
        """In nats for each hidden item. It is below 0 if the blend would subtract these scores."""
        whole = self.quadratic([scores]).regularised()
        return float(whole.given(range(whole.slopes.shape[1] - 1)).gains()[:, -1].sum())


class Bagged(NamedTuple):
    weights: np.ndarray  # (S, K), the bags' mean
    gain: float  # over the members as they stand, on the users that each bag left out


@dataclass(frozen=True, eq=False)
class Library:
    """Its columns are the members as they stand, the other features, and then the trials."""

    config: Config
    trials: list[Trial]
    by_group: Quadratic  # with a first axis of `GROUPS`

    @classmethod
    def of(cls, config: Config, standing: Standing, kept: list[tuple[Trial, Weights]]) -> "Library":
        scores = [own for _, own in kept]
        groups = zip(*(standing.quadratic(scores, n) for n in range(GROUPS)), strict=True)
        return cls(config, [trial for trial, _ in kept], Quadratic(*map(np.stack, groups)))

    def choose(self) -> list[int]:
        """The fewest columns that score as all bags do. A vote would be split by alike trials."""
        whole = self._sum(np.ones(GROUPS)).regularised()
        voted = self._greedy(whole.towards(self.bagged().weights), self._with(self._trial_columns))
        chosen = self._greedy(whole, voted)  # bags that lacked a better trial voted for its member
        learners = [x for x, name in enumerate(self.config.members) if name in self.config.learners]
        count = sum(self._search(x) in self.config.learners for x in chosen)
        return chosen + [x for x in learners if x not in chosen][: max(0, FEWEST_LEARNERS - count)]

    def bagged(self, spent: float = np.inf) -> Bagged:
        """From the trials that had ended once the sweep had `spent` this many seconds."""
        rng, bags = generator(self.config.seed, "bags"), []
        is_ready = np.array([trial.spent <= spent for trial in self.trials], bool)
        for _ in range(BAGS):
            draws = rng.multinomial(GROUPS, np.full(GROUPS, 1 / GROUPS))
            offered = self._trial_columns[is_ready & (rng.random(len(is_ready)) < OFFERED)]
            inside, outside = self._sum(draws).regularised(), self._sum(draws == 0)
            weights = inside.best([*self._others, *self._greedy(inside, self._with(offered))])
            standing = inside.best(range(self._n_features))
            bags.append(Bagged(weights, outside.at(weights) - outside.at(standing)))
        return Bagged(np.mean([x.weights for x in bags], 0), float(np.mean([x.gain for x in bags])))

    def ensemble(self, chosen: list[int]) -> Config:
        """A search's first member keeps its name, and any other has its trial's number too."""
        members = {}
        for column, name in self._names(chosen).items():
            search, trial = self._search(column), self._trial(column)
            members[name] = changed(self.config, search, trial.changes if trial else {}).members[
                search
            ]
        return self.config.model_copy(update={"members": members})

    def likeness(self, chosen: list[int]) -> pd.DataFrame:
        """The correlations of a user's scores, among the items that they are likely to take."""
        names = self._names(chosen)
        products = (
            self._sum(np.ones(GROUPS)).regularised().curvature.sum(0)[np.ix_([*names], [*names])]
        )
        sizes, labels = np.sqrt(products.diagonal()), list(names.values())
        return pd.DataFrame(products / np.outer(sizes, sizes), labels, labels)

    def _greedy(self, quadratic: Quadratic, offered: list[int]) -> list[int]:
        """Up to the config's number of members, with those whose uses the records cannot show."""
        config = self.config
        chosen = [
            column
            for column, (name, member) in enumerate(config.members.items())
            if reads_content(member) or name == config.trending
        ]
        left = quadratic.given([*self._others, *chosen])
        while len(chosen) < len(config.members) and (rest := sorted({*offered} - {*chosen})):
            gains = left.gains().clip(0).sum(0)
            best = max(rest, key=gains.__getitem__)
            if gains[best] < LEAST_GAIN and chosen:
                break
            chosen.append(best)
            left = left.given([best])
        return chosen

    def _with(self, trials: np.ndarray) -> list[int]:
        return [*range(len(self.config.members)), *trials.tolist()]

    def _sum(self, counts: np.ndarray) -> Quadratic:
        shares = counts * GROUPS / max(1, counts.sum())
        return Quadratic(*(np.tensordot(shares, x, 1) for x in self.by_group))

    def _names(self, chosen: list[int]) -> dict[int, str]:
        names, order = dict[int, str](), list(self.config.members)
        for column in sorted(chosen, key=lambda x: (order.index(self._search(x)), x)):
            name, trial = self._search(column), self._trial(column)
            if trial and name in names.values():
                name = f"{name[:LONGEST_NAME]}-t{trial.number}"
                while name in (*order, *names.values()):  # as after an earlier sweep
                    name += "t"
            names[column] = name
        return names

    def _trial(self, column: int) -> Trial | None:
        return self.trials[column - self._n_features] if column >= self._n_features else None

    def _search(self, column: int) -> str:
        trial = self._trial(column)
        return trial.search if trial else list(self.config.members)[column]

    @property
    def _n_features(self) -> int:
        return self.by_group.slopes.shape[-1] - len(self.trials)

    @property
    def _others(self) -> range:
        return range(len(self.config.members), self._n_features)

    @property
    def _trial_columns(self) -> np.ndarray:
        return self._n_features + np.arange(len(self.trials))
