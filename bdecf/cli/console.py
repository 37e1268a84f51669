"""The terminal. Ids and titles come from users' files, so nothing printed is read as markup."""

import logging

from rich.console import Console

from bdecf.io.printable import plain

output = Console(markup=False, emoji=False, highlight=False, soft_wrap=True)
errors = Console(markup=False, emoji=False, highlight=False, soft_wrap=True, stderr=True)


class _ConsoleHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        errors.print(plain(record.getMessage()))


def log_to_console() -> None:
    log = logging.getLogger("bdecf")
    log.handlers, log.propagate = [_ConsoleHandler()], False
    log.setLevel(logging.INFO)
