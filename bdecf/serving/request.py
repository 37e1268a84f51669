"""From the arguments of `recommend` to whose lists are wanted, and of what kind."""

import secrets
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, islice
from typing import Any, get_args

import pyarrow as pa

from bdecf.data.items import read_items
from bdecf.data.timeline import NEXT
from bdecf.errors import InputError, about
from bdecf.io.ids import Ids, as_ids
from bdecf.io.reading import ReadOptions, Source
from bdecf.io.reading.options import DEFAULT_OPTIONS, for_item_files
from bdecf.serving.arguments import ANONYMOUS, ItemLists, item_lists, known_items, one_of, reading
from bdecf.serving.audience import Audience, History, Unknown, read_audience
from bdecf.serving.caps import Caps, read_caps
from bdecf.serving.context import RequestContext, context_values
from bdecf.serving.filters import Where, passing
from bdecf.serving.known import Known
from bdecf.serving.promotions import Boosts, read_worth
from bdecf.serving.rules import Request, Rules, Seen
from bdecf.serving.when import When, context_for, default_context


def read_requests(
    known: Known, users: Ids | None, k: int, **arguments: Any
) -> Iterator[tuple[Audience, Request]]:
    """As `read_request`, once. A request for every user comes a partition at a time."""
    first = read_request(known, users, k, **arguments)
    if known.partitions is None or first[0].rows is not known.rows:
        return iter([first])
    others = islice(known.by_partition(), 1, None)
    return chain([first], (read_request(part, users, k, **arguments) for part in others))


def read_request(
    known: Known,
    users: Ids | None = None,
    k: int = 10,
    *,
    everyone: bool = False,
    history: History | None = None,
    when: When | None = None,
    context: RequestContext | None = None,
    unknown: str | None = None,
    caution: float = 0.0,
    min_confidence: float = 0.0,
    explore: int = 0,
    seed: int | None = None,
    options: ReadOptions = DEFAULT_OPTIONS,
    **given: Any,
) -> tuple[Audience, Request]:
    """The arguments are those of `Recommender.recommend`.

    No users and no history mean every known user. If `unknown="trending"` is given, and not just
    the default, they mean one anonymous user, unless `everyone` is set. So does a context.
    """
    if min_confidence and not known.ranks:
        raise InputError("min_confidence needs probabilities, which objective=rating lacks.")
    lenient, options = is_lenient(unknown), reading(known, options)
    is_one = lenient and (unknown is not None or context is not None) and not everyone
    if users is None and history is None and is_one:
        users = [ANONYMOUS]

    audience = read_audience(known, users, history, lenient, options)
    rules = read_rules(known, audience.ids, options, **given)
    if rules.worth is not None and not known.ranks:
        raise InputError("--value and --boost need probabilities, which objective=rating lacks.")
    if when is None:
        is_visiting = known.live is not None and known.live.is_visiting(audience.ids)
        shown = default_context(known, brings_history=audience.stored is None or is_visiting)
    else:
        with about("when"):
            shown = context_for(known, when, audience.ids, audience.rows, options)
    if (values := context_values(known, audience.ids, context)) is not None:
        shown = replace(shown, values=values)
    audience = audience if shown is NEXT else replace(audience, context=shown)
    if explore and seed is None:  # a fixed one would show the same each time, whatever the chances
        seed = secrets.randbits(63)
    return audience, Request(k, rules, caution, min_confidence, explore, seed)


def is_lenient(unknown: str | None) -> bool:
    return unknown is None or one_of(unknown, "unknown", get_args(Unknown)) == "trending"


def read_rules(
    known: Known,
    users: pa.Array,
    options: ReadOptions,
    *,
    exclude: ItemLists | None = None,
    candidates: ItemLists | None = None,
    where: Where | None = None,
    cap: Caps | None = None,
    value: str | None = None,
    boost: Boosts | None = None,
    pin: Ids | None = None,
    items: Source | None = None,
    seen: str | None = None,
) -> Rules:
    columns = known.columns
    if items is not None:
        if all(rule is None for rule in (where, cap, value, boost)):
            raise InputError(
                "--items gives the columns for --where, --cap, --value and --boost, so add one."
            )
        columns = columns.overridden(read_items(items, for_item_files(options)), known.items)
    usual: Seen = "include" if known.events.repeats else "exclude"
    asked = usual if seen is None else one_of(seen, "seen", get_args(Seen))
    with about("where"):
        allowed = passing(where, columns)
    with about("cap"):
        caps = read_caps(cap, columns)
    with about("pin"):
        pins = None if pin is None else known_items(known, as_ids(pin), "pin")
    worth = read_worth(value, boost, columns)
    rules = Rules(
        allowed, seen=None if asked == usual else asked, caps=caps, pins=pins, worth=worth
    )
    if candidates is not None:
        rules = rules.among(item_lists(candidates, "candidates", known, users, options))
    if exclude is not None:
        rules = rules.without(item_lists(exclude, "exclude", known, users, options))
    return rules
