"""Training as a replay of the log.

    fit the members on all before the first cut
    for each period, in order: record its users' candidates, features and outcomes; move on

Every record is out of fold, since nothing after a cut is at hand when it is made. The counts are
brought to every cut, and the members to some. A refresh takes up the loop where its run left off.
"""

import logging
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from bdecf.config.durations import parse_duration
from bdecf.config.protocol import MOST_TESTED, tested_periods
from bdecf.config.run import Config
from bdecf.data.interactions import Interactions
from bdecf.data.moments import Situation
from bdecf.data.periods import Period
from bdecf.data.population import Population
from bdecf.data.seeds import generator
from bdecf.data.splits import Cases
from bdecf.data.timeline import Timeline, positive_gaps, session_gap
from bdecf.distributed.jobs import Workers
from bdecf.members.kinds import find_kind
from bdecf.members.protocol import Task
from bdecf.members.tables import Weights
from bdecf.model.blend import Blend
from bdecf.model.item_signals import ItemSignals
from bdecf.model.members import Members
from bdecf.model.stack import DISAGREEMENT, LATER_STACK, NEXT_STACK
from bdecf.trainers.leaning import first_blend, fitted_blend
from bdecf.training.fit import make_task
from bdecf.training.fit_store import Fit, FitKey, Record
from bdecf.training.folds import Fold, cold_items, without_items
from bdecf.training.progress import Progress
from bdecf.training.questions import Questions, told_the_time
from bdecf.training.read import Inputs
from bdecf.training.records import Records, joined
from bdecf.training.schedule import BRIEF, Schedule, Stop
from bdecf.training.score import examples_of

NEW_ITEMS = 0.05  # of the rows since their fit, past which cheap members are fitted again
FEWEST_FOR_A_BLEND, SAVED = 50, "fold0"
RunFits = Callable[[dict[FitKey, Task], dict[FitKey, Weights]], dict[FitKey, Fit]]
log = logging.getLogger("bdecf")


class Turn(NamedTuple):
    """One period, and the members as they stood at its cut."""

    period: Period
    members: Members
    questions: Questions
    fold: Fold


def first_tested(inputs: Inputs) -> int:
    """The place of the first period that is judged before the stack learns from it."""
    assert inputs.replayed is not None
    count = len(inputs.replayed.periods)
    return count - (min(MOST_TESTED, count) if inputs.earlier else tested_periods(count))


def time_scales(inputs: Inputs, rows: Interactions) -> Timeline:
    """They are those of the first cut, so that a feature means the same at every one."""
    assert inputs.config.horizon is not None and inputs.replayed is not None
    horizon, pause = float(parse_duration(inputs.config.horizon)), session_gap(positive_gaps(rows))
    return Timeline(0, 0, pause, horizon / 2, horizon, inputs.replayed.period_rows)


def counts_at(
    config: Config, rows: Population, scales: Timeline, end: int
) -> tuple[Timeline, ItemSignals]:
    timeline = replace(scales, start=min((end, *rows.census.times)), end=end)
    return timeline, ItemSignals.of(rows, config.min_rating, timeline)


def has_many_new_items(counted: np.ndarray, now: np.ndarray) -> bool:
    """Whether a fit that had the first counts of items is stale at the second."""
    since = now - counted
    return bool(since[counted == 0].sum() > NEW_ITEMS * max(0, since.sum()))


def _stop_at(number: int, tested: int) -> Stop | None:
    """With stale members in its latest records, the stack would count what is new twice over."""
    if number > tested:
        return Stop.LATE
    return {1: Stop.WEIGHED, tested: Stop.TESTED, 0: Stop.FIRST}.get(number)


