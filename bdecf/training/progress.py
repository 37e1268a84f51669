"""What a run tells whoever is watching."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from typing import TypeVar

T = TypeVar("T")
log = logging.getLogger("bdecf")


class Progress:
    """Plain lines through the "bdecf" logger. The command line draws bars instead, if it can."""

    def __init__(self) -> None:
        self.seconds: dict[str, float] = {}

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        seconds = time.perf_counter() - start
        self.seconds[name] = self.seconds.get(name, 0.0) + seconds
        log.info("%s: %.1f s", name.capitalize(), seconds)

    def staged(self, name: str, steps: Iterator[T]) -> Iterator[T]:
        """The work of making each step is a stage, and what the caller does with it is not."""
        while True:
            with self.stage(name):
                step = list(islice(steps, 1))
            if not step:
                return
            yield step.pop()

    def epoch(self, fit: str, done: int, epochs: int, figures: dict[str, float]) -> None:
        log.info("%s: epoch %d of %d, %s", fit, done, epochs, headline(figures))


def headline(figures: dict[str, float]) -> str:
    """A trainer's first figure, which is its main one."""
    return next((f"{name} {value:.4g}" for name, value in figures.items()), "")
