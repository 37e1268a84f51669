"""Which row is the header, and which column plays which role."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from bdecf.errors import InputError
from bdecf.io.reading.options import ReadOptions
from bdecf.io.reading.raw import RawTable, shown


@dataclass(frozen=True)
class Shape:
    """The roles that one kind of input has, in the order of a file without a header."""

    noun: str
    roles: tuple[str, ...]
    required: tuple[str, ...]
    on_request: tuple[str, ...] = ()  # roles that only a flag gives a column


RATINGS = Shape(
    "ratings", ("user", "item", "rating", "time"), ("user", "item"), ("event", "weight")
)
HISTORY = Shape("ratings", RATINGS.roles, ("item",), RATINGS.on_request)
PAIRS = Shape("pairs", ("user", "item"), ("user", "item"))
USER_TIMES = Shape("times", ("user", "time"), ("user", "time"))
USER_IDS = Shape("users", ("user",), ("user",))
ITEM_IDS = Shape("items", ("item",), ("item",))
ITEMS = Shape("items", ("item", "title", "text"), ("item",))


def _names(words: str, *endings: str) -> set[str]:
    return {word + ending for word in words.split() for ending in endings or ("",)}


_ID = ("", "s", "id", "ids", "idx", "no", "number", "key", "code")
_USERS = "user customer reviewer member visitor client account reader listener shopper buyer"
_ITEMS = "item product movie film book anime article song track game business recipe video"

# For each role, a name of the second rank counts only where none of the first is present:
# beside `movieId` a `title` is not the item, and beside `rating` a `count` is not the rating.
_USUAL_NAMES: dict[str, tuple[set[str], ...]] = {
    "user": (
        _names(_USERS, *_ID) | _names("uid"),
        _names(_USERS, "name") | _names("session person profile player student author", *_ID),
    ),
    "item": (
        _names(_ITEMS, *_ID) | _names("iid asin isbn sku stockcode"),
        _names(_ITEMS, "name", "title") | _names("title parentasin isbn13 artist artistid"),
    ),
    "rating": (
        _names("rating ratings stars star overall feedback")
        | _names("book movie user star review overall my your", "rating"),
        _names("score reviewscore rate grade vote value weight")
        | _names("count plays playcount listens clicks views quantity"),
    ),
    "time": (
        _names("timestamp timestamps ts tstamp datetime epoch unixtime unixtimestamp")
        | _names("unixreviewtime timestampms timestamputc"),
        _names("time date when createdat ratedat reviewedat ratedon daterated")
        | _names("rating review event order purchase invoice", "time", "date", "timestamp"),
    ),
    "event": (
        _names("event action behavior behaviour interaction activity", "", "type", "name", "kind"),
        _names("type kind"),
    ),
    "weight": (_names("weight"), _names("quantity qty")),
    "label": (_names("label labels"), _names("liked like islike"), _names("clicked click isclick")),
    "title": (_names("title") | _names(_ITEMS, "title"), _names("name") | _names(_ITEMS, "name")),
    "text": (_names("text"), _names("description content abstract summary overview plot")),
}

# As a role's column: find it by its usual name, or do without it.
AUTO = "auto"

_NUMBER = re.compile(r"[-+]?\d*[.,]?\d+([eE][-+]?\d+)?")
_STARTS_WITH_DIGIT = re.compile(r"[-+]?[.,]?\d")
_TIME = re.compile(r"\d{8,}([.,]\d+)?|.*\d[-/.: ]\w+[-/.:, ]+\d.*")
_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
DATE = re.compile(
    r"((19|20)\d\d[-/.][01]?\d[-/.][0-3]?\d|[0-3]?\d[-/.][0-3]?\d[-/.](19|20)\d\d|\d\d?/\d\d?/\d\d"
    rf"|(\w+,? )?(\d\d?[- ]{_MONTH}[- ]|{_MONTH} \d\d?,? )\d\d(\d\d)?)([T ,:].*)?",
    re.IGNORECASE,
)


def plain_name(name: str) -> str:
    """`User-ID`, `userId` and RecBole's `user_id:token` are one name."""
    return re.sub(r":(token|float)(_seq)?$|\(.*\)$|[\W_]", "", name.strip().casefold())


