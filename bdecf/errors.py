"""Failures whose message is meant for the user, and needs no traceback."""


class BdecfError(Exception):
    """Base of every error that bdecf raises on purpose."""


class InputError(BdecfError, ValueError):
    """A file, id, setting or model folder cannot be used as given."""


class TrainingError(BdecfError, RuntimeError):
    """A fit diverged, kept failing, or cannot get the resources it needs."""
