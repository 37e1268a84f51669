"""Changing a trained model without training it again. The original stays as it is."""

import logging
from collections.abc import Callable
from dataclasses import replace
from numbers import Real

import numpy as np
import pyarrow as pa

from bdecf.data.dataset import Dataset
from bdecf.data.features import has_content
from bdecf.data.interactions import Interactions
from bdecf.data.items import ItemInfo, read_items, updated_columns
from bdecf.data.merging import as_dataset, merged, renumbered, shaped_like
from bdecf.data.reading import read_dataset
from bdecf.data.user_features import with_features
from bdecf.data.vocabulary import Vocabulary
from bdecf.errors import InputError
from bdecf.io.reading import ReadOptions, Source
from bdecf.io.reading.options import for_item_files
from bdecf.io.reading.raw import counted, shown
from bdecf.members.kinds import find_kind, needs_features
from bdecf.members.learner import pruning
from bdecf.members.settings import MemberSettings
from bdecf.members.tables import Weights
from bdecf.model.model import Model
from bdecf.model.retrieval import LEARNERS

log = logging.getLogger("bdecf")


def read_fresh(model: Model, source: Source, options: ReadOptions) -> Dataset:
    """Further rows for a model, read as its own were."""
    fresh = read_dataset(source, options.after(model.options), model.config.log)
    if fresh.times is None and model.ensemble.members.timeline and not options.declines("time"):
        raise InputError(
            "The model was trained with dates, and the fresh rows have none. Name their column "
            "with --time-column. If there is none, pass --time-column none."
        )
    return with_features(fresh, model.user_features)


def with_ratings(model: Model, ratings: Dataset) -> Model:
    """More inputs, for old users and new. Rows of items outside the catalogue are left out."""
    model = model.holding(ratings.users.ids)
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
    return replace(model, users=dataset.users, rows=rows, live_mark=None)


def with_items(model: Model, source: Source, options: ReadOptions) -> Model:
    """A catalogue with the unknown items appended, which are judged by their text or features.

    The columns for filters take the table's values, for known items too.
    """
    encoder, options = model.feature_encoder, options.after(for_item_files(model.options))
    info = read_items(source, options, encoder.names if encoder else (), may_lack_features=True)
    for note in info.notes:
        log.info("%s", note)
    new = model.items.nums(info.ids) < 0
    if problem := _cannot_place(model, info):
        if new.all() or not info.filter_columns:
            raise InputError(problem)
        if new.any():
            log.warning("Left out %s. %s", counted(int(new.sum()), "new item"), problem)
    elif new.any():
        model = _appended(model, info, new)
    return replace(model, item_columns=updated_columns(model.item_columns, info, model.items))


def placing(model: Model, source: Source, options: ReadOptions, ids: pa.Array) -> Model:
    """With those of these new items that the table describes, if any member can place them."""
    encoder = model.feature_encoder
    features = encoder.names if encoder else ()
    info = read_items(source, for_item_files(options), features, may_lack_features=True)
    wanted = Vocabulary(ids.unique()).nums(info.ids) >= 0
    if not wanted.any() or _cannot_place(model, info):
        return model
    model = _appended(model, info, wanted)
    return replace(model, item_columns=updated_columns(model.item_columns, None, model.items))


def _cannot_place(model: Model, info: ItemInfo) -> str | None:
    """Why no member could score this table's new items."""
    encoder = model.feature_encoder
    if not any(map(needs_features, model.config.members.values())):
        encoder = None
    if (model.lexicon and info.texts is not None) or (encoder and info.features):
        return None
    if model.lexicon is None and encoder is None:
        return (
            "The model was trained without text or a member that scores by features, which are "
            "all that can place a new item."
        )
    wanted = ["text"] if model.lexicon else []
    wanted += [shown(column.name) for column in encoder.columns] if encoder else []
    return f"The items have no {' or '.join(wanted)}, which is all that can place a new item."


def _appended(model: Model, info: ItemInfo, new: np.ndarray) -> Model:
    ids, counts, features = info.ids.filter(new), None, None
    added = len(ids)
    if model.lexicon is not None:
        texts = pa.repeat("", added) if info.texts is None else info.texts.filter(new)
        counts = model.lexicon.count(texts.to_pylist())
    if model.feature_encoder is not None:
        columns = info.features_of(ids)
        features = model.feature_encoder.encode(columns, added)
        for note in model.feature_encoder.notes(columns):
            log.info("%s", note)
    if lost := int(np.count_nonzero(~has_content(counts, features))):
        log.warning("No known word or feature describes %s.", counted(lost, "new item"))

    def extend(settings: MemberSettings, weights: Weights) -> Weights:
        kind = find_kind(settings.kind)
        for append, matrix in ((kind.with_items, counts), (kind.with_features, features)):
            if append is not None and kind.arrays:
                weights = append(settings, weights, matrix)
            elif append is not None:
                from bdecf.members.plugins import as_arrays, as_tensors

                weights = as_arrays(append(settings, as_tensors(weights), matrix))
        return weights

    def titles(values: pa.Array | None, length: int) -> pa.Array:
        return pa.repeat("", length) if values is None else values.cast(pa.string())

    items = model.items.extended(ids)
    old, fresh = titles(model.titles, len(model.items)), titles(info.titles, len(new)).filter(new)
    return replace(
        _refitted(model, extend, np.pad(model.ensemble.members.item_counts, (0, added))),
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

    changed = _refitted(model, prune, model.ensemble.members.item_counts)
    changed.ensemble.members.indexes.pop(LEARNERS, None)  # their vectors have moved
    return changed


def _refitted(
    model: Model, change: Callable[[MemberSettings, Weights], Weights], item_counts: np.ndarray
) -> Model:
    old, settings = model.ensemble.members, model.config.members
    weights = {
        name: [change(settings[name], fit) for fit in old.weights[name]] for name in settings
    }
    # An index of a table that gains items would never find them.
    grown = {old.names[m] for m in old.content_members if len(item_counts) > old.n_items}
    indexes = {name: index for name, index in old.indexes.items() if name not in grown}
    members = replace(old, weights=weights, item_counts=item_counts, indexes=indexes)
    return replace(model, ensemble=replace(model.ensemble, members=members))