@dataclass
class Replay:
    inputs: Inputs
    run_fits: RunFits
    workers: Workers
    progress: Progress
    fits: dict[FitKey, Record] = field(default_factory=dict)  # how each went
    weights: dict[str, Weights] = field(default_factory=dict)  # each member's latest
    lengths: np.ndarray | None = None  # of the users' rows, at the last stop
    # The same at each member's last fit, with the time of the latest row.
    learned: dict[str, tuple[np.ndarray, int]] = field(default_factory=dict)
    timeline: Timeline | None = None
    records: list[Records] = field(default_factory=list)  # of each period so far
    counted: np.ndarray = field(init=False)  # the items' rows, when the cheap members were fitted
    # While some items are struck out: which, and the content members' fits without them.
    cold: tuple[np.ndarray, dict[str, Weights]] | None = None

    def __post_init__(self) -> None:
        # For each situation, the weights that pick its records' candidates.
        self.blend = np.tile(first_blend(self.inputs.config), (len(Situation), 1))
        is_refresh = self.inputs.earlier is not None
        self.schedule = Schedule(self.inputs.workload, is_refresh)
        if earlier := self.inputs.earlier:
            members, train = earlier.ensemble.members, self.inputs.train
            self.weights = {name: fits[0] for name, fits in members.weights.items()}
            self.lengths = train.lengths - earlier.unseen(train).lengths
            self.timeline, self.blend = members.timeline, earlier.ensemble.arrays["blend"]
            self.schedule.restore(earlier.ensemble.arrays)
            assert self.timeline is not None
            self.learned = dict.fromkeys(self.weights, (self.lengths, self.timeline.end))

    def turns(self) -> Iterator[Turn]:
        inputs, tested, earlier = self.inputs, first_tested(self.inputs), self.inputs.earlier
        assert inputs.replayed is not None
        if not (periods := inputs.replayed.periods):
            return
        serial = self._first_serial()
        rows = inputs.up_to(periods[0].cut)
        ended = earlier.end_in(inputs.train) if earlier else None
        for number, period in enumerate(periods):
            stop = _stop_at(number, tested)
            fold = Fold(f"cut{number}", rows)
            if not earlier and number in (1, tested // 2, tested):
                self._fit_blend()
            self._expect_from(number)
            # A refresh's first cut needs no fit, since its earlier run ended there.
            if stop and period.cut != ended:
                self._fit(fold, stop)
            if stop and stop is not Stop.WEIGHED:
                self.counted = fold.item_counts
            if number == tested:
                self.cold = None
            elif number == tested // 2 and (items := cold_items(inputs)) is not None:
                self.cold = items, self._fit_kinds(without_items(fold, items), "reads_content")
            rows = inputs.up_to(period.end)
            turn, records = self._turn(fold, period, rows.sample, serial + number)
            # Outcomes reach into the next period, but those before the test never into it.
            limit = periods[tested].cut if number < tested else periods[-1].end
            self.records.append(joined([records, *self._within(turn, limit, serial + number)]))
            work = period.n_cuts * inputs.workload.records(self._n_cuts)
            self.progress.advance(work, f"period {number + 1} of {len(periods)}")
            yield turn
            del turn

    @property
    def unread(self) -> list[str]:
        """The sources of features that the stack's records cannot speak for."""
        resting = self.schedule.resting
        return resting + [DISAGREEMENT] * any(x in self.inputs.config.learners for x in resting)

    @property
    def unseen(self) -> int:
        """The number of the first period that the tested stack has not learned from."""
        return self._first_serial() if self.inputs.earlier else first_tested(self.inputs)

    @property
    def _n_cuts(self) -> int:
        assert self.inputs.replayed is not None
        return sum(period.n_cuts for period in self.inputs.replayed.periods)

    def _expect_from(self, first: int) -> None:
        """Tells `progress` of all the run's work, from this period's fits on."""
        inputs, load, tested = self.inputs, self.inputs.workload, first_tested(self.inputs)
        assert inputs.replayed is not None
        periods = list(enumerate(inputs.replayed.periods))[first:]
        stops = [_stop_at(n, tested) for n, _ in periods if n or not inputs.earlier]
        others = sum(x.n_cuts for _, x in periods) * load.records(max(1, self._n_cuts))
        others += load.stack(False) * (first <= tested and not inputs.earlier) + load.stack(True)
        others += load.test * min(1, len(periods) / max(1, len(inputs.replayed.periods) - tested))
        most, least = (
            sum(map(load.fits, self.schedule.foreseen([*filter(None, stops), Stop.END], share)))
            for share in (1, 0)
        )
        self.progress.expect(others + most, others + least)

    def _first_serial(self) -> int:
        earlier = self.inputs.earlier
        stored = earlier.records.values() if earlier and earlier.records else ()
        return 1 + max((int(own.periods.max(initial=-1)) for own in stored), default=-1)

    def finish(self) -> Members:
        """The members to save, which have read every row."""
        assert self.inputs.replayed is not None
        self._expect_from(len(self.inputs.replayed.periods))
        if resting := self.schedule.resting:
            log.info("Spending little on %s, which add nothing here.", ", ".join(resting))
        self._fit(fold := Fold(SAVED, self.inputs.population), Stop.END)
        return self._members(fold, fold.population.end)

    def _within(self, turn: Turn, limit: int, serial: int) -> Iterator[Records]:
        """Of a period's inner cuts. Those that `limit` cuts short calibrate nothing."""
        period, up_to = turn.period, self.inputs.up_to
        for part, window in enumerate(period.windows(limit)[1:], 1):
            fold = Fold(f"{turn.fold.name}_{part}", up_to(window.cut))
            _, records = self._turn(fold, window, up_to(window.end).sample, serial)
            is_short = window.end - window.cut < period.end - period.cut
            short = {"calibrates": False} if is_short else {}
            yield {name: x.marked(reported=False, **short) for name, x in records.items()}

    def _turn(
        self, fold: Fold, period: Period, whole: Interactions, serial: int
    ) -> tuple[Turn, Records]:
        """`whole` are the rows up to the period's end."""
        if has_many_new_items(self.counted, fold.item_counts):
            self.weights |= self._fit_kinds(fold, "cheap")
            self.counted = fold.item_counts
        asked = [self._members(fold, period.cut)]
        if self.cold is not None:
            items, weights = self.cold
            asked.append(self._members(without_items(fold, items), period.cut, weights))
        assert whole.times is not None
        is_new = whole.times > period.cut
        if earlier := self.inputs.earlier:  # which may have learned a row under another time
            is_new &= ~whole.among(earlier.keys)
        questions = Questions.of(self.inputs.config, fold.rows, whole, is_new)
        return Turn(period, asked[0], questions, fold), self._records(
            asked, questions, serial, len(fold.population)
        )

    def _fit(self, fold: Fold, stop: Stop) -> None:
        lengths, tasks, starts = fold.rows.lengths, {}, {}
        new_rows = 0 if self.lengths is None else 1 - int(self.lengths.sum()) / len(fold.rows)
        for name, effort in self.schedule.efforts(stop, new_rows).items():
            task = replace(make_task(self.inputs, name, fold), effort=effort)
            if name in self.learned:
                before, end = self.learned[name]
                task = replace(task, changed_users=lengths > before, changed_after=end)
            tasks[name, fold.name], self.learned[name] = task, (lengths, fold.population.end)
            if name in self.weights and self.schedule.carries_on(name):
                starts[name, fold.name] = self.weights[name]
        self.weights |= self._run(tasks, starts)
        if stop is not Stop.WEIGHED:
            self.lengths = lengths

    def _fit_blend(self) -> None:
        for name, examples in joined(self.records).items():
            if examples.answerable.sum() >= FEWEST_FOR_A_BLEND:
                own = (np.arange(len(Situation)) == Situation.LATER) == (name == LATER_STACK)
                self.blend[own], scale = fitted_blend(self.inputs.config, examples)
                self.schedule.weigh(self.blend[own][0], scale)

    def _fit_kinds(self, fold: Fold, trait: str) -> dict[str, Weights]:
        members = self.inputs.config.members
        names = [name for name in members if getattr(find_kind(members[name].kind), trait)]
        tasks = {(name, fold.name): make_task(self.inputs, name, fold) for name in names}
        return self._run({key: replace(x, effort=BRIEF) for key, x in tasks.items()}, {})

    def _run(self, tasks: dict[FitKey, Task], starts: dict[FitKey, Weights]) -> dict[str, Weights]:
        fits = self.run_fits(tasks, starts)
        self.fits |= {key: fit.record for key, fit in fits.items()}
        return {name: fit.weights for (name, _), fit in fits.items()}

    def _members(self, fold: Fold, end: int, others: dict[str, Weights] | None = None) -> Members:
        config, self.timeline = (
            self.inputs.config,
            self.timeline or time_scales(self.inputs, fold.rows),
        )
        timeline, signals = counts_at(config, fold.population, self.timeline, end)
        weights = {name: [(self.weights | (others or {}))[name]] for name in config.members}
        return Members(config, weights, fold.item_counts, timeline, signals=signals)

    def _records(
        self, asked: list[Members], questions: Questions, serial: int, rows: int
    ) -> Records:
        """The first of `asked` are the period's members. Any others have some items struck out."""
        config, timeline = self.inputs.config, asked[0].timeline
        assert timeline is not None
        stack, rng = config.stack, generator(config.seed, "records", len(questions.before))
        parts = max(self._n_cuts, stack.periods if self.inputs.earlier else 0)
        known = questions.next_rows(-(-stack.max_rows // parts), rng)
        new = questions.newcomers(-(-stack.newcomers // parts), rng)
        groups: list[tuple[str, Cases]] = [
            (NEXT_STACK, told_the_time(known, timeline)),
            (NEXT_STACK, told_the_time(new, timeline)),
            (LATER_STACK, questions.returns(stack.timed, rng)),
        ]
        groups = [(name, cases) for name, cases in groups if len(cases)]
        found, place = [], {"periods": serial, "rows_before": rows}
        for members in asked:
            shared, is_plain = self.workers.share(members), members is asked[0]
            others = members.listable, self.workers.share(Blend.of(members, self.blend))
            scored = examples_of([(shared, cases, *others) for _, cases in groups], self.workers)
            found += [
                {name: own.marked(**place, calibrates=is_plain, reported=is_plain)}
                for (name, _), own in zip(groups, scored, strict=True)
            ]
        return joined(found)