def _candidates(role: str, names: Sequence[str], shape: Shape, options: ReadOptions) -> list[int]:
    """The positions of the columns with the best claim to a role."""
    plain = [plain_name(name) for name in names]
    ranks = _USUAL_NAMES[role]
    if role == "item" and "user" not in shape.required:
        # Without users, a bare `id` can only be the item's.
        ranks = (ranks[0], {"id"}, ranks[1])
    if role == "user" and shape is HISTORY:
        # A history needs no user, and in a reader's own list the author is the book's.
        ranks = (ranks[0], ranks[1] - _names("author", *_ID))
    if (chosen := options.column(role)) is not None:
        if exact := [position for position, name in enumerate(names) if name == chosen]:
            return exact
        # The flag is there for the ratings, and the items file may use a usual name instead.
        usual = "user" not in shape.roles or (chosen == AUTO and role in shape.on_request)
        ranks = ({plain_name(chosen)} - {""}, *(ranks if usual else ()))
    others = [other for other in (*shape.roles, *shape.on_request) if other != role]
    claimed = {plain_name(options.column(other) or "") for other in others}
    if role != "weight" and options.weight_column == AUTO:
        claimed |= {plain[at] for at in _candidates("weight", names, shape, options)}
    for rank in ranks:
        free = rank if chosen else rank - claimed
        if found := [position for position, name in enumerate(plain) if name in free]:
            return found
    return []


def has_role(name: str, shape: Shape, options: ReadOptions) -> bool:
    return any(_candidates(role, [name], shape, options) for role in shape.roles)


def suggests_events(name: str) -> bool:
    return plain_name(name) in _USUAL_NAMES["event"][0]


def find_label(names: Sequence[str], shape: Shape, options: ReadOptions) -> int | None:
    """The position of a column that may say which rows are likes, as a rating would."""
    if "rating" not in shape.roles or options.rating_column is not None:
        return None
    return next(iter(_candidates("label", names, shape, options)), None)


def names_required_roles(row: Sequence[str], shape: Shape, options: ReadOptions) -> bool:
    # A position given as a flag must not turn a row that holds that number into a header.
    words = [cell for cell in row if not _NUMBER.fullmatch(cell)]
    return all(_candidates(role, words, shape, options) for role in shape.required)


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


def choose_columns(table: RawTable, shape: Shape, options: ReadOptions) -> dict[str, int]:
    """The position of each role's column. An optional role may be absent."""
    roles = [
        role
        for role in (*shape.roles, *filter(options.column, shape.on_request))
        if role in shape.required or (options.column(role) or "").lower() != "none"
    ]
    chosen: dict[str, int] = {}
    for role in roles:
        found = _candidates(role, table.names, shape, options)
        if role == "item" and not found and len(table.names) == 1 == len(shape.required):
            found = [] if options.item_column else [0]
        if len(found) > 1:
            both = " and ".join(shown(table.names[position]) for position in found)
            fix = f"Choose with --{role}-column" if role not in ITEMS.roles[1:] else "Keep only one"
            raise InputError(f"{table.label}: {both} could each be the {role} column. {fix}.")
        if found:
            chosen[role] = found[0]
        elif (name := options.column(role)) is not None and (name != AUTO or role in shape.roles):
            raise InputError(
                f"{table.label} has no column {shown(name)} (--{role}-column). {listing(table)}"
            )
    if not table.has_header:
        chosen |= _by_position(table, shape, roles, chosen)
    if missing := [role for role in shape.required if role not in chosen]:
        flags = " and ".join(f"--{role}-column" for role in missing)
        raise InputError(
            f"{table.label}: found no {' or '.join(missing)} column. "
            f"{listing(table)} Choose with {flags}."
        )
    if shape is not ITEMS and len(set(chosen.values())) < len(chosen):
        flags = ", ".join(
            f"--{role}-column {shown(table.names[at])}" for role, at in chosen.items()
        )
        raise InputError(f"{table.label}: one column cannot play two roles ({flags}).")
    return {role: chosen[role] for role in roles if role in chosen}


def _by_position(
    table: RawTable, shape: Shape, roles: list[str], chosen: dict[str, int]
) -> dict[str, int]:
    """Give the columns that no flag claimed to the remaining roles, in the usual order."""
    free = [position for position in range(len(table.names)) if position not in chosen.values()]
    width = len(table.names) - len(chosen.keys() & shape.on_request)
    open_roles = [role for role in roles if role not in chosen and role not in shape.on_request]
    if shape is HISTORY and width < len(shape.roles):
        # Two columns may be user and item, or item and rating.
        if "item" not in chosen:
            return {}
        open_roles = [role for role in open_roles if role != "user"]
        free = [position for position in free if position > chosen["item"]]
    if shape is ITEM_IDS or (shape is not ITEMS and width > len(RATINGS.roles)):
        return {}
    if shape is ITEMS:
        return _item_columns(table, open_roles, free)
    found = dict(zip([r for r in open_roles if r not in ("rating", "time")], free, strict=False))
    for position in free[len(found) :]:
        first = next((chunk[0] for chunk in table.chunks(position) if len(chunk)), "")
        role = "time" if _TIME.fullmatch(str(first)) else "rating"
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


def listed(names: Sequence[str]) -> str:
    return ", ".join(map(shown, names[:20])) + (", ..." if len(names) > 20 else "")
