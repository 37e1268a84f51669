"""Settings for a whole run."""

from datetime import timedelta
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self, cast

from pydantic import (
    BeforeValidator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    SerializeAsAny,
    StringConstraints,
    field_validator,
    model_validator,
)

from bdecf.config.durations import format_duration, parse_duration
from bdecf.data.events import Events
from bdecf.io.event_kinds import MOST_KINDS, plain_kind
from bdecf.members.kinds import find_kind
from bdecf.members.settings import (
    MOST_PARTS,
    Depth,
    MemberSettings,
    ObjectiveName,
    Parts,
    Settings,
    Share,
    Size,
)

if TYPE_CHECKING:
    from bdecf.members.learner.settings import LearnerSettings

# Names become file names and table rows, beside the rows named below.
MemberName = Annotated[str, StringConstraints(pattern=r"^[a-z][a-z0-9_-]{0,39}$")]
# What a hidden item is ranked against: all unseen items, or a few that are drawn at random.
ProtocolName = Literal["catalogue", "sampled"]
DISLIKE = 0.3
RESERVED_NAMES = ("ensemble", "mean", "popularity", "item-mean", "learner", "stack")


def _as_kind(name: Any) -> Any:
    # YAML reads a kind such as 1 as a number.
    return plain_kind(str(name)) if isinstance(name, str | int) else name


KindName = Annotated[str, BeforeValidator(_as_kind)]


class StackSettings(Settings):
    """The meta-MLP, and the candidates that it learns from."""

    rows: Literal["out-of-fold", "in-sample"] = "out-of-fold"
    loss: Literal["listwise", "mse"] = "listwise"
    counts: bool = True
    skip: bool = True
    depth: Depth = 2
    hidden: Size = 32
    steps: Size = 600
    learning_rate: PositiveFloat = 0.01
    penalty: NonNegativeFloat = 1.0
    cross_fits: Annotated[int, Field(ge=2, le=MOST_PARTS)] = 3
    max_rows: PositiveInt = 20_000
    retrieved: NonNegativeInt = 32
    sampled: Size = 96
    shortlist: Annotated[int, Field(ge=10)] | None = 200
    cold_share: Share = 0.2
    timed: NonNegativeInt = 1500
    newcomers: NonNegativeInt = 2000
    periods: Annotated[int, Field(ge=2, le=MOST_PARTS)] = 24


class EvaluationSettings(Settings):
    negatives: Size = 100
    max_rows: PositiveInt = 20_000
    catalogue_rows: PositiveInt = 20_000


