"""The names that columns usually have."""

import re


def _names(words: str, *endings: str) -> set[str]:
    return {word + ending for word in words.split() for ending in endings or ("",)}


_ID = ("", "s", "id", "ids", "idx", "no", "number", "key", "code")
_USERS = "user customer reviewer member visitor client account reader listener shopper buyer"
_ITEMS = "item product movie film book anime article song track game business recipe video"

AUTHORS = _names("author", *_ID)
QUANTITIES = (
    _names("quantity qty quantities units", "", "ordered", "sold", "purchased")
    | _names("item product order line sales purchase", "quantity", "qty")
    | _names("menge anzahl quantité cantidad quantidade")
)
# Ratings under these names are amounts, and a low one is no dislike.
COUNTS = _names("count plays playcount listens clicks views") | QUANTITIES
# These tell visitors apart whether or not they have logged in.
VISITORS = _names(
    "session visit visitor cookie device browser anonymous", "", "id", "key"
) | _names("userpseudoid usersession gasessionid fullvisitorid clientid distinctid")

# What the rows of one basket share. A bare `order` is as often a row's place, so it is not here.
ORDERS = (
    _names("order basket transaction invoice receipt cart checkout", "id", "no", "number", "key")
    | _names("basket invoice receipt"),
    _names("session visit gasession", "", "id", "key") | _names("usersession"),
)

# For each role, a name of a later rank counts only where none of an earlier one is present:
# beside `movieId` a `title` is not the item, and beside `rating` a `count` is not the rating.
USUAL_NAMES: dict[str, tuple[set[str], ...]] = {
    "user": (
        _names(_USERS, *_ID) | _names("uid"),
        _names(_USERS, "name")
        | _names("session person profile player student household cust", *_ID)
        | _names("userpseudoid anonymousid distinctid fullvisitorid")
        | AUTHORS,
    ),
    "item": (
        _names(_ITEMS, *_ID) | _names("iid asin isbn sku stockcode"),
        _names(_ITEMS, "name", "title") | _names("title parentasin isbn13 artist artistid aid"),
    ),
    "rating": (
        _names("rating ratings stars star overall feedback")
        | _names("book movie user star review overall my your", "rating"),
        _names("score reviewscore rate grade vote value weight") | (COUNTS - QUANTITIES),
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
    "weight": (_names("weight"), QUANTITIES),
    "label": (_names("label labels liked like islike isliked clicked click isclick isclicked"),),
    "title": (_names("title") | _names(_ITEMS, "title"), _names("name") | _names(_ITEMS, "name")),
    "text": (_names("text"), _names("description content abstract summary overview plot")),
}
_ENDINGS = {"user": _names(_USERS, "id"), "item": _names(_ITEMS, "id") | {"sku"}}


def plain_name(name: str) -> str:
    """`User-ID`, `userId` and RecBole's `user_id:token` are one name."""
    return re.sub(r":(token|float)(_seq)?$|\(.*\)$|[\W_]", "", name.strip().casefold())


def words_of(name: str) -> list[str]:
    """
    >>> words_of("click_articleID")
    ['click', 'article', 'id']
    """
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold())


def ends_as(role: str, name: str) -> bool:
    """Whether a name ends as an id's does, as `click_article_id` does for the item."""
    words = words_of(name)
    return any("".join(words[-count:]) in _ENDINGS.get(role, ()) for count in (1, 2))
