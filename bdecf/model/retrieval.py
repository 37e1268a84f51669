"""Retrieval on a wide catalogue: each user's best items by each member that can search cheaply."""

from collections.abc import Iterator, Sequence

import numpy as np

from bdecf.data.interactions import Interactions
from bdecf.members.als import AlsScorer
from bdecf.members.forms import Eligible, ItemScores, Output, top
from bdecf.members.tables import WIDE_CATALOGUE, Csr
from bdecf.model.members import Members

LEARNERS = "learner"  # the name of their merged table, which no member may have
LEARNERS_TOP, MEMBERS_TOP = 128, 48
POPULAR_ITEMS = 1024  # if the rules allow no more, all of them are scored
LIFTED_ITEMS = 512


def blocked_items(rows: Interactions) -> Csr:
    """The items that each user cannot take next, in ascending order."""
    blocked = rows.unlistable()
    keys = np.sort(blocked.pair_keys())
    return Csr.of(np.append(0, blocked.lengths.cumsum()), keys & 0xFFFFFFFF, np.ones(len(keys)))


def favourites(members: Members, outputs: Sequence[Output], n_users: int) -> list[np.ndarray]:
    """Each is (B, any) items, best first, which are candidates whatever the members' blend says."""
    found = [output.favourites for output in outputs if output.favourites is not None]
    if members.signals is not None:
        found.append(np.tile(members.signals.hot, (n_users, 1)))
    return found


def searches(
    members: Members, outputs: Sequence[Output], every: bool = False
) -> Iterator[tuple[str, ItemScores, np.ndarray]]:
    """The name, the scores and the known items of each table to search.

    A member's first fold stands for all. Only with `every` are priors such as the trend searched.
    """
    if (merged := members.merged_learners) is not None:
        yield LEARNERS, merged.scores(outputs), merged.knows
    folds = len(outputs) // len(members.names)
    for fit, output in zip(members.fits[::folds], outputs[::folds], strict=True):
        # The learners find nearly all that ALS would, and a search of many items is costly.
        is_spare = merged and members.n_items > WIDE_CATALOGUE and isinstance(fit.scorer, AlsScorer)
        if (output.retrieves and not is_spare) or (
            every and output.dense and output.favourites is not None
        ):
            yield members.names[fit.member], output.scores, fit.knows


def retrieved_items(
    members: Members,
    outputs: Sequence[Output],
    blocked: Csr,
    count: int | None = None,
    allowed: np.ndarray | None = None,
    bonus: np.ndarray | None = None,
) -> np.ndarray:
    """(B, any) items, padded with −1. With a `count`, they hold so many of the `allowed` ones.

    With an (I,) `bonus`, they hold those that it would lift among the most popular.
    """
    mask = np.atleast_2d(members.listable if allowed is None else allowed)
    n_users = len(blocked.bounds) - 1
    found = favourites(members, outputs, n_users)
    for name, scores, known in searches(members, outputs, every=count is not None):
        wanted = max(LEARNERS_TOP, count or 0) if name == LEARNERS else MEMBERS_TOP
        eligible = Eligible(known, mask, blocked.bounds, blocked.columns)
        if (index := members.indexes.get(name)) is not None:
            found.append(index.search(scores, wanted, eligible, narrowed=allowed is not None))
        else:
            found.append(scores.top(wanted, eligible))
    if count is not None:
        sizes = max(count, POPULAR_ITEMS) + np.diff(blocked.bounds)
        found.append(np.full((n_users, min(sizes.max(), members.n_items)), -1, np.int32))
        for user, popular in enumerate(found[-1]):
            own = _first_allowed(members.by_popularity, mask[min(user, len(mask) - 1)], sizes[user])
            popular[: len(own)] = own
    if bonus is not None:
        lifted = np.where(mask & members.listable, members.log_counts + bonus, -np.inf)
        found.append(np.broadcast_to(best := top(lifted, LIFTED_ITEMS), (n_users, best.shape[1])))
    items = np.hstack(found) if found else np.empty((n_users, 0), np.int32)
    return np.where(members.listable[items], items, -1)


def _first_allowed(order: np.ndarray, allowed: np.ndarray, count: int) -> np.ndarray:
    """A lenient rule is met without a pass over the catalogue."""
    read = 4 * count
    while len(found := order[:read][allowed[order[:read]]]) < count and read < len(order):
        read *= 8
    return found[:count]
