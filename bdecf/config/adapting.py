"""Settings that follow the data's size and density. One that anyone has set is left alone."""

from dataclasses import replace

import numpy as np

from bdecf.config.run import Config
from bdecf.data.population import Population
from bdecf.errors import InputError
from bdecf.members.kinds import find_kind
from bdecf.members.shape import DataShape

LONG_TAIL = 100  # times the median


def adapt(
    config: Config,
    population: Population,
    has_text: bool,
    has_features: bool = False,
    period: float | None = None,
) -> tuple[Config, list[str]]:
    """The config with every setting decided, and what the user should know of the decisions."""
    shape, rows = replace(DataShape.of_all(population), period=period), population.sample
    rating, notes = config.objective == "rating", []
    if rows.times is not None and not shape.ordered:
        notes.append("Nearly all of a user's ratings share one time, so order is not learned.")
    if config.stack.rows == "in-sample":
        notes.append("With stack.rows=in-sample, validation figures are on training rows.")

    if rating and rows.ratings is not None:
        config = _with_rating_scale(config, rows.ratings, notes)

    if config.min_rating is not None and config.lowest_rating is None and rows.ratings is not None:
        config = config.model_copy(update={"lowest_rating": float(np.nanmin(rows.ratings))})

    if rows.ratings is not None and config.min_rating is not None:
        shape = replace(shape, dislikes=bool((rows.ratings < config.min_rating).any()))

    members = {}
    for name, member in config.members.items():
        kind = find_kind(member.kind)
        lacks_input = (kind.with_items and not has_text) or (
            kind.with_features and not has_features
        )
        if lacks_input or (rating and not kind.predicts_ratings):
            continue
        if kind.applies and not kind.applies(shape):
            if member.model_fields_set - {"kind"}:
                notes.append(f"Left out {name} and its settings: its kind cannot use this data.")
            continue
        defaults = kind.defaults(member, shape, config.objective) if kind.defaults else {}
        members[name] = member.with_defaults(**defaults)
        if kind.note and (note := kind.note(members[name], shape)):
            notes.append(f"{name} {note}")
    if not members:
        lack = (
            "predicts ratings"
            if rating
            else "can do without dates, or the text or features of --items"
        )
        raise InputError(f"None of the members {lack}.")
    return config.model_copy(update={"members": members}), notes


def _with_rating_scale(config: Config, ratings: np.ndarray, notes: list[str]) -> Config:
    """A squared error on counts such as plays would be spent on the few largest."""
    if np.nanmin(ratings) < 0:
        if config.log_ratings:
            raise InputError("log_ratings cannot take ratings below 0.")
        return config
    positive = ratings[ratings > 0]
    if not len(positive) or positive.max() <= LONG_TAIL * np.median(positive):
        return config
    median = np.median(positive)
    seen = f"The ratings have a long tail, from a median of {median:g} to {positive.max():g}"
    if "log_ratings" in config.model_fields_set and not config.log_ratings:
        notes.append(f"{seen}. With log_ratings=false, predictions may be far off.")
        return config
    notes.append(f"{seen}, so their logarithms are learned. Predictions are typical values.")
    return config.model_copy(update={"log_ratings": True})
