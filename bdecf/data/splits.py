"""Ways to hide ratings: the test split, and the folds that the meta-MLP learns from."""

from dataclasses import dataclass, replace

import numpy as np

from bdecf.data.interactions import Interactions
from bdecf.data.timeline import NEXT, Context


@dataclass(frozen=True, eq=False)
class Holdout:
    """Two matrices over the same users and items: what may be read, and what is asked for."""

    visible: Interactions
    hidden: Interactions

    def select(self, users: np.ndarray | slice) -> "Holdout":
        return Holdout(self.visible.select(users), self.hidden.select(users))

    def detached(self) -> "Holdout":
        """The same split in separate arrays, so that `visible` travels without the answers."""
        return Holdout(self.visible.keep(), self.hidden.keep())


@dataclass(frozen=True, eq=False)
class Cases:
    """The users of whom something is asked, and their rows of a holdout in the same order."""

    user_nums: np.ndarray
    holdout: Holdout
    context: Context = NEXT

    @classmethod
    def of(cls, holdout: Holdout) -> "Cases":
        users = np.flatnonzero(holdout.hidden.lengths)
        return cls(users, holdout.select(users))

    def __len__(self) -> int:
        return len(self.user_nums)

    def select(self, users: np.ndarray | slice) -> "Cases":
        return Cases(self.user_nums[users], self.holdout.select(users), self.context.select(users))

    def sample(self, most: int, rng: np.random.Generator) -> "Cases":
        """Users in a random order, until they have `most` hidden ratings between them."""
        order = rng.permutation(len(self))
        lengths = self.holdout.hidden.lengths[order]
        return self.select(order[np.cumsum(lengths) - lengths < most])

    def compact(self) -> "Cases":
        visible, hidden = self.holdout.visible.compact(), self.holdout.hidden.compact()
        return Cases(self.user_nums, Holdout(visible, hidden), self.context)

    def first_times(self) -> np.ndarray:
        """When each user met the first of their hidden items."""
        hidden = self.holdout.hidden
        assert hidden.times is not None
        return hidden.times[hidden.starts].astype(float)

    def as_newcomers(self, times: np.ndarray | None = None) -> "Cases":
        """Whose requests bring the context of the first hidden row, as a visitor's would."""
        hidden, values = self.holdout.hidden, None
        if hidden.contexts is not None:
            values = np.zeros((len(self), hidden.contexts.shape[1]), np.uint32)
            values[hidden.lengths > 0] = hidden.contexts[hidden.starts[hidden.lengths > 0]]
        return replace(self, context=Context(times, newcomers=True, values=values))


def last_target(rows: Interactions, min_rating: float | None) -> np.ndarray:
    """The place of each user's latest rating that counts as a success; before the row if none."""
    if (is_success := rows.is_success(min_rating)) is None:
        return rows.stops - 1
    latest = rows.starts - 1
    for block in rows.blocks():
        users, places = rows.select(block).entries()
        liked = is_success[places]
        np.maximum.at(latest[block], users[liked], places[liked])
    return latest


def basket_around(rows: Interactions, places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Where the basket starts and stops that holds each user's place. Only events have baskets."""
    if not rows.events.sequences or rows.times is None:
        return places, places + 1
    starts, stops = places.copy(), places + 1
    for block in rows.blocks():
        users, own = rows.select(block).entries()
        centre = places[block][users]
        same = (centre >= rows.starts[block][users]) & (centre < rows.stops[block][users])
        same[same] = rows.times[own[same]] == rows.times[centre[same]]
        np.minimum.at(starts[block], users[same], own[same])
        np.maximum.at(stops[block], users[same], own[same] + 1)
    return starts, stops


def users_with_history(rows: Interactions, at_least: int, min_rating: float | None) -> np.ndarray:
    """Users who keep `at_least` ratings once their latest success is hidden."""
    starts, _ = basket_around(rows, last_target(rows, min_rating))
    return np.flatnonzero(starts - rows.starts >= at_least)


def hide_latest(rows: Interactions, users: np.ndarray, min_rating: float | None = None) -> Holdout:
    """Ask for each of these users' latest success, with its basket. What follows is in neither."""
    stops, hidden_stops = rows.stops.copy(), rows.stops.copy()
    basket = basket_around(rows, last_target(rows, min_rating))
    stops[users], hidden_stops[users] = (end[users] for end in basket)
    return Holdout(replace(rows, stops=stops), replace(rows, starts=stops, stops=hidden_stops))


def hide_where(rows: Interactions, hide: np.ndarray) -> Holdout:
    """Ask for the ratings where a mask over the flat arrays is true."""
    return Holdout(rows.keep(~hide), rows.keep(hide))


def hide_after(rows: Interactions, lengths: np.ndarray) -> Holdout:
    """Show each user's first rows, this many at most, and ask for the next row or basket."""
    starts, stops = basket_around(rows, np.minimum(rows.starts + lengths, rows.stops))
    hidden = replace(rows, starts=starts, stops=np.minimum(stops, rows.stops))
    return Holdout(replace(rows, stops=starts), hidden)


def answerable(holdout: Holdout, rankable: np.ndarray, least_history: int = 1) -> Holdout:
    """Drop hidden ratings whose user has no history, or whose item is not `rankable`.

    An item whose only rating is hidden would teach, or reward, "no ratings means the answer".
    """
    hidden = holdout.hidden
    users, places = hidden.entries()
    fair = rankable[hidden.items[places]] & (holdout.visible.lengths[users] >= least_history)
    lengths = np.bincount(users[fair], minlength=hidden.n_users)
    return Holdout(holdout.visible, hidden.gather(places[fair], lengths))