class RunSettings(Settings):
    """All but the members, whose settings cannot be checked until their kinds are imported."""

    objective: ObjectiveName = "ranking"
    seed: NonNegativeInt = 0
    test: bool = True
    split: Literal["time", "last-item"] | None = None
    horizon: str | None = None
    folds: Parts = 1
    min_rating: float | None = None
    lowest_rating: float | None = None
    unrated_likes: bool = False
    dislike: NonNegativeFloat = DISLIKE
    log_ratings: bool = False
    repeats: bool = False
    events: dict[KindName, float] = Field(default={}, max_length=MOST_KINDS)
    targets: list[KindName] = Field(default=[], max_length=MOST_KINDS)
    max_weight: PositiveFloat | None = None
    partition_rows: Annotated[int, Field(ge=100, le=10**8)] | None = None
    threads: Parts = 1
    deterministic: bool = False
    gpus_per_member: Parts = 1
    stack: StackSettings = StackSettings()
    evaluation: EvaluationSettings = EvaluationSettings()

    @property
    def log(self) -> Events:
        """What the rows of this run's log mean."""
        kinds, targets = dict(sorted(self.events.items())), tuple(self.targets)
        return Events(self.repeats, kinds, targets, self.max_weight, self.unrated_likes)

    @property
    def replay_obstacle(self) -> str | None:
        """The setting that rules out a replay of the log, as the end of a sentence."""
        obstacles = {
            "split=last-item holds out each user's last item": self.split == "last-item",
            "objective=rating takes no notice of time": self.objective == "rating",
            "stack.timed=0 takes no notice of time": not self.stack.timed,
            "stack.rows=in-sample hides no row": self.stack.rows == "in-sample",
            "stack.loss=mse learns from one hidden row at a time": self.stack.loss == "mse",
        }
        return next((cause for cause, holds in obstacles.items() if holds), None)

    @field_validator("horizon", mode="before")
    @classmethod
    def _as_duration(cls, horizon: Any) -> Any:
        if isinstance(horizon, timedelta):
            horizon = f"{horizon.total_seconds():.0f}s"
        return None if horizon is None else format_duration(parse_duration(str(horizon)))

    @field_validator("targets", mode="before")
    @classmethod
    def _one_or_many(cls, targets: Any) -> Any:
        return str(targets).split(",") if isinstance(targets, str | int) else targets

    @model_validator(mode="after")
    def _objective_fits(self) -> Self:
        if self.objective == "rating" and self.min_rating is not None:
            raise ValueError("min_rating is for ranking; objective=rating predicts every rating")
        if (self.horizon or self.split == "time") and (obstacle := self.replay_obstacle):
            asked = "a horizon" if self.horizon else "split=time"
            raise ValueError(f"{asked} cannot be used, since {obstacle}")
        if self.log_ratings and self.objective != "rating":
            raise ValueError("log_ratings is for objective=rating")
        if self.min_rating is None and self.lowest_rating is not None:
            raise ValueError("lowest_rating needs min_rating")
        if self.min_rating is None and self.dislike != DISLIKE:
            raise ValueError("dislike needs min_rating, below which a rating is a dislike")
        for name in ("repeats", "events", "targets"):
            if self.objective == "rating" and getattr(self, name):
                raise ValueError(f"{name} is for ranking; objective=rating has one rating a pair")
        if wrong := [kind for kind in self.targets if self.events.get(kind, 1) <= 0]:
            raise ValueError(f"targets names {wrong[0]!r}, whose weight in events is not above 0")
        return self


def _as_its_kind(member: Any) -> Any:
    if isinstance(member, dict) and isinstance(member.get("kind"), str):
        return find_kind(member["kind"]).settings.model_validate(member)
    return member


Member = Annotated[SerializeAsAny[MemberSettings], BeforeValidator(_as_its_kind)]


class Config(RunSettings):
    members: Annotated[dict[MemberName, Member], Field(min_length=1)]

    @property
    def learners(self) -> dict[str, "LearnerSettings"]:
        """The Bayesian members."""
        bayesian = {name: m for name, m in self.members.items() if m.kind == "bayesian"}
        return cast("dict[str, LearnerSettings]", bayesian)

    @property
    def trending(self) -> str | None:
        """The member that forecasts what everyone will take, if there is one."""
        return next((name for name, m in self.members.items() if m.kind == "trend"), None)

    @property
    def by_context(self) -> str | None:
        """The member that says what suits a context, if there is one."""
        return next((name for name, m in self.members.items() if m.kind == "context"), None)

    @field_validator("members")
    @classmethod
    def _names_are_free(cls, members: dict[str, MemberSettings]) -> dict[str, MemberSettings]:
        if taken := set(members) & set(RESERVED_NAMES):
            raise ValueError(f"a member cannot be called {min(taken)!r}")
        return members

    @model_validator(mode="after")
    def _can_retrieve(self) -> Self:
        headless = [name for name, learner in self.learners.items() if not learner.skip]
        if len(headless) == len(self.members) and (self.stack.shortlist or self.stack.retrieved):
            raise ValueError(
                "with skip=false in every member there is no dot product to retrieve by: "
                "set stack.shortlist=null and stack.retrieved=0"
            )
        return self
