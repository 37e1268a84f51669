"""Values such as a country or an order's id, which are only ever compared, as hashes.

A hash needs no vocabulary, so pieces of a log are read apart, and a new value is no special case.
"""

import re
import zlib
from collections.abc import Iterable

import numpy as np
import pyarrow as pa

from bdecf.io.reading.names import plain_name
from bdecf.io.reading.raw import Chunk

BLANK = 0
_MISSING = {"", "nan", "none", "null", "<na>", "nat"}  # NA is Namibia
_WHOLE = re.compile(r"^(-?\d+)\.0*$")


def token(column: str, value: object) -> int:
    """
    >>> token("Region", " 7.0") == token("region", 7) != token("device", 7)
    True
    """
    return _token(zlib.crc32(plain_name(column).encode()), value)


def to_tokens(chunks: Iterable[Chunk], column: str) -> np.ndarray:
    """A uint32 for each row."""
    seed, parts = zlib.crc32(plain_name(column).encode()), [np.empty(0, np.uint32)]
    for chunk in chunks:
        places: np.ndarray | slice = slice(None)
        if not isinstance(chunk, list):
            plain = chunk.dictionary_decode() if pa.types.is_dictionary(chunk.type) else chunk
            encoded = plain.dictionary_encode(null_encoding="encode")
            chunk, places = encoded.dictionary.to_pylist(), encoded.indices.to_numpy()
        parts.append(np.array([_token(seed, value) for value in chunk], np.uint32)[places])
    return np.concatenate(parts)


def _token(seed: int, value: object) -> int:
    text = _WHOLE.sub(r"\1", str(value).strip().casefold())
    return BLANK if text in _MISSING else zlib.crc32(text.encode(errors="replace"), seed) or 1
