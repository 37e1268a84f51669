"""Failures whose message is meant for the user, and needs no traceback."""


class BdecfError(Exception):
    """Base of every error that bdecf raises on purpose."""


class InputError(BdecfError, ValueError):
    """A file, id, setting or model folder cannot be used as given."""


class TrainingError(BdecfError, RuntimeError):
    """A fit diverged, kept failing, or cannot get the resources it needs."""


class BadValue(InputError):
    """The value at `index` is unusable. The caller may know its file, line and column."""

    def __init__(self, index: int, problem: str) -> None:
        super().__init__(index, problem)
        self.index = index
        self.problem = problem

    def __str__(self) -> str:
        return self.problem
