"""Rows from outside a model, matched to its users and items by id."""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from bdecf.data.interactions import Interactions
from bdecf.data.splits import Cases, Holdout
from bdecf.data.vocabulary import Vocabulary
from bdecf.evaluation.segments import within_catalogue
from bdecf.io.reading.columns import positions_of
from bdecf.model.model import Model


@dataclass(frozen=True, eq=False)
class NamedCases:
    """Cases, and the ids that their numbers stand for."""

    cases: Cases
    users: Vocabulary
    items: Vocabulary
    context_columns: tuple[str, ...] = ()  # the first of the rows' own

    def without(self, keys: np.ndarray) -> "NamedCases":
        """Less the hidden rows that `keys_of` named."""
        holdout = self.cases.holdout
        hidden = holdout.hidden.compact().without(keys)
        return replace(self, cases=replace(self.cases, holdout=Holdout(holdout.visible, hidden)))

    def keys_of(self, model: Model, held_out: Cases | None = None) -> np.ndarray:
        """Of these users' rows, those that a model has, or that its run's `held_out` hides."""
        nums = model.users.nums(self.users.take(self.cases.user_nums))
        rows = model.rows
        if held_out is not None:
            place = np.full(len(model.users) + 1, -1)  # the last is for unknown users
            place[held_out.user_nums] = np.arange(len(held_out))
            rows, nums = held_out.holdout.hidden, place[nums]
        rows, hidden = rows.select_known(nums).compact(), self.cases.holdout.hidden
        rows = replace(rows, items=self.items.nums(model.items.ids)[rows.items])
        if hidden.times is None and rows.times is not None and rows.events.sequences:
            return np.empty(0, np.int64)  # events without times come after all that have one
        return rows.keep(rows.items >= 0).keys()

    def put_to(self, model: Model, own_rows: bool) -> "NamedCases":
        """In a model's numbering. With `own_rows`, histories are those that the model holds."""
        cases, items = self.cases, model.items.extended(self.items.ids)
        ids, item_nums = self.users.take(cases.user_nums), items.nums(self.items.ids)

        def renumbered(rows: Interactions) -> Interactions:
            rows = rows.compact()
            times = None if model.rows.times is None else rows.times
            rows = replace(rows, contexts=self._contexts_for(model, rows, ids))
            return replace(rows, items=item_nums[rows.items], times=times, n_items=len(items))

        if own_rows:
            visible = model.rows.select_known(model.users.nums(ids)).compact()
        else:
            visible = within_catalogue(renumbered(cases.holdout.visible), len(model.items))
        users, holdout = (
            model.users.extended(ids),
            Holdout(visible, renumbered(cases.holdout.hidden)),
        )
        return NamedCases(Cases(users.nums(ids), holdout, cases.context), users, items)

    def _contexts_for(self, model: Model, rows: Interactions, ids: pa.Array) -> np.ndarray | None:
        """Its own columns, and its own features of the users."""
        if model.rows.contexts is None:
            return None
        found = np.zeros((len(rows), model.rows.contexts.shape[1]), np.uint32)
        for column, name in zip(found.T, model.options.context_columns, strict=False):
            if rows.contexts is not None and (places := positions_of(name, self.context_columns)):
                column[:] = rows.contexts[:, places[0]]
        if (features := model.user_features) is not None:
            found[:, -len(features.bands) :] = features.of(ids).repeat(rows.lengths, 0)
        return found
