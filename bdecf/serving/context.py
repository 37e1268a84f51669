"""`--context`: what a request says of who asks and from where, as the members' tokens."""

from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa

from bdecf.data.user_features import banded
from bdecf.errors import InputError
from bdecf.io.reading.columns import positions_of
from bdecf.io.reading.raw import listed, shown
from bdecf.io.reading.tokens import token
from bdecf.serving.filters import as_texts
from bdecf.serving.known import Known

RequestContext: TypeAlias = str | Mapping[str, Any] | Iterable[str]


def context_values(
    known: Known, users: pa.Array, given: RequestContext | None = None
) -> np.ndarray | None:
    """As `Context.values`. What is `given` counts before the users' stored features."""
    told, columns = context_tokens(known, given), known.context_columns
    if not columns:
        return None
    values = np.zeros((len(users), len(columns)), np.uint32)
    if (features := known.user_features) is not None:
        values[:, -len(features.bands) :] = features.of(users)
    return np.where(told, told, values)


def context_tokens(known: Known, given: RequestContext | None) -> np.ndarray:
    """One for each column, with blanks. A value that the model never met has no effect."""
    names, bands = list(known.context_columns), known.context_columns
    tokens = np.zeros(len(names), np.uint32)
    for asked, value in _pairs(given):
        if len(found := positions_of(str(asked), names)) != 1:
            advice = (
                f"The model's are {listed(names)}."
                if names
                else "The model was trained without --context-columns or --user-features."
            )
            raise InputError(
                f"--context names the unknown column {shown(asked)}. {advice}", "context"
            )
        if not np.isscalar(value) and value is not None:
            raise InputError(f"--context takes one value for {shown(asked)}.", "context")
        name = names[found[0]]
        edges = bands[name]
        tokens[found] = banded(name, pa.array([str(value)]), edges) if edges else token(name, value)
    return tokens


def _pairs(given: RequestContext | None) -> Iterable[tuple[str, Any]]:
    if isinstance(given, Mapping):
        return given.items()
    parts = [text.partition("=") for text in as_texts(given, "context")]
    if wrong := [name for name, equals, _ in parts if not equals]:
        raise InputError(f"--context takes COLUMN=VALUE, not {shown(wrong[0])}.", "context")
    return [(name.strip(), value) for name, _, value in parts]
