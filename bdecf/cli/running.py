"""Running a command, so that a mistake of the user's ends in a message and not a traceback."""

import sys

import typer

from bdecf.cli.console import errors, log_to_console, plain
from bdecf.errors import BdecfError


def make_app(description: str | None = None) -> typer.Typer:
    return typer.Typer(
        help=description,
        no_args_is_help=description is not None,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )


def run_app(app: typer.Typer, arguments: list[str] | None, name: str) -> None:
    """Returns if the command succeeds, and exits if not."""
    log_to_console()
    try:
        app(arguments, prog_name=name)
    except BdecfError as error:
        errors.print("Error:", "\n".join(map(plain, str(error).split("\n"))))
        sys.exit(1)
    except SystemExit as ending:
        if ending.code:
            raise
