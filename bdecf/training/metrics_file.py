"""What metrics.json must hold for the tables and the report to be made. Other keys may be added."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from bdecf.errors import InputError
from bdecf.io.files import read_json

T = TypeVar("T")
Named = Annotated[dict[str, T], Field(min_length=1)]
Some = Annotated[list[T], Field(min_length=1)]
Figures = Named[Named[float | None]]  # by row, then column
Share = Annotated[str, Field(pattern=r"^[01](\.[0-9]+)?$")]


class Part(BaseModel):
    model_config = ConfigDict(strict=True)


class Interval(Part):
    value: float
    low: float
    high: float


class Promise(Part):
    promised: float
    real: float


class Visit(Part):
    expected: float
    taken: float


class Calibration(Promise):
    error: float
    visit: Visit | None = None


class Group(Part):
    count: int
    models: Named[float]


class Segment(Part):
    users: int
    targets: int
    unlistable: int
    verdict: str
    models: Figures
    intervals: Named[Interval]
    calibration: dict[str, Calibration] = {}
    by_history: dict[str, Group]
    by_popularity: dict[str, Group]
    by_repeat: dict[str, Group] = {}
    by_period: dict[str, Group] = {}

    @model_validator(mode="after")
    def _same_models(self) -> Self:
        tables = self.by_history, self.by_popularity, self.by_repeat, self.by_period
        groups = [group for table in tables for group in table.values()]
        for names in (set(self.intervals), *(set(group.models) for group in groups)):
            if names != set(self.models):
                raise ValueError("its tables name different models")
        return self


class Later(Part):
    cut: str
    k: Some[int]
    when: str
    segments: Annotated[dict[Literal["returning"], Segment], Field(min_length=1)]


class NoLater(Part):
    note: str
    segments: Annotated[dict[str, Any], Field(max_length=0)]


class Lists(Part):
    k: Some[int]
    when: str
    segments: Annotated[
        dict[Literal["returning", "new", "new_with_history"], Segment], Field(min_length=1)
    ]

    @model_validator(mode="after")
    def _calibrated(self) -> Self:
        if any(str(self.k[0]) not in segment.calibration for segment in self.segments.values()):
            raise ValueError("a segment lacks its calibration")
        return self


class Signal(Part):
    surer_when: str
    auroc: float | None
    hit_rate_by_coverage: Annotated[dict[Share, float], Field(min_length=1)]
    calibration_error: float


class RankingTest(Part):
    cases: int
    catalogue_cases: int
    lists: Lists = Field(default=None)  # type: ignore[assignment]  # absent, but never null
    sampled: Figures
    catalogue: Figures
    confidence: Named[Signal]
    calibration: Some[Promise]


class ListsTest(Part):
    """Of periods in which no known user took a known item."""

    model_config = ConfigDict(extra="forbid")
    lists: Lists


class RatingTest(Part):
    cases: int
    errors: Figures
    intervals: Figures


class Data(Part):
    users: int
    items: int
    rows: int
    fingerprint: str
    columns: dict[str, str]
    notes: list[str]


class Fit(Part):
    member: str
    seconds: float
    worker: str
    curve: list[dict[str, float]]


class Metrics(Part):
    objective: Literal["ranking", "rating"]
    data: Data
    validation: Figures | Annotated[dict[str, None], Field(max_length=0)]
    later: Later | NoLater | None = None
    seconds: dict[str, float]
    fits: Some[Fit]


class RankingMetrics(Metrics):
    test: RankingTest | ListsTest | None


class RatingMetrics(Metrics):
    test: RatingTest | None


def read_metrics(path: Path) -> dict[str, Any]:
    metrics = read_json(path)
    rating = metrics.get("objective") == "rating"
    try:
        (RatingMetrics if rating else RankingMetrics).model_validate(metrics)
    except ValidationError as error:
        problem = error.errors()[0]
        where = ".".join(str(key) for key in problem["loc"] if key not in ("Later", "RankingTest"))
        raise InputError(
            f"{path} is damaged at {where}: {problem['msg']}. Delete it, and the same "
            "`bdecf train` command writes it again from the stored fits."
        ) from None
    return metrics
