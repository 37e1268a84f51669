"""What a request may hold, and its limits. Text from a request is never taken for a path."""

import json
from contextlib import suppress
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainValidator,
    ValidationError,
    ValidatorFunctionWrapHandler,
    WrapValidator,
)

from bdecf.server.times import read_times
from bdecf.serving.audience import Unknown
from bdecf.serving.rules import Seen
from bdecf.serving.similar import By
from bdecf.serving.when import YEARS

MAX_BODY_BYTES = 1 << 20
MAX_K = 1_000
MAX_HISTORY = 5_000
MAX_IDS = 10_000  # in `exclude`, and in `candidates`
MAX_PAIRS = 1_000
MAX_TEXT = 1_000
MAX_WHERE = 4_000  # characters, as JSON
MAX_CAPS = MAX_BOOSTS = 8
MAX_PINS = MAX_CART = 200
MAX_WRITTEN = 1_000  # events, or items
MAX_CONTEXT = 32
MAX_NUMBER = 1e9  # far enough below float32's largest to be squared and summed


def _id_text(given: Any) -> str:
    if type(given) not in (str, int):
        raise ValueError("An id is text or a whole number.")
    return str(given)


def _time_text(given: Any) -> str:
    if type(given) not in (str, int, float) or len(str(given)) > 64 or not str(given).isascii():
        raise ValueError("A time is a date such as 2024-05-13T09:30:00Z, or seconds since 1970.")
    return str(given).strip()


def _when(given: Any) -> str | np.datetime64:
    text = _time_text(given)
    if text.casefold() in ("next", "later", "now"):
        return text
    with suppress(ValueError):
        time = read_times([text], []).view("datetime64[us]")[0]
        if YEARS[0] <= time < YEARS[1]:
            return time
    raise ValueError(
        "It takes next, later, now, a date such as 2024-05-13T09:30:00Z, or seconds since 1970, "
        f"not {given!r}."
    )


def _row(given: Any) -> Any:
    return given if isinstance(given, dict) else {"item": given}


def _word(given: Any) -> Any:
    return given.strip().casefold() if isinstance(given, str) else given


def _either(forms: str) -> WrapValidator:
    """One message for a field with several forms, where pydantic would give one for each."""

    def validate(given: Any, handler: ValidatorFunctionWrapHandler) -> Any:
        try:
            value = handler(given)
        except ValidationError:
            raise ValueError(f"It takes {forms}.") from None
        if len(json.dumps(value, ensure_ascii=False)) > MAX_WHERE:
            raise ValueError(f"It may have at most {MAX_WHERE:,} characters.")
        return value

    return WrapValidator(validate)


Text = Annotated[str, Field(max_length=MAX_TEXT)]
Id = Annotated[Text, BeforeValidator(_id_text, json_schema_input_type=str | int)]
Time = Annotated[str, BeforeValidator(_time_text, json_schema_input_type=str | float)]
When = Annotated[
    Any,
    PlainValidator(_when, json_schema_input_type=Literal["next", "later", "now"] | str | float),
    Field(
        description="When it is shown: next, later, now, a date, or seconds since 1970. "
        "By default it is next with a history, and later without."
    ),
]
Number = Annotated[float, Field(ge=-MAX_NUMBER, le=MAX_NUMBER)]
K = Annotated[int, Field(ge=1, le=MAX_K)]
Ids = Annotated[list[Id], Field(max_length=MAX_IDS, fail_fast=True)]
Value = Text | bool | int | float
Where = Annotated[
    dict[Text, Value | Annotated[list[Value], Field(fail_fast=True)]]
    | Annotated[list[Text], Field(fail_fast=True)]
    | Text,
    _either('conditions as {"size": ["S", "M"], "price": "<20"} or ["size=S,M", "price<20"]'),
]
Caps = Annotated[
    Annotated[dict[Text, int], Field(max_length=MAX_CAPS)]
    | Annotated[list[Text], Field(max_length=MAX_CAPS)]
    | Text,
    _either(f'at most {MAX_CAPS} caps, as {{"brand": 2}} or ["brand=2"]'),
]
Boosts = Annotated[
    Annotated[dict[Text, float], Field(max_length=MAX_BOOSTS)]
    | Annotated[list[Text], Field(max_length=MAX_BOOSTS)]
    | Text,
    _either(f'at most {MAX_BOOSTS} boosts, as {{"sale=yes": 2}} or ["sale=yes:2"]'),
]
Context = Annotated[
    Annotated[dict[Text, Value | None], Field(max_length=MAX_CONTEXT)],
    _either('a value for each column, as {"country": "DE"}'),
]
Name = Annotated[Id, Field(pattern=r"\S")]


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)


