"""The command that serves a model over HTTP."""

import os
import signal
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from bdecf.cli import options as shared


def serve(
    folder: Annotated[
        Path, Argument(metavar="RUN", help="A run, a model or an export.", callback=shared.expanded)
    ],
    port: Annotated[int, Option(help="The port, or 0 for any free one.")] = 8000,
    host: Annotated[str, Option(help="The address. All but loopback need a token.")] = "127.0.0.1",
    token_file: Annotated[
        Path | None, Option(help="A file with the bearer token, in place of BDECF_TOKEN.")
    ] = None,
    no_token: Annotated[
        bool, Option("--no-token", help="Let anyone who can reach --host ask.")
    ] = False,
    store: Annotated[
        Path | None, Option(help="The file for posted events and items, if not RUN.live.sqlite.")
    ] = None,
    impressions: Annotated[
        bool, Option("--impressions", help="Log each list in the store, for `evaluate`.")
    ] = False,
) -> None:
    """Answer HTTP requests from the model in RUN, and switch when a new one is saved there."""
    # One request's work is too small to share. NumPy reads this as it is imported.
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    # For a server, SIGTERM is the usual end and no failure.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    from bdecf.server.server import serve_model

    serve_model(
        shared.as_run(folder),
        host,
        port,
        token_file,
        no_token,
        store and store.expanduser(),
        impressions,
    )
