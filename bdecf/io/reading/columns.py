"""Which row is the header, and which column plays which role."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from bdecf.errors import InputError
from bdecf.io.reading.by_values import DATE, event_columns, time_columns
from bdecf.io.reading.missing_ids import choice_of_users
from bdecf.io.reading.names import AUTHORS, QUANTITIES, USUAL_NAMES, ends_as, plain_name
from bdecf.io.reading.options import AUTO, GUESS, ReadOptions
from bdecf.io.reading.questions import Questions
from bdecf.io.reading.raw import RawTable, listed, shown


@dataclass(frozen=True)
class Shape:
    """The roles that one kind of input has, in the order of a file without a header."""

    noun: str
    roles: tuple[str, ...]
    required: tuple[str, ...]
    on_request: tuple[str, ...] = ()  # roles that are looked for only if the options ask


RATINGS = Shape(
    "ratings", ("user", "item", "rating", "time"), ("user", "item"), ("event", "weight")
)
HISTORY = Shape("ratings", RATINGS.roles, ("item",), RATINGS.on_request)
PAIRS = Shape("pairs", ("user", "item"), ("user", "item"))
SHOWN = Shape("impressions", ("user", "item", "time"), ("user", "item"))
USER_TIMES = Shape("times", ("user", "time"), ("user", "time"))
USER_IDS = Shape("users", ("user",), ("user",))
USERS = Shape("users", ("user",), ("user",))  # with their attributes
ITEM_IDS = Shape("items", ("item",), ("item",))
ITEMS = Shape("items", ("item", "title", "text"), ("item",))


_NUMBER = re.compile(r"[-+]?\d*[.,]?\d+([eE][-+]?\d+)?")
_STARTS_WITH_DIGIT = re.compile(r"[-+]?[.,]?\d")
_TIME = re.compile(r"\d{8,}([.,]\d+)?|.*\d[-/.: ]\w+[-/.:, ]+\d.*")
_ALL_ROLES = (*RATINGS.roles, *RATINGS.on_request, "label")


def candidates(role: str, names: Sequence[str], shape: Shape, options: ReadOptions) -> list[int]:
    """The positions of the columns whose names have the best claim to a role."""
    plain, chosen = [plain_name(name) for name in names], options.column(role)
    if exact := [position for position, name in enumerate(names) if name == chosen]:
        return exact
    ranks = (QUANTITIES,) if (role, chosen) == ("weight", GUESS) else USUAL_NAMES[role]
    if (role == "item" and "user" not in shape.required) or shape is USERS:
        # With only one kind of id, a bare `id` can be no other.
        ranks = (ranks[0], {"id"}, ranks[1])
    if role == "user" and shape is HISTORY:
        # A history needs no user, and in a reader's own list the author is the book's.
        ranks = (ranks[0], ranks[1] - AUTHORS)
    elif len(shape.required) > 1:
        ranks += ({plain[at] for at, name in enumerate(names) if ends_as(role, name)},)

    named = {plain_name(options.preferred(role) or "")} - {""}
    is_flag = chosen is not None and not (chosen in (AUTO, GUESS) and role in shape.on_request)
    # The flag is there for the ratings, and the items file may use a usual name instead.
    ranks = (named,) if is_flag and "user" in shape.roles else (named, *ranks)
    others = [other for other in (*shape.roles, *shape.on_request) if other != role]
    claimed = {plain_name(options.preferred(other) or "") for other in others}
    if role != "weight" and options.weight_column == AUTO:
        claimed |= {plain[at] for at in candidates("weight", names, shape, options)}
    for rank in ranks:
        free = rank if is_flag else rank - claimed
        if found := [position for position, name in enumerate(plain) if name in free]:
            return found
    return []


def has_role(name: str, shape: Shape, options: ReadOptions) -> bool:
    return any(candidates(role, [name], shape, options) for role in shape.roles)


def names_required_roles(row: Sequence[str], shape: Shape, options: ReadOptions) -> bool:
    # A position given as a flag must not turn a row that holds that number into a header.
    words = [cell for cell in row if not _NUMBER.fullmatch(cell)]
    return all(candidates(role, words, shape, options) for role in shape.required)


def find_start(
    rows: Sequence[Sequence[str]], shape: Shape, options: ReadOptions
) -> tuple[int, bool]:
    """The index of the table's first row, below any titles, and whether it is a header."""
    filled = [sum(map(bool, row)) for row in rows]
    for index, row in enumerate(rows):
        # One usual name, such as "Movie", may be a mere value in a row like those above it.
        stands_out = len(shape.required) > 1 or filled[index] > max(filled[:index], default=0)
        if stands_out and names_required_roles(row, shape, options):
            return index, True
    # A title fills one cell, so it can be told from the table only if that is wider.
    wide = [index for index, count in enumerate(filled) if count > 1]
    is_table = len(wide) > filled.count(1)
    body = wide if is_table else [index for index, count in enumerate(filled) if count]
    if not body:
        return 0, False
    first, below = rows[body[0]], [rows[index] for index in body[1:]]
    if any(_NUMBER.fullmatch(cell) for cell in first):
        return body[0], False
    # A word above a column of numbers heads it. In a bare list, it may be one more id.
    heads_numbers = len(first) > 1 and any(
        not _STARTS_WITH_DIGIT.match(column[0]) and all(map(_STARTS_WITH_DIGIT.match, column[1:]))
        for column in zip(first, *below, strict=False)
    )
    is_named = any(has_role(cell, shape, ReadOptions()) for cell in first)
    return body[0], is_named or (heads_numbers and bool(below))


