"""What a run tells whoever is watching: how far the whole of it has come, and how long is left."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import islice
from typing import TypeVar

T = TypeVar("T")
# A run's pace is known once it has done this share of its work, or has run for this many seconds.
PACED_SHARE, SURELY_PACED, PACED_SECONDS = 0.05, 0.2, 30
LINE_SHARE, LINE_SECONDS = 0.1, 300  # between one plain line and the next
log = logging.getLogger("bdecf")


class Progress:
    """Plain lines through the "bdecf" logger. The command line draws a bar instead, if it can.

    Work is in the units of `training.workload`. Only the pace so far turns it into time.
    """

    def __init__(self, clock: Callable[[], float] = time.perf_counter) -> None:
        self.clock, self.seconds = clock, dict[str, float]()
        self.done = self.total = self.least = 0.0
        self.planned: float | None = None  # the time at which work was first expected
        self.began: tuple[float, float] | None = None  # the time and the work at the first report
        self.told: tuple[float, float] | None = None  # the share and the time of the last line

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        start = self.clock()
        yield
        self.seconds[name] = self.seconds.get(name, 0.0) + self.clock() - start

    def staged(self, name: str, steps: Iterator[T]) -> Iterator[T]:
        """The work of making each step is a stage, and what the caller does with it is not."""
        while True:
            with self.stage(name):
                step = list(islice(steps, 1))
            if not step:
                return
            yield step.pop()

    def expect(self, left: float, least: float | None = None) -> None:
        """This much work is left, or only `least` if the learners turn out to add little."""
        self.planned = self.clock() if self.planned is None else self.planned
        self.total, self.least = self.done + left, self.done + (left if least is None else least)

    def skip(self, work: float) -> None:
        """It was expected, but an earlier command has done it."""
        self.total, self.least = self.total - work, self.least - work

    def advance(self, work: float, doing: str) -> None:
        self.done += work
        if not 0 < self.done < self.total:
            return
        # The first work comes with imports and compiling, so the pace is that of what follows.
        began, first = self.began = self.began or (self.clock(), self.done)
        share, elapsed, timed = self.done / self.total, self.clock() - began, self.done - first
        # Jobs that began side by side end so too, and would seem to have taken no time.
        enough = PACED_SHARE if elapsed >= began - (self.planned or 0) else SURELY_PACED
        if not timed or not (timed >= enough * self.total or elapsed >= PACED_SECONDS):
            return
        most, least = (
            duration(elapsed * (x - self.done) / timed) for x in (self.total, self.least)
        )
        left = f"about {most} left"
        if self.told is None:
            fewer = f", or {least} if the learners add little" if least != most else ""
            log.info("This run needs about %s more%s.", most, fewer)
            self.told = share, elapsed
        self.show(share, elapsed, left, doing)

    def show(self, share: float, elapsed: float, left: str, doing: str) -> None:
        assert self.told is not None
        if share >= self.told[0] + LINE_SHARE or elapsed >= self.told[1] + LINE_SECONDS:
            log.info("%d%%, %s: %s", 100 * share, left, doing)
            self.told = share, elapsed

    def epoch(self, fit: str, done: int, epochs: int, figures: dict[str, float]) -> None:
        """A trainer's first figure is its main one."""
        main = next((f", {name} {value:.4g}" for name, value in figures.items()), "")
        log.debug("%s: epoch %d of %d%s", fit, done, epochs, main)

    def finish(self) -> None:
        stages = ", ".join(f"{name} {x:.0f}" for name, x in self.seconds.items())
        log.info("Done in %s. Seconds by stage: %s.", duration(sum(self.seconds.values())), stages)


class Quiet(Progress):
    """For a run that is one part of a longer command."""

    def advance(self, work: float, doing: str) -> None:
        pass


def duration(seconds: float) -> str:
    """No more exact than a forecast is.

    >>> [duration(x) for x in (0.2, 47, 200, 9000)]
    ['5 s', '50 s', '3 min', '2.5 h']
    """
    if seconds < 90:
        return f"{5 * -(-max(seconds, 1) // 5):.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"
