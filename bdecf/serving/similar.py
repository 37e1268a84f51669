"""`similar`: the items that are like some others, or that are bought with them."""

from typing import Any, Literal, NamedTuple, get_args

import numpy as np
import pyarrow as pa

from bdecf.errors import InputError
from bdecf.io.reading import ReadOptions
from bdecf.members.forms import sorted_top
from bdecf.serving.arguments import ANONYMOUS, as_in_training, known_items, one_of
from bdecf.serving.caps import capped
from bdecf.serving.engine import Engine
from bdecf.serving.promotions import pinning
from bdecf.serving.request import is_lenient, read_rules
from bdecf.serving.rules import Rules, check_k

By = Literal["taste", "together"]
STAND_INS = 5  # the closest items, whose partners are those of one that is in no basket
UNRELATED = -np.inf


class Related(NamedTuple):
    """Each is (items,)."""

    similarity: np.ndarray  # or UNRELATED
    owners: np.ndarray  # the place in the cart of the item that adds most to it


def similar_table(
    engine: Engine,
    ids: pa.Array,
    k: int,
    options: ReadOptions,
    by: str = "taste",
    cart: bool | None = None,
    unknown: str | None = None,
    **given: Any,
) -> pa.Table:
    """The arguments are those of `Recommender.similar_items`."""
    check_k(k)
    known, by, lenient = engine.known, one_of(by, "by", get_args(By)), is_lenient(unknown)
    ids = as_in_training(ids, known.items).unique()
    nums = known.item_nums(ids) if lenient else known_items(known, ids)
    rules = read_rules(known, pa.array([ANONYMOUS]), options, **given)
    is_cart = by == "together" if cart is None else cart
    carts = [np.arange(len(ids))] if is_cart and len(ids) else np.arange(len(ids))[:, None]
    empty = np.empty(0, int)
    parts = [(empty, empty, empty, empty.astype(np.float32))]
    for places in carts:
        related = _related(engine, nums[places], by)
        if not lenient and by == "taste" and (related.similarity == UNRELATED).all():
            raise InputError(f"No member has a vector for {ids[places[0]].as_py()!r}.", "item")
        items = _listed(engine, related.similarity, nums[places], rules, k, fills=lenient)
        owners, ranks = places[related.owners[items]], np.arange(1, len(items) + 1)
        parts.append((owners, ranks, items, related.similarity[items]))
    owners, ranks, items, similarity = map(np.concatenate, zip(*parts, strict=True))
    is_filler = similarity == UNRELATED
    table = {"item": ids.take(owners), "rank": ranks, "similar": known.items.take(items)}
    titled = known.titled(
        pa.table(table | {"similarity": np.where(is_filler, 0, similarity)}), items
    )
    return titled.append_column("trending", pa.array(is_filler)) if lenient else titled


def _related(engine: Engine, cart: np.ndarray, by: str) -> Related:
    """The mean over those of its items that say anything."""
    size, count = len(engine.known.items), 0
    total, best, owners = np.zeros(size, np.float32), np.full(size, UNRELATED), np.zeros(size, int)
    for place in np.flatnonzero(cart >= 0):
        if by == "together":
            items, own = _partners(engine, cart[place])
        elif (cosines := engine.cosines(cart[place])) is not None:
            items, own = np.arange(size), cosines
        else:
            continue
        total[items], count = total[items] + own, count + bool(len(items))
        owners[items[own > best[items]]] = place
        best[items] = np.maximum(best[items], own)
    return Related(np.where(best > UNRELATED, total / max(1, count), UNRELATED), owners)


def _partners(engine: Engine, item: int) -> tuple[np.ndarray, np.ndarray]:
    together = engine.known.together
    if len((found := together.partners(item))[0]) or (cosines := engine.cosines(item)) is None:
        return found
    counts = np.diff(together.table.bounds)
    among = np.flatnonzero(counts)
    closest = among[sorted_top(cosines[among][None], STAND_INS)[0]]
    shares = together.table.to_scipy(len(counts))[closest].sum(0) / STAND_INS
    return (items := np.flatnonzero(shares)), shares[items]


def _listed(
    engine: Engine, similarity: np.ndarray, cart: np.ndarray, rules: Rules, k: int, fills: bool
) -> np.ndarray:
    """If it `fills`, a list that has run out of related items goes on with what is trending."""
    known, keys = engine.known, similarity
    if rules.worth is not None:
        keys = np.where(keys > 0, keys * np.exp(rules.worth.logs, dtype=float), keys)
    given = rules.allowed(known.rows.select_known(np.array([-1])))
    listable = (known.has_item & (True if given is None else given)).ravel()
    listable[cart[cart >= 0]] = False

    def best(scores: np.ndarray, among: np.ndarray, count: int) -> np.ndarray:
        items = np.flatnonzero(among)
        return items[sorted_top(scores[items][None], count)[0]]

    def rank(allowed: np.ndarray | None, count: int) -> np.ndarray:
        assert allowed is not None
        items, rest = best(keys, allowed.ravel() & (keys > UNRELATED), count), allowed.ravel()
        if fills and len(items) < count and (rest := rest & (keys == UNRELATED)).any():
            scores = engine.trending + (0 if rules.worth is None else rules.worth.logs)
            items = np.append(items, best(scores, rest, count - len(items)))
        return items[None]

    items = capped(pinning(rank, rules.pins), listable, k, rules.caps)[0]
    return items[items >= 0]