def choose_columns(
    table: RawTable, shape: Shape, options: ReadOptions, questions: Questions
) -> dict[str, int]:
    """The position of each role's column. A role that is in doubt is left to `questions`."""
    options = _fitted(options, table, shape)
    roles = [
        role
        for role in (*shape.roles, *filter(options.preferred, shape.on_request))
        if role in shape.required or not options.declines(role)
    ]
    chosen: dict[str, int] = {}
    settled = []
    for role in roles:
        with questions.gathering():
            chosen |= _column_for(role, table, shape, options, chosen)
            settled.append(role)
    if not table.has_header:
        questions.raise_any()
        # A history's ids must be named, so that says nothing of its other columns.
        optional = chosen.keys() - (PAIRS.roles if shape is HISTORY else ())
        is_named = any(options.preferred(role) not in (None, AUTO, GUESS) for role in optional)
        labels = (*options.context_columns, options.order_column or "")
        others = {at for name in labels for at in positions_of(name, table.names)}
        by_position = _by_position(table, shape, roles, chosen, others)
        # Whoever names some columns has seen the others, and has not called one a rating.
        chosen |= {x: at for x, at in by_position.items() if not (is_named and x == "rating")}
    if missing := [role for role in shape.required if role in settled and role not in chosen]:
        flags = " and ".join(f"--{role}-column" for role in missing)
        questions.ask(
            f"{table.label}: found no {' or '.join(missing)} column. "
            f"{listing(table)} Choose with {flags}."
        )
    if shape is not ITEMS and len(set(chosen.values())) < len(chosen):
        flags = ", ".join(
            f"--{role}-column {shown(table.names[at])}" for role, at in chosen.items()
        )
        raise InputError(f"{table.label}: one column cannot play two roles ({flags}).")
    return {role: chosen[role] for role in roles if role in chosen}


def _fitted(options: ReadOptions, table: RawTable, shape: Shape) -> ReadOptions:
    """Less any remembered positions, unless the table has no header and all of those columns."""
    if (earlier := options.remembered) is None:
        return options
    places = {
        role: int(name) for role in _ALL_ROLES if (name := earlier.column(role) or "").isdigit()
    }
    wanted = [at for role, at in places.items() if role in (*shape.roles, *shape.on_request)]
    if not table.has_header and max(wanted, default=0) <= len(table.names):
        return options
    # Such a role is still wanted, so a usual name may give it a column.
    by_name = {f"{role}_column": AUTO if role in shape.on_request else None for role in places}
    return options.model_copy(update={"remembered": earlier.model_copy(update=by_name)})


