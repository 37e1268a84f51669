"""Arguments that name users or items, in every form that a caller may give them."""

import logging
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from bdecf.data.interactions import Interactions
from bdecf.data.vocabulary import Vocabulary
from bdecf.errors import InputError
from bdecf.io.formulas import unescaped
from bdecf.io.ids import Ids, as_ids, id_text
from bdecf.io.reading import ReadOptions, Source, read_item_ids
from bdecf.io.reading.columns import ITEM_IDS, has_role
from bdecf.io.reading.lists import read_item_lists
from bdecf.io.reading.options import DEFAULT_OPTIONS, for_item_files
from bdecf.io.reading.raw import counted
from bdecf.serving.known import Known

ItemLists: TypeAlias = Ids | Source | Mapping[Any, Ids]
Word = TypeVar("Word", bound=str)

ANONYMOUS = ""  # the id under which a user without one is listed
FILE_ENDINGS = {".csv", ".tsv", ".txt", ".parquet", ".json", ".jsonl", ".xlsx", ".gz"}
log = logging.getLogger("bdecf")


def item_ids(given: Ids | Source, name: str, known: Known, options: ReadOptions) -> pa.Array:
    """Ids, or a table or file that has them."""
    if _is_table(given) or _is_file(given, known.items):
        return read_item_ids(given, for_item_files(reading(known, options)))
    return _listed(given, name)


def item_lists(
    given: ItemLists, name: str, known: Known, users: pa.Array, options: ReadOptions
) -> np.ndarray | Interactions:
    """A mask of items, or a row for each of `users` if the argument says whose the items are.

    Items outside the catalogue have no effect.
    """
    if isinstance(given, Mapping):
        owners, ids = _by_user(given, name, known, users)
    elif _is_table(given) or _is_file(given, known.items):
        owners, ids = read_item_lists(given, options)
    else:
        owners, ids = None, _listed(given, name)
    nums = known.items.nums(as_in_training(ids, known.items))
    if len(ids) and (nums < 0).all():
        log.warning("The model knows none of the items in %s, such as %r.", name, ids[0].as_py())
    if owners is None:
        mask = np.zeros(len(known.items), bool)
        mask[nums[nums >= 0]] = True
        return mask

    owners = as_in_training(owners, Vocabulary(users))
    places = pc.index_in(owners, users).fill_null(-1).to_numpy()
    lacking = len(users) - len(np.unique(places[places >= 0]))
    if lacking and name == "candidates":
        log.warning("candidates has no item for %s, so no list either.", counted(lacking, "user"))
    elif len(owners) and lacking == len(users) > 0:
        log.warning("%s has items only for other users, such as %r.", name, owners[0].as_py())
    kept = (places >= 0) & (nums >= 0)
    lengths = np.bincount(places[kept], minlength=len(users))
    stops, items = lengths.cumsum(), nums[kept][places[kept].argsort(kind="stable")]
    return Interactions(stops - lengths, stops, items, None, None, len(known.items))


def user_ids(given: Ids, anonymous: bool = False) -> pa.Array:
    """If `anonymous`, an id may be missing or blank."""
    if _is_table(given):
        raise InputError("users takes ids, not a table or a file. Give its column of users.")
    if not anonymous:
        return _listed(given, "users")
    ids = id_text(_flat(given, "users")).fill_null(ANONYMOUS)
    return pc.if_else(pc.utf8_is_space(ids), ANONYMOUS, ids)


def listed_history(given: Any) -> pa.Array | None:
    """The item ids, if a history is a plain list of them and not a table or a file."""
    is_list = isinstance(given, list | tuple | np.ndarray | pd.Series | pd.Index | pa.Array)
    return _listed(given, "history") if is_list else None


def one_of(given: Any, name: str, words: tuple[Word, ...]) -> Word:
    for word in words:
        if isinstance(given, str) and given.strip().casefold() == word:
            return word
    raise InputError(f"--{name} takes {', '.join(words[:-1])} or {words[-1]}, not {given!r}.")


def known_items(known: Known, ids: pa.Array, field: str = "item") -> np.ndarray:
    """The numbers of the distinct items, all of which the model must know."""
    distinct = as_in_training(ids, known.items).unique()
    nums = known.item_nums(distinct)
    if (nums < 0).any():
        unknown = distinct[int(nums.argmin())].as_py()
        raise InputError(f"The model knows no item {unknown!r}.", field)
    return nums


def as_in_training(ids: pa.Array, among: Vocabulary) -> pa.Array:
    """Without the `'` that our CSV files put before an id such as @ann, so that they read back."""
    if not pc.any(pc.starts_with(ids, "'")).as_py():
        return ids
    bare = unescaped(ids)
    return pc.if_else((among.nums(ids) < 0) & (among.nums(bare) >= 0), bare, ids)


def checked(options: Any) -> ReadOptions:
    if not isinstance(options, ReadOptions):
        raise InputError(f"options takes a bdecf.ReadOptions, not {type(options).__name__}.")
    return options


def reading(known: Known, options: Any) -> ReadOptions:
    """The caller's column flags, and the model's own wherever the caller gives none."""
    return checked(options).after(known.options)


def _is_table(given: Any) -> bool:
    # Series offer Arrow's stream too, but have no columns.
    is_frame = (
        hasattr(given, "__arrow_c_stream__")
        and not isinstance(given, pd.Series)
        and hasattr(given, "schema")
    )
    return is_frame or isinstance(given, os.PathLike | pd.DataFrame)


def _is_file(given: Any, items: Vocabulary) -> bool:
    """Text is an id if the catalogue has it."""
    return isinstance(given, str) and (
        items.nums(given)[0] < 0
        and (Path(given).suffix.lower() in FILE_ENDINGS or os.path.lexists(given))
    )


def _by_user(
    given: Mapping[Any, Ids], name: str, known: Known, users: pa.Array
) -> tuple[pa.Array, pa.Array]:
    """Each item's user, and the items."""
    owners = user_ids(list(given), anonymous=True)
    for key in owners.filter(pc.invert(pc.is_in(owners, users))).to_pylist():
        if has_role(key, ITEM_IDS, DEFAULT_OPTIONS) and known.users.nums(key)[0] < 0:
            raise InputError(
                f"{name} takes a list of ids, not a dict of columns such as {key!r}. "
                "A dict goes from each user to their items."
            )
    lists = [_listed(items, name) for items in given.values()]
    places = np.repeat(np.arange(len(lists)), [len(items) for items in lists])
    return owners.take(places), pa.chunked_array(lists, pa.string()).combine_chunks()


def _listed(given: Any, name: str) -> pa.Array:
    return as_ids(_flat(given, name))


def _flat(given: Any, name: str) -> Any:
    if isinstance(given, Mapping) or getattr(given, "ndim", 1) > 1:
        raise InputError(f"{name} takes a list of ids, not a {type(given).__name__} like this one.")
    return given
