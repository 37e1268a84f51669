"""One live bar for the whole run."""

from collections.abc import Iterator
from contextlib import contextmanager

from rich import progress as bars

from bdecf.cli.console import errors
from bdecf.training.progress import Progress


class LiveProgress(Progress):
    def __init__(self) -> None:
        super().__init__()
        self.bars = bars.Progress(
            bars.BarColumn(),
            bars.TaskProgressColumn(),
            bars.TextColumn("{task.description}", markup=False),
            console=errors,
            transient=True,
        )
        self.task = self.bars.add_task("", total=None)

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        if self.told is None:
            self.bars.update(self.task, description=name.capitalize())
        with super().stage(name), self.bars:
            yield

    def show(self, share: float, elapsed: float, left: str, doing: str) -> None:
        self.bars.update(self.task, total=1, completed=share, description=f"{left}: {doing}")


def make_progress() -> Progress:
    return LiveProgress() if errors.is_terminal else Progress()
