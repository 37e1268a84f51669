"""Context: the tokens that say who asks, and from where, with one for each column."""

from typing import NamedTuple

import numpy as np

from bdecf.data.interactions import Interactions
from bdecf.io.reading.tokens import BLANK

MOST_VALUES, FEWEST_ROWS = 512, 10  # of one column; of one value
SAMPLE_ROWS = 2_000_000


class ContextValues(NamedTuple):
    """Those that are common enough to learn from."""

    tokens: np.ndarray  # ascending
    columns: np.ndarray

    @classmethod
    def of(cls, rows: Interactions) -> "ContextValues":
        assert rows.contexts is not None
        places = rows.select(slice(None, None, 1 + len(rows) // SAMPLE_ROWS)).entries()[1]
        found = []
        for column in rows.contexts[places].T:
            tokens, counts = np.unique(column[column != BLANK], return_counts=True)
            common = np.argsort(-counts, kind="stable")[:MOST_VALUES]
            found.append(tokens[common[counts[common] >= FEWEST_ROWS]])
        tokens, firsts = np.unique(np.concatenate(found), return_index=True)
        return cls(tokens, np.arange(len(found)).repeat([len(x) for x in found])[firsts])


def value_numbers(values: np.ndarray, tokens: np.ndarray) -> np.ndarray:
    """Each token's place in the ascending `values`, counted from 1; or 0 if it is not there."""
    places = values.searchsorted(tokens)
    is_known = (np.append(values, BLANK)[places] == tokens) & (tokens != BLANK)
    return ((places + 1) * is_known).astype(np.int32)


def current_contexts(rows: Interactions, given: np.ndarray | None) -> np.ndarray | None:
    """(users, columns): what is `given`, and in its blanks the latest value in each user's rows."""
    if rows.contexts is None:
        return given
    (users, places), width = rows.entries(), rows.contexts.shape[1]
    found = np.zeros((rows.n_users, width if given is None else given.shape[1]), np.uint32)
    for latest, column in zip(found.T, rows.contexts[places].T, strict=False):
        latest[users[column != BLANK]] = column[column != BLANK]
    return found if given is None else np.where(given == BLANK, found, given)
