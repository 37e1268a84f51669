"""The `bdecf` command."""

import sys

import typer

from bdecf.cli import serving, training
from bdecf.cli.console import errors, log_to_console, plain
from bdecf.errors import BdecfError

app = typer.Typer(
    help="A recommender that knows how sure it is.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (
    training.inspect,
    training.train,
    training.evaluate,
    serving.predict,
    serving.recommend,
    serving.similar,
    serving.update,
):
    app.command()(command)


def main(arguments: list[str] | None = None) -> None:
    log_to_console()
    try:
        app(arguments, prog_name="bdecf")
    except BdecfError as error:
        errors.print("Error:", "\n".join(map(plain, str(error).split("\n"))))
        sys.exit(1)
