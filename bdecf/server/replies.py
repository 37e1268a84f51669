"""What comes back, for the OpenAPI page. Replies are made from tables, not from these classes."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field


class Schema(BaseModel):
    model_config = ConfigDict(extra="forbid", defer_build=True)


class Reply(Schema):
    export: str = Field(description="The id of the export that answered.")
    notes: list[str] = Field(description="Warnings about this request.")


class Scored(Schema):
    item: str
    score: float
    uncertainty: float
    weight_uncertainty: float


class Listed(Scored):
    rank: int
    probability: float = Field(description="The chance that this is the user's next item.")
    visit_probability: float = Field(description="The chance that they take it in that visit.")
    propensity: float | None = Field(None, description="Its chance of this slot, under `explore`.")
    expected_value: float | None = Field(None, description="That times the column `value`.")
    title: str | None = None
    trending: bool | None = None


class Recommended(Reply):
    items: list[Listed]
    request: str | None = Field(None, description="Its id, if the server logs impressions.")


class ScoredPair(Scored):
    user: str
    known: bool


class Predicted(Reply):
    pairs: list[ScoredPair]


class Neighbour(Schema):
    rank: int
    item: str
    similarity: float
    title: str | None = None
    trending: bool | None = None


class Neighbours(Reply):
    items: list[Neighbour]


class Reason(Schema):
    item: str
    kind: str = Field(description="history, or the kind of a share, such as trend.")
    because: str | None = Field(description="An item of the history.")
    member: str | None
    effect: float
    title: str | None = None
    because_title: str | None = None


class Explained(Reply):
    reasons: list[Reason]


class Accepted(Reply):
    accepted: int
    repeated: int | None = Field(None, description="Events whose ids had come before.")


class Health(Schema):
    status: Literal["ok", "stale"] = Field(description="Stale while a new export cannot be used.")
    export: str
    loaded: str = Field(description="When this export began to answer, in UTC.")
    problem: str | None = Field(None, description="Why it is stale. Only for the token's holders.")


class Refusal(Schema):
    field: str | None = Field(description="Such as k, history[2].time, body, or a header's name.")
    detail: str
