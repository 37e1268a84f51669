"""The sparse rating matrix: each user's row, oldest rating first."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np

from bdecf.data.dataset import Dataset
from bdecf.data.events import RATINGS_ONLY, Events
from bdecf.data.keys import occurrences, pair_keys, row_keys
from bdecf.data.seeds import derive_seed, hash_ids, mix
from bdecf.data.tally import COLUMNS, TOKENS, VALUES

if TYPE_CHECKING:
    from scipy import sparse

# Whole-matrix passes work on this many ratings at a time, which bounds their scratch memory.
BLOCK_RATINGS = 1 << 21
SORTED_AT_ONCE = 1 << 14  # few enough to stay in the cache


@dataclass(frozen=True, eq=False)
class Interactions:
    """User u's row is `items[starts[u]:stops[u]]`, and likewise for its other values.

    With stops kept apart from starts, choosing users or hiding the end of their rows makes a
    view, so every fold shares one copy of the big arrays. Entries outside the rows are not
    part of the matrix: reach entries through `entries`.
    """

    starts: np.ndarray
    stops: np.ndarray
    items: np.ndarray
    ratings: np.ndarray | None
    times: np.ndarray | None
    n_items: int
    kinds: np.ndarray | None = None  # places in `events.kinds`
    weights: np.ndarray | None = None
    events: Events = RATINGS_ONLY
    contexts: np.ndarray | None = None  # with `orders`, as in `Dataset`
    orders: np.ndarray | None = None

    @classmethod
    def from_dataset(cls, dataset: Dataset, seed: int) -> "Interactions":
        """Order each row by time, and equal times by a seeded hash of the pair's ids."""
        bounds = np.searchsorted(
            dataset.user_nums, np.arange(len(dataset.users) + 1, dtype=np.int32)
        )
        arrays = {name: getattr(dataset, name) for name in COLUMNS}
        arrays |= {"starts": bounds[:-1], "stops": bounds[1:], "items": dataset.item_nums}
        by_item = cls.from_arrays(arrays, len(dataset.items), dataset.events)
        user_keys = hash_ids(dataset.users, derive_seed(seed, "users"))
        # A short history must not wait for a large catalogue's ids.
        present = np.unique(dataset.item_nums) if len(dataset) < len(dataset.items) else slice(None)
        item_keys = np.empty(len(dataset.items), np.uint64)
        item_keys[present] = hash_ids(dataset.items, derive_seed(seed, "items"), present)
        order = np.empty(len(by_item), np.int64)
        for block in by_item.blocks(SORTED_AT_ONCE):
            users, places = by_item.select(block).entries()
            lots = mix(user_keys[block][users] ^ item_keys[by_item.items[places]])
            if dataset.events.sequences:  # or a pair's rows would lie side by side
                lots = mix(lots + occurrences(lots))
            order[places] = places[by_item.chronological(users, places, lots)]
        return by_item.gather(order, by_item.lengths)

    @classmethod
    def from_arrays(
        cls, arrays: dict[str, np.ndarray], n_items: int, events: Events = RATINGS_ONLY
    ) -> "Interactions":
        required = (arrays["starts"], arrays["stops"], arrays["items"])
        ratings, times, kinds, weights = map(arrays.get, VALUES)
        tokens = map(arrays.get, TOKENS)
        return cls(*required, ratings, times, n_items, kinds, weights, events, *tokens)

    @classmethod
    def stacked(cls, parts: list["Interactions"]) -> "Interactions":
        """Each part's users after those of the one before."""
        arrays = [(part if part.is_compact else part.compact()).to_arrays() for part in parts]
        columns = {x: np.concatenate([own[x] for own in arrays]) for x in arrays[0]}
        lengths = columns["stops"] - columns["starts"]
        bounds = {"starts": lengths.cumsum() - lengths, "stops": lengths.cumsum()}
        return cls.from_arrays(columns | bounds, parts[0].n_items, parts[0].events)

    def to_arrays(self) -> dict[str, np.ndarray]:
        arrays = {name: getattr(self, name) for name in ("starts", "stops", "items", *COLUMNS)}
        return {name: array for name, array in arrays.items() if array is not None}

    def __len__(self) -> int:
        return int(self.lengths.sum())

    @property
    def n_users(self) -> int:
        return len(self.starts)

    @cached_property
    def lengths(self) -> np.ndarray:
        return self.stops - self.starts

    @cached_property
    def item_counts(self) -> np.ndarray:
        counts = np.zeros(self.n_items, np.int64)
        for part in map(self.part, self.blocks()):
            items = part.items if part.is_compact else part.items[part.entries()[1]]
            counts += np.bincount(items, minlength=self.n_items)
        return counts

    def select(self, users: np.ndarray | slice) -> "Interactions":
        """These users' rows, numbered from 0 in the order given."""
        return self.between(self.starts[users], self.stops[users])

    def between(self, starts: np.ndarray, stops: np.ndarray) -> "Interactions":
        """Other rows of the same flat arrays. `replace` is slow beside one user's list."""
        parts = starts, stops, self.items, self.ratings, self.times
        others = self.kinds, self.weights, self.events, self.contexts, self.orders
        return Interactions(*parts, self.n_items, *others)

    def select_known(self, users: np.ndarray) -> "Interactions":
        """As `select`, where an unknown user, −1, has an empty row."""
        if (known := users >= 0).all():
            return self.select(users)
        bounds = np.zeros((2, len(users)), np.int64)
        bounds[:, known] = self.starts[users[known]], self.stops[users[known]]
        return self.between(*bounds)

    def blocks(self, ratings: int = BLOCK_RATINGS) -> Iterator[slice]:
        """Runs of users that hold about this many ratings each."""
        block_of_user = (np.cumsum(self.lengths) - self.lengths) // ratings
        edges = [0, *(np.flatnonzero(np.diff(block_of_user)) + 1), self.n_users]
        return (slice(first, last) for first, last in pairwise(edges))

    def part(self, users: slice) -> "Interactions":
        """A run of users, as views of no more of the flat arrays than they span."""
        starts, stops = self.starts[users], self.stops[users]
        first = starts.min(initial=len(self.items))
        own = self.gather(slice(first, stops.max(initial=0)), self.lengths[users])
        return own.between(starts - first, stops - first)

    @cached_property
    def is_compact(self) -> bool:
        """Whether the flat arrays hold just the rows, in their order."""
        return len(self) == len(self.items) and np.array_equal(self.stops, self.lengths.cumsum())

    def entries(self) -> tuple[np.ndarray, np.ndarray]:
        """For every rating in row order: its user, and its place in the flat arrays."""
        users = np.arange(self.n_users).repeat(self.lengths)
        shift = self.stops - self.lengths.cumsum()
        return users, np.arange(len(users)) + shift[users]

    def lags(self) -> np.ndarray:
        """For every rating in row order, how many came after it. Equal times share their mean.

        In a log of events, whole baskets are counted. A user's rows at one time are a basket.
        """
        users, places = self.entries()
        changes = users[1:] != users[:-1]
        if self.times is not None:
            times = self.times[places]
            changes |= times[1:] != times[:-1]
        baskets = np.zeros(len(users), np.int64)
        changes.cumsum(out=baskets[1:])
        if self.events.sequences:
            return baskets[self.lengths.cumsum()[users] - 1] - baskets
        later = self.stops[users] - 1 - places
        return (np.bincount(baskets, later) / np.bincount(baskets))[baskets]

    def rating_deviations(self) -> np.ndarray:
        """The standard deviation of each user's ratings; 0 where there are none."""
        if self.ratings is None:
            return np.zeros(self.n_users)
        users, places = self.entries()
        ratings = self.ratings[places].astype(float)
        users, ratings = users[~np.isnan(ratings)], ratings[~np.isnan(ratings)]
        counts = np.bincount(users, minlength=self.n_users).clip(1)
        means = np.bincount(users, ratings, self.n_users) / counts
        return np.sqrt(np.bincount(users, (ratings - means[users]) ** 2, self.n_users) / counts)

    def chronological(self, users: np.ndarray, places: np.ndarray, ties: np.ndarray) -> np.ndarray:
        """The order that sorts entries by user, then time, then `ties`."""
        times = () if self.times is None else (self.times[places],)
        return np.lexsort((ties, *times, users))

    def gather(self, places: np.ndarray | slice, lengths: np.ndarray) -> "Interactions":
        """A copy that holds only `places` (indices or a mask), cut into rows of `lengths`."""
        values = self.ratings, self.times, self.kinds, self.weights, self.contexts, self.orders
        ratings, times, kinds, weights, *tokens = (None if x is None else x[places] for x in values)
        parts = (stops := lengths.cumsum()) - lengths, stops, self.items[places], ratings, times
        return Interactions(*parts, self.n_items, kinds, weights, self.events, *tokens)

    def keep(self, wanted: np.ndarray | None = None) -> "Interactions":
        """A copy with no entry outside its rows, and none where the flat mask is false."""
        lengths = np.zeros(self.n_users, np.int64)
        if wanted is not None and self.is_compact:
            for block in self.blocks():
                filled = block.start + np.flatnonzero(self.lengths[block])
                if len(filled):
                    first, last = self.starts[filled[0]], self.stops[filled[-1]]
                    firsts = self.starts[filled] - first
                    lengths[filled] = np.add.reduceat(wanted[first:last], firsts, dtype=np.int64)
            return self.gather(wanted, lengths)
        kept = np.zeros(len(self.items), bool)
        for block in self.blocks():
            users, places = self.select(block).entries()
            chosen = slice(None) if wanted is None else wanted[places]
            kept[places[chosen]] = True
            lengths[block] = np.bincount(users[chosen], minlength=block.stop - block.start)
        return self.gather(kept, lengths)

    def pair_keys(self) -> np.ndarray:
        """A number for each (user, item) pair, in row order."""
        users, places = self.entries()
        return pair_keys(users, self.items[places])

    def keys(self, user_nums: np.ndarray | None = None) -> np.ndarray:
        """`row_keys`, in row order. `user_nums` renumbers the users."""
        users, places = self.entries()
        values = {name: x[places] for name in VALUES if (x := getattr(self, name)) is not None}
        users = users if user_nums is None else user_nums[users]
        return row_keys(users, self.items[places], values, self.events)

    def among(self, keys: np.ndarray) -> np.ndarray:
        """A mask over the flat arrays, of the rows that have these keys."""
        found, keys = np.zeros(len(self.items), bool), np.append(np.sort(keys), -1)
        for block in self.blocks():
            part = self.select(block)
            own = part.keys(np.arange(block.start, block.stop))
            found[part.entries()[1]] = keys[keys[:-1].searchsorted(own)] == own
        return found

    def without(self, keys: np.ndarray) -> "Interactions":
        """A copy that lacks the rows with these keys."""
        return self.keep(~self.among(keys))

    def distinct(self) -> "Interactions":
        """With only the first of each pair's rows."""
        if not self.events.sequences:
            return self
        users, places = self.entries()
        firsts = np.sort(np.unique(self.pair_keys(), return_index=True)[1])
        return self.gather(places[firsts], np.bincount(users[firsts], minlength=self.n_users))

    def compact(self) -> "Interactions":
        """A copy of just these rows, at a cost that does not depend on the rows left out."""
        return self.gather(self.entries()[1], self.lengths)

    def emptied(self) -> "Interactions":
        """With the same columns, and no user."""
        return self.select(slice(0)).compact()

    def passes(self, min_rating: float | None) -> np.ndarray | None:
        """A mask over the flat arrays, of the rows whose rating is high enough. None for all."""
        if min_rating is None or self.ratings is None:
            return None
        return (
            ~(self.ratings < min_rating)
            if self.events.unrated_likes
            else self.ratings >= min_rating
        )

    def is_success(self, min_rating: float | None) -> np.ndarray | None:
        """As `passes`, of the rows that lists should foretell."""
        liked = self.passes(min_rating)
        if self.kinds is None or (is_target := self.events.is_target).all():
            return liked
        return is_target[self.kinds] if liked is None else is_target[self.kinds] & liked

    def successes(self, min_rating: float | None) -> "Interactions":
        wanted = self.is_success(min_rating)
        return self if wanted is None else self.keep(wanted)

    def is_against(self) -> np.ndarray | None:
        """A mask of the rows whose kind counts against their item. None if no kind does."""
        if self.kinds is None or not (against := self.events.is_against).any():
            return None
        return against[self.kinds]

    def is_liked(self, min_rating: float | None) -> np.ndarray | None:
        """As `is_success`, but an event that is no target, such as a view, needs no rating."""
        liked, against = self.passes(min_rating), self.is_against()
        if liked is not None and self.ratings is not None and self.kinds is not None:
            liked |= np.isnan(self.ratings) & ~self.events.is_target[self.kinds]
        if against is None:
            return liked
        return ~against if liked is None else liked & ~against

    def liked(self, min_rating: float | None) -> "Interactions":
        wanted = self.is_liked(min_rating)
        return self if wanted is None else self.keep(wanted)

    def owned(self) -> "Interactions":
        """The rows by which a user has an item or has sent it back, and has not only viewed it."""
        if self.kinds is None or not self.events.targets:
            return self
        rows = self.compact()
        return rows.keep((self.events.is_target | self.events.is_against)[rows.kinds])

    def unlistable(self) -> "Interactions":
        """The rows whose items their user cannot take next."""
        return replace(self, stops=self.starts) if self.events.repeats else self.owned()

    def taken(self) -> np.ndarray:
        """(users, items) bool: `owned`."""
        rows, taken = self.owned().compact(), np.zeros((self.n_users, self.n_items), bool)
        taken[rows.entries()[0], rows.items] = True
        return taken

    def to_csr(self, values: np.ndarray | None = None) -> "sparse.csr_array":
        """Users × items, holding `values` (aligned with the flat arrays) or ones."""
        from scipy import sparse

        bounds = np.concatenate([[0], np.cumsum(self.lengths)])
        columns = np.empty(bounds[-1], np.int32)
        data = np.ones(bounds[-1], np.float32)
        for block in self.blocks():
            _, places = self.select(block).entries()
            span = slice(bounds[block.start], bounds[block.stop])
            columns[span] = self.items[places]
            if values is not None:
                data[span] = values[places]
        # SciPy widens the column numbers to match 64-bit bounds, which would double them.
        bounds = bounds.astype(np.int32 if bounds[-1] < 2**31 else np.int64)
        return sparse.csr_array((data, columns, bounds), shape=(self.n_users, self.n_items))

    def strengths(self) -> np.ndarray | None:
        """Aligned with the flat arrays: how much each row counts. None if all count alike.

        That is its kind's weight times its own. Its own is taken relative to the user's mean, and
        damped, so that seconds, pieces and prices all serve.
        """
        strengths = None if self.kinds is None else self.events.strengths[self.kinds]
        if self.weights is None:
            return strengths
        (users, places), own = self.entries(), np.ones(len(self.items), np.float32)
        weights = np.minimum(self.weights[places], self.events.max_weight or np.inf)
        means = np.bincount(users, weights, self.n_users) / self.lengths.clip(1)
        own[places] = np.log2(1 + weights / np.where(means > 0, means, 1)[users])
        return own if strengths is None else own * strengths

    def weighted(self) -> "sparse.csr_array":
        """Users × items of `strengths`. A pair's interactions add up, with diminishing returns."""
        matrix = self.to_csr(self.strengths())
        if self.events.sequences:
            matrix.sum_duplicates()
            matrix.data = np.log2(1 + matrix.data)
        return matrix
