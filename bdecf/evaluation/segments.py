"""Who is asked for a list, and what they are taken to have seen."""

from dataclasses import dataclass, replace

import numpy as np

from bdecf.data.interactions import Interactions
from bdecf.data.splits import Cases, Holdout, basket_around
from bdecf.data.timeline import Context
from bdecf.evaluation.baselines import Popularity
from bdecf.model.members import Members

FIRST_ROWS = 3
RETURNING, NEW, NEW_WITH_HISTORY = SEGMENTS = "returning", "new", "new_with_history"


@dataclass(frozen=True, eq=False)
class EvaluationSet:
    """Users with all their hidden rows, whether or not the model knows the user or the item.

    Items that the model lacks are numbered past its catalogue.
    """

    cases: Cases
    popularity: Popularity


def segments(cases: Cases, fitted: Members) -> dict[str, Cases]:
    """Those that have a user. A new user is asked twice: at once, and after their first rows."""
    later = cases.context.later and fitted.timeline is not None
    returns = cases.holdout.visible.lengths > 0
    new = cases.select(np.flatnonzero(~returns)).as_newcomers()
    found = {
        RETURNING: replace(cases.select(np.flatnonzero(returns)), context=Context(later=later)),
        NEW: new,
        NEW_WITH_HISTORY: _after_first_rows(new, fitted.n_items),
    }
    found = {name: with_targets(own, fitted.config.min_rating) for name, own in found.items()}
    return {name: own for name, own in found.items() if len(own)}


def with_targets(cases: Cases, min_rating: float | None) -> Cases:
    """Only the hidden rows that count as a success, and only the users who have one."""
    targets = cases.holdout.hidden.compact().successes(min_rating).distinct()
    asked = replace(cases, holdout=Holdout(cases.holdout.visible, targets))
    return asked.select(np.flatnonzero(targets.lengths))


def within_catalogue(rows: Interactions, n_items: int) -> Interactions:
    rows = rows.compact()
    return replace(rows.keep(rows.items < n_items), n_items=n_items)


def lie_after(times: np.ndarray | None, rows: Interactions) -> bool:
    """Whether most of these times come after the last of `rows`."""
    if times is None or rows.times is None or not len(rows):
        return False
    return bool(np.median(times) > rows.times[rows.stops[rows.lengths > 0] - 1].max())


def _after_first_rows(new: Cases, n_items: int) -> Cases:
    rows = new.holdout.hidden
    middle = basket_around(rows, np.minimum(rows.starts + FIRST_ROWS, rows.stops) - 1)[1]
    history = within_catalogue(replace(rows, stops=middle), n_items)
    return replace(new, holdout=Holdout(history, replace(rows, starts=middle)))