def _example(**fields: Any) -> ConfigDict:
    return ConfigDict(json_schema_extra={"examples": [fields]})


class Row(Body):
    item: Id
    rating: Number | None = None
    time: Time | None = None
    event: Text | None = None
    weight: Annotated[float, Field(ge=0, le=MAX_NUMBER)] | None = None


History = Annotated[
    list[Annotated[Row, BeforeValidator(_row, json_schema_input_type=Row | str | int)]],
    Field(max_length=MAX_HISTORY, fail_fast=True),
]


class Person(Body):
    """Whom a request is about."""

    user: Id | None = None
    history: History | None = Field(None, description="Read alone, or added to the user's rows.")
    when: When = None
    context: Context | None = Field(None, description="Who asks, or from where.")
    unknown: Annotated[Unknown, BeforeValidator(_word)] = "error"


class Rules(Body):
    exclude: Ids | None = Field(None, description="Items never to list.")
    candidates: Ids | None = Field(None, description="The only items to choose from.")
    where: Where | None = Field(None, description="Conditions on the items' columns.")
    cap: Caps | None = Field(None, description="The most items for each value of a column.")
    value: Text | None = Field(None, description="Rank by an item's chance times this column.")
    boost: Boosts | None = Field(None, description="Factors for items that meet a condition.")
    pin: list[Id] | None = Field(None, max_length=MAX_PINS, description="Items to list first.")


class Recommend(Rules, Person):
    model_config = _example(user="7", k=10)

    unknown: Annotated[Unknown, BeforeValidator(_word)] = "trending"
    k: K = 10
    seen: Annotated[Seen, BeforeValidator(_word)] | None = None
    caution: Number = Field(0.0, description="Rank by score − caution · uncertainty.")
    min_confidence: float = Field(0.0, ge=0, le=1, description="Withhold a less likely list.")
    explore: int = Field(0, ge=0, description="Draw this many of the last slots.")
    seed: int | None = Field(None, ge=0, lt=1 << 64, description="Of those draws.")


class Explain(Person):
    model_config = _example(user="7", item="50")

    item: Id | None = Field(None, description="Without it, the first on the user's list.")
    k: K = Field(5, description="The most items of the history to name.")


class Pair(Body):
    user: Id
    item: Id


class Predict(Body):
    model_config = _example(pairs=[{"user": "7", "item": "50"}])

    pairs: list[Pair] = Field(max_length=MAX_PAIRS, fail_fast=True)
    when: When = None


class Similar(Rules):
    model_config = _example(item="50", k=10)

    item: Id | None = None
    items: list[Id] | None = Field(
        None, min_length=1, max_length=MAX_CART, description="A cart, in place of `item`."
    )
    k: K = 10
    by: Annotated[By, BeforeValidator(_word)] = "taste"
    unknown: Annotated[Unknown, BeforeValidator(_word)] = "trending"


class Event(Body):
    user: Name
    item: Name
    time: Time | None = Field(None, description="By default, now.")
    event: Text | None = Field(None, description="Its kind, if the model has kinds.")
    rating: Number | None = None
    weight: Number | None = None
    order: Id | None = Field(None, description="The order that it is part of.")
    context: Context | None = None
    id: Name | None = Field(None, description="An event whose id has come before is passed over.")
    request: Text | None = Field(None, description="The list in which the item was clicked.")


class Events(Body):
    model_config = _example(events=[{"user": "7", "item": "50"}])

    events: list[Event] = Field(max_length=MAX_WRITTEN, fail_fast=True)


class Item(Body):
    """Any other field is a column of the model's items."""

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, Annotated[Value | None, _either("text, a number, true or false")]]

    item: Name


class Items(Body):
    model_config = _example(items=[{"item": "50", "in_stock": False, "price": 9.5}])

    items: list[Item] = Field(max_length=MAX_WRITTEN, fail_fast=True)
