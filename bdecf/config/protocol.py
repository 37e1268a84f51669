"""Whether a run learns by replaying its log, and for how long its lists are taken to live."""

from typing import Generic, NamedTuple

from bdecf.config.decisions import S
from bdecf.config.durations import parse_duration
from bdecf.config.run import RunSettings
from bdecf.data.interactions import Interactions
from bdecf.data.periods import Activity, Period
from bdecf.data.timeline import has_calendar
from bdecf.errors import InputError

ROUND_HORIZONS = "1s 10s 1min 5min 15min 30min 1h 2h 3h 6h 12h 1D 2D 3D 5D 7D 14D 30D 90D 180D 365D"
# A replay has many periods, so each needs fewer users than one fold does. Its steps are smaller.
REPLAY_STACK = {
    "steps": 900,
    "max_rows": 4000,
    "timed": 600,
    "newcomers": 1500,
    "retrieved": 64,
    "learning_rate": 0.02,
}
REPLAY_EVALUATION = {"max_rows": 2000, "catalogue_rows": 3000}
MOST_TESTED = 4  # periods
WANTED_PERIODS = 4  # of `stack.timed` users each, which the replay goes further back for


class Replayed(NamedTuple):
    periods: list[Period]  # oldest first
    period_rows: float  # in an average one


class Protocol(NamedTuple, Generic[S]):
    settings: S  # with `split` and `horizon` decided
    replayed: Replayed | None  # None under split=last-item
    notes: list[str]


def choose_protocol(settings: S, rows: Interactions) -> Protocol[S]:
    """`rows` are the training rows."""
    obstacle, notes = settings.replay_obstacle or _obstacle_in(rows), []
    if obstacle is None:
        timed = with_replay_defaults(settings)
        activity = Activity(rows, settings.min_rating)
        horizon = settings.horizon or _rounded(activity.natural_horizon())
        timed = timed.model_copy(update={"split": "time", "horizon": horizon})
        if len(periods := _periods(timed, activity, None)) > 1:
            replayed = Replayed(periods, activity.share_of(periods) * len(rows))
            return Protocol(timed, replayed, [_of_the_replay(settings, horizon, len(periods))])
        obstacle = "too few users are spread over the log's time to replay it"
        notes.append(f"Each user's last item is held out, since {obstacle}.")
    if settings.split == "time" or settings.horizon:
        asked = "--horizon" if settings.horizon else "split=time"
        raise InputError(f"{asked} cannot be used, since {obstacle}.")
    return Protocol(settings.model_copy(update={"split": "last-item"}), None, notes)


def with_replay_defaults(settings: S) -> S:
    stack = settings.stack.with_defaults(**REPLAY_STACK)
    evaluation = settings.evaluation.with_defaults(**REPLAY_EVALUATION)
    return settings.model_copy(update={"stack": stack, "evaluation": evaluation, "folds": 1})


def tested_periods(count: int) -> int:
    return min(MOST_TESTED, -(-count // 3))


def periods_since(settings: RunSettings, rows: Interactions, since: int) -> list[Period]:
    """For a refresh of a run that ended at this time."""
    return _periods(settings, Activity(rows, settings.min_rating), since)


def _periods(settings: RunSettings, activity: Activity, since: int | None) -> list[Period]:
    assert settings.horizon is not None
    stack, horizon = settings.stack, parse_duration(settings.horizon)
    return activity.periods(horizon, stack.periods, WANTED_PERIODS * stack.timed, since)


def _obstacle_in(rows: Interactions) -> str | None:
    return None if has_calendar(rows) else "the rows have no dates"


def _rounded(length: float) -> str:
    """Mostly down, since lists that are taken to live too long miss what is rising."""
    horizons = ROUND_HORIZONS.split()
    return next((x for x in horizons[::-1] if parse_duration(x) <= 1.1 * length), horizons[0])


def _of_the_replay(given: RunSettings, horizon: str, periods: int) -> str:
    replay = f"The stack learns from a replay of the log's last {periods} periods."
    if given.folds > 1:
        replay += " It has no folds of users; for those, pass --set split=last-item."
    if given.horizon:
        return f"Lists live for {horizon}. {replay}"
    return (
        f"Chose a horizon of {horizon} from the data: lists are taken to be shown for that long "
        f"before the next refresh. To say otherwise, pass --horizon. {replay}"
    )