def _column_for(
    role: str, table: RawTable, shape: Shape, options: ReadOptions, chosen: dict[str, int]
) -> dict[str, int]:
    """Empty if the role has no column. `chosen` has those of the roles before it."""
    found, flag = candidates(role, table.names, shape, options), options.column(role)
    flagged = {at for x in _ALL_ROLES if options.column(x) for at in _named(x, table, options)}
    flagged |= {at for name in context_names(options) for at in positions_of(name, table.names)}
    free = [at for at in range(len(table.names)) if at not in {*chosen.values(), *flagged}]
    if role == "item" and not found and len(table.names) == 1 == len(shape.required):
        found = [] if flag else [0]
    # Without a header, only flags can tell the ids from the columns that are left.
    has_ids = table.has_header or set(shape.required) <= chosen.keys()
    if role == "time" and flag is None and table.row_count and has_ids:
        found = time_columns(table, found, chosen, free, options)
    if role == "event" and (flag == GUESS or (flag == AUTO and not found)):
        found = event_columns(table, free) if has_ids else []
    if len(found) > 1:
        both = " and ".join(shown(table.names[position]) for position in found)
        fix = f"Choose with --{role}-column." if role not in ITEMS.roles[1:] else "Keep only one."
        fix = choice_of_users(table, found) if role == "user" else fix
        raise InputError(f"{table.label}: {both} could each be the {role} column. {fix}")
    if not found and flag is not None and (flag not in (AUTO, GUESS) or role in shape.roles):
        raise InputError(
            f"{table.label} has no column {shown(flag)} (--{role}-column). {listing(table)}"
        )
    return {role: found[0]} if found else {}


def _named(role: str, table: RawTable, options: ReadOptions) -> list[int]:
    return positions_of(options.column(role) or "", table.names)


def positions_of(wanted: str, names: Sequence[str]) -> list[int]:
    """The columns of just this name, or else those that spell it another way."""
    alike = [at for at, name in enumerate(names) if plain_name(name) == plain_name(wanted) != ""]
    return [at for at, name in enumerate(names) if name == wanted != ""] or alike


def context_names(options: ReadOptions) -> tuple[str, ...]:
    return options.context_columns or (options.remembered or options).context_columns


def _by_position(
    table: RawTable, shape: Shape, roles: list[str], chosen: dict[str, int], others: set[int]
) -> dict[str, int]:
    """Give the columns that no flag claimed to the remaining roles, in the usual order."""
    taken = {*chosen.values(), *others}
    free = [position for position in range(len(table.names)) if position not in taken]
    width = len(table.names) - len(chosen.keys() & shape.on_request) - len(others)
    open_roles = [role for role in roles if role not in chosen and role not in shape.on_request]
    if shape is HISTORY and width < len(shape.roles):
        # Two columns may be user and item, or item and rating.
        if "item" not in chosen:
            return {}
        open_roles = [role for role in open_roles if role != "user"]
        free = [position for position in free if position > chosen["item"]]
    if shape is USERS:
        return dict.fromkeys(open_roles, 0)
    if shape is ITEM_IDS or (shape is not ITEMS and width > len(RATINGS.roles)):
        return {}
    if shape is ITEMS:
        return _item_columns(table, open_roles, free)
    found = dict(zip([r for r in open_roles if r not in ("rating", "time")], free, strict=False))
    for position in free[len(found) :]:
        first = next((chunk[0] for chunk in table.chunks(position) if len(chunk)), "")
        role = "time" if shape is USER_TIMES or _TIME.fullmatch(str(first)) else "rating"
        if role in found:
            raise InputError(
                f"{table.label} has no header, and columns {found[role] + 1} and {position + 1} "
                f"could each be the {role}. Choose with --rating-column and --time-column."
            )
        if role in open_roles:
            found[role] = position
    return found


def _item_columns(table: RawTable, roles: list[str], free: list[int]) -> dict[str, int]:
    """The id, then a title, and text if it is the only other column. Both must hold words."""

    def holds_words(position: int) -> bool:
        values = table.sample(position)
        return not all(_NUMBER.fullmatch(v) or DATE.fullmatch(v) or "://" in v for v in values)

    found = dict(zip(roles, free, strict=False))
    if len(free) > len(roles):
        found.pop("text", None)
    return {role: at for role, at in found.items() if role == "item" or holds_words(at)}


def listing(table: RawTable) -> str:
    if not table.has_header:
        firsts = (table.sample(at)[:1] or [""] for at in range(min(len(table.names), 10)))
        return (
            f"It has no header, so its columns go by position, 1 to {len(table.names)}. "
            f"They start with {listed([first[0] for first in firsts])}."
        )
    return f"Its columns are {listed(table.names)}."
