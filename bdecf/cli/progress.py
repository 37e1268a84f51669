"""A live bar for each fit."""

from collections.abc import Iterator
from contextlib import contextmanager

from rich import progress as bars

from bdecf.cli.console import errors
from bdecf.training.progress import Progress, headline


class LiveProgress(Progress):
    def __init__(self) -> None:
        super().__init__()
        self.tasks: dict[str, bars.TaskID] = {}
        self.bars = bars.Progress(
            bars.TextColumn("{task.description}", markup=False),
            bars.BarColumn(),
            bars.TextColumn("{task.fields[figure]}", markup=False),
            console=errors,
            transient=True,
        )

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        with super().stage(name), self.bars:
            self.bars.add_task(name.capitalize(), total=None, figure="")
            yield
        for task in self.bars.task_ids:
            self.bars.remove_task(task)
        self.tasks.clear()

    def epoch(self, fit: str, done: int, epochs: int, figures: dict[str, float]) -> None:
        if fit not in self.tasks:
            self.tasks[fit] = self.bars.add_task(f"  {fit}", total=epochs, figure="")
        self.bars.update(self.tasks[fit], completed=done, figure=headline(figures))
        if done == epochs:  # a replay makes more fits than a terminal has lines
            self.bars.remove_task(self.tasks.pop(fit))


def make_progress() -> Progress:
    return LiveProgress() if errors.is_terminal else Progress()
