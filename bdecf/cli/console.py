"""The terminal. Ids and titles come from users' files, so nothing printed is read as markup."""

import logging

from rich.console import Console

output = Console(markup=False, emoji=False, highlight=False, soft_wrap=True)
errors = Console(markup=False, emoji=False, highlight=False, soft_wrap=True, stderr=True)


def plain(text: object) -> str:
    r"""Text with its control characters spelled out, so that a terminal shows them.

    >>> print(plain("\x1b[31mred\n"))
    \x1b[31mred\n
    """
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in str(text))


class _ConsoleHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        errors.print(plain(record.getMessage()))


def log_to_console() -> None:
    log = logging.getLogger("bdecf")
    log.handlers, log.propagate = [_ConsoleHandler()], False
    log.setLevel(logging.INFO)
