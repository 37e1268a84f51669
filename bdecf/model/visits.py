"""From the chance that an item comes first in a visit, to the chance that it is taken in it at all.

Shapes: B users, C items for each.
"""

from dataclasses import dataclass

import numpy as np

from bdecf.data.interactions import Interactions
from bdecf.data.moments import Situation
from bdecf.data.timeline import visit_starts

TERMS, TYPICAL_CHANCE, TINY = 6, 0.02, 1e-12


@dataclass(frozen=True, eq=False)
class Visits:
    """visit_probability = 1 − (1 − probability) · exp(−rate).

    `rate` is how often the rest of the visit is expected to bring the item. Its logarithm is linear
    in `terms`. Each `Situation` has a row in each array.
    """

    coefficients: np.ndarray
    # Rows added to those that followed the first of each of a user's visits. With none, a user who
    # has never taken two items at once is not expected to.
    pseudo_rows: np.ndarray
    # Visits differ in size, so hits come together. This is the variance of a factor on all rates.
    dispersion: np.ndarray

    @classmethod
    def unfitted(cls) -> "Visits":
        """The user's usual number of further rows, each as likely to be the item as the first."""
        coefficients = np.zeros((len(Situation), TERMS), np.float32)
        coefficients[:, :3] = np.log(TYPICAL_CHANCE), 1, 1
        return cls(coefficients, np.zeros(len(Situation), "f4"), np.ones(len(Situation), "f4"))

    def rates(self, chances: np.ndarray, habits: np.ndarray, situations: np.ndarray) -> np.ndarray:
        """(B, C), from each item's probability."""
        pseudo_rows = self.pseudo_rows[situations]
        described = terms(chances, habits, pseudo_rows)
        logs = np.vecdot(described, self.coefficients[situations, None])
        return np.exp(logs.clip(max=5)) * (chances > 0) * (habits[:, 0] + pseudo_rows > 0)[:, None]

    def of_lists(
        self, chances: np.ndarray, rows: Interactions, situations: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each item's `visit_probability`, and each list's (B,) chance of any hit in the visit.

        `chances` are 0 where a list has run out.
        """
        rates = self.rates(chances, visit_habits(rows, situations), situations)
        missed = no_later_hit(rates.sum(1), self.dispersion[situations])
        by_item, firsts = chances - (1 - chances) * np.expm1(-rates), chances.sum(1)
        return by_item, np.maximum(firsts + (1 - firsts) * (1 - missed), by_item.max(1, initial=0))


def no_later_hit(rates: np.ndarray, dispersion: np.ndarray | float) -> np.ndarray:
    """The chance of 0 under a negative binomial with these means."""
    return (1 + dispersion * rates) ** (-1 / dispersion)


def terms(chances: np.ndarray, habits: np.ndarray, pseudo_rows: np.ndarray | float) -> np.ndarray:
    """(B, C, TERMS)."""
    further, visits, typical, last = habits.T
    found = np.empty((*chances.shape, TERMS), np.float32)
    found[..., 0], found[..., 1] = 1, np.log(chances / TYPICAL_CHANCE + TINY)
    found[..., 2] = np.log((further + pseudo_rows) / visits + TINY)[:, None]
    found[..., 3], found[..., 4], found[..., 5] = (
        x[:, None] for x in (np.log(visits), typical, last)
    )
    return found


def visit_habits(rows: Interactions, situations: np.ndarray) -> np.ndarray:
    """(B, 4): a user's rows that were not the first of a visit, their visits, the mean log size of
    those with the latest counting most, and the log size of the last.

    Except under `later`, only a basket counts as a visit, and only a log of events has baskets.
    """
    is_later, habits = situations == int(Situation.LATER), np.zeros((rows.n_users, 4), np.float32)
    habits[:, 1] = 1
    if rows.times is None or not (rows.events.sequences or is_later.any()):
        return habits
    rows = rows.compact().successes(None)
    users = rows.entries()[0]
    starts = np.flatnonzero(visit_starts(rows, by_basket=~is_later[users]))
    owners, sizes = users[starts], np.log(np.diff(starts, append=len(users)))
    visits = np.bincount(owners, minlength=rows.n_users)
    since = visits.cumsum()[owners] - 1 - np.arange(len(starts))
    weights = 1 / (1 + since)
    habits[:, 0], habits[:, 1] = rows.lengths - visits, visits.clip(1)
    totals = np.bincount(owners, weights, rows.n_users).clip(1)
    habits[:, 2] = np.bincount(owners, weights * sizes, rows.n_users) / totals
    habits[owners[since == 0], 3] = sizes[since == 0]
    habits[~(is_later | rows.events.sequences)] = 0, 1, 0, 0
    return habits
