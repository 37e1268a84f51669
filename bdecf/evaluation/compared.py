"""Every model's lists for some users, beside what those users then took."""

from dataclasses import dataclass, fields, replace
from typing import NamedTuple

import numpy as np

from bdecf.data.interactions import Interactions
from bdecf.data.splits import Cases
from bdecf.data.timeline import in_first_visit
from bdecf.evaluation.baselines import (
    FAVOURITES,
    POPULARITY,
    Popularity,
    favourite_lists,
    ranked_lists,
)
from bdecf.evaluation.served import Lists
from bdecf.members.learner.tower import part_of

NO_CUT = np.iinfo(np.int64).min


class Served(NamedTuple):
    """A segment's users with their targets, and their lists in the same order."""

    cases: Cases
    lists: Lists


@dataclass(frozen=True, eq=False)
class Compared:
    """N lists of length L, and their T targets in order. A user may have one in each period."""

    users: np.ndarray  # (N,)
    cuts: np.ndarray  # (N,): the time at which a replay's period began, or NO_CUT
    histories: np.ndarray  # (N,) rows
    counts: np.ndarray  # (N,) targets
    probability: np.ndarray  # (N, L), of the ensemble's items
    visit_probability: np.ndarray
    targets: np.ndarray  # (T,) items
    listable: np.ndarray  # (T,) bool
    in_visit: np.ndarray  # (T,) bool: taken in the user's first visit
    item_groups: np.ndarray  # (T,): 0 to 2 for the head, the middle and the tail; 3 for no rows
    is_new: np.ndarray  # (T,) bool: the user had not taken it before. Empty without repeats.
    lists: dict[str, np.ndarray]  # (N, L) for each model and baseline; −1 where one has run out

    @classmethod
    def of(
        cls, served: Served, popularity: Popularity, listable: np.ndarray, cut: int = NO_CUT
    ) -> "Compared":
        cases, lists = served
        seen, targets = cases.holdout.visible, cases.holdout.hidden.compact()
        length, is_new = lists.probability.shape[1], np.empty(0, bool)
        items = lists.items | {
            name: ranked_lists(scores, listable, seen, length)
            for name, scores in popularity.scores.items()
        }
        if seen.events.sequences:
            items[FAVOURITES] = favourite_lists(
                popularity.scores[POPULARITY], listable, seen, length
            )
        if seen.events.repeats:
            is_new = ~np.isin(targets.pair_keys(), seen.compact().successes(None).pair_keys())
        return cls(
            users=cases.user_nums,
            cuts=np.full(len(cases), cut),
            histories=seen.lengths,
            counts=targets.lengths,
            probability=lists.probability,
            visit_probability=lists.visit_probability,
            targets=targets.items,
            listable=_look_up(listable, targets.items, False),
            in_visit=in_first_visit(targets),
            item_groups=_item_groups(popularity, targets.items),
            is_new=is_new,
            lists=items,
        )

    @classmethod
    def join(cls, parts: list["Compared"]) -> "Compared":
        """With the models that all of them have."""
        names = [x for x in parts[0].lists if all(x in part.lists for part in parts)]
        arrays = [replace(x, lists={n: x.lists[n] for n in names}).to_arrays() for x in parts]
        return cls.from_arrays({x: np.concatenate([own[x] for own in arrays]) for x in arrays[0]})

    @classmethod
    def from_arrays(cls, arrays: dict[str, np.ndarray]) -> "Compared":
        lists = sorted(part_of(arrays, "lists").items())
        own = [arrays[field.name] for field in fields(cls)[:-1]]
        return cls(*own, {name.partition(".")[2]: x for name, x in lists})  # type: ignore[arg-type, call-arg]

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Lists are numbered, since a file does not keep their order."""
        lists = {f"lists.{n:04}.{name}": x for n, (name, x) in enumerate(self.lists.items())}
        return {field.name: getattr(self, field.name) for field in fields(self)[:-1]} | lists

    @property
    def target_rows(self) -> Interactions:
        stops = self.counts.cumsum()
        return Interactions(stops - self.counts, stops, self.targets, None, None, 0)


def _item_groups(popularity: Popularity, items: np.ndarray) -> np.ndarray:
    """Head, middle and tail each hold a third of the rows. Equal counts stay together."""
    counts, sizes = np.unique(popularity.counts, return_counts=True)
    above = 1 - (counts * sizes).cumsum() / max(1, popularity.counts.sum())
    groups = np.where(counts > 0, (3 * above).astype(int), 3)
    return _look_up(groups[counts.searchsorted(popularity.counts)], items, 3)


def _look_up(by_item: np.ndarray, items: np.ndarray, past_catalogue: int) -> np.ndarray:
    return np.append(by_item, past_catalogue)[items.clip(max=len(by_item))]
