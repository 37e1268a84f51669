"""Changing a trained model without training it again. The original stays as it is."""

import logging
from collections.abc import Callable
from dataclasses import replace
from numbers import Real

import numpy as np
import pyarrow as pa
from scipy import sparse

from bdecf.data.dataset import Dataset
from bdecf.data.interactions import Interactions
from bdecf.data.items import ItemInfo, updated_columns
from bdecf.data.merging import as_dataset, merged, renumbered, shaped_like
from bdecf.ensemble.members import FittedMembers
from bdecf.errors import InputError
from bdecf.io.reading.raw import counted
from bdecf.members.kinds import find_kind
from bdecf.members.learner import pruning
from bdecf.members.protocol import Weights
from bdecf.members.settings import MemberSettings
from bdecf.members.tensors import to_state, to_weights
from bdecf.model.model import Model

log = logging.getLogger("bdecf")


def with_ratings(model: Model, ratings: Dataset) -> Model:
    """More inputs, for old users and new. Rows of items outside the catalogue are left out."""
    ratings = shaped_like(ratings, model.rows)
    for note in ratings.notes:
        log.info("%s", note)
    fresh = renumbered(ratings, ratings.users, model.items)
    if left := len(ratings) - len(fresh):
        unknown = ratings.items.ids.filter(model.items.nums(ratings.items.ids) < 0)
        advice = (
            f"the model does not know {counted(len(unknown), 'item')}, such as "
            f"{unknown[0].as_py()!r}. To learn new items, use `bdecf train DATA --from RUN`."
        )
        if not len(fresh):
            raise InputError(f"No row can be taken, since {advice}")
        log.warning(
            "Left out %s of %s, since %s", counted(left, "row"), f"{len(ratings):,}", advice
        )
    # A user is added only if one of their rows is.
    users = model.users.extended(fresh.users.take(np.unique(fresh.user_nums)))
    fresh = renumbered(fresh, users, model.items)
    dataset = merged(as_dataset(model.rows, model.users, model.items), fresh)
    rows = Interactions.from_dataset(dataset, model.config.seed)
    return replace(model, users=dataset.users, rows=rows)


def with_items(model: Model, info: ItemInfo) -> Model:
    """A catalogue with the unknown items appended, which content members judge by their text.

    The columns for filters take the table's values, for known items too.
    """
    for note in info.notes:
        log.info("%s", note)
    new = model.items.nums(info.ids) < 0
    if model.lexicon is None or info.texts is None:
        lacking = "The model was trained without" if model.lexicon is None else "The items have no"
        problem = f"{lacking} text, which is all that can place a new item."
        if new.all() or not info.filter_columns:
            raise InputError(problem)
        if new.any():
            log.warning("Left out %s. %s", counted(int(new.sum()), "new item"), problem)
    elif new.any():
        model = _appended(model, info, model.lexicon.count(info.texts.filter(new).to_pylist()))
    return replace(model, item_columns=updated_columns(model.item_columns, info, model.items))


def _appended(model: Model, info: ItemInfo, counts: sparse.csr_array) -> Model:
    new, added = model.items.nums(info.ids) < 0, counts.shape[0]

    def extend(settings: MemberSettings, weights: Weights) -> Weights:
        append = find_kind(settings.kind).with_items
        return (
            weights if append is None else to_weights(append(settings, to_state(weights), counts))
        )

    def titles(values: pa.Array | None, length: int) -> pa.Array:
        return pa.repeat("", length) if values is None else values.cast(pa.string())

    items = model.items.extended(info.ids)
    old, fresh = titles(model.titles, len(model.items)), titles(info.titles, len(new)).filter(new)
    return replace(
        _refitted(model, extend, np.pad(model.ensemble.fitted.item_counts, (0, added))),
        items=items,
        rows=replace(model.rows, n_items=len(items)),
        baseline=np.pad(model.baseline, (0, added)),
        titles=pa.concat_arrays([old, fresh]) if model.titles or info.titles else None,
    )


def pruned(model: Model, share: float) -> Model:
    if not (isinstance(share, Real) and 0 <= float(share) <= 1):
        raise InputError(f"The share of weights to prune must be from 0 to 1, not {share!r}.")

    def prune(settings: MemberSettings, weights: Weights) -> Weights:
        return pruning.pruned(weights, share) if settings.kind == "bayesian" else weights

    return _refitted(model, prune, model.ensemble.fitted.item_counts)


def _refitted(
    model: Model, change: Callable[[MemberSettings, Weights], Weights], item_counts: np.ndarray
) -> Model:
    old, members = model.ensemble.fitted, model.config.members
    fits = {name: [change(members[name], fit) for fit in old.fits[name]] for name in members}
    fitted = FittedMembers(model.config, fits, item_counts, old.timeline).to(old.device)
    return replace(model, ensemble=replace(model.ensemble, fitted=fitted))
