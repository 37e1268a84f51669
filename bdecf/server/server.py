"""Running the app in this process, on uvicorn."""

import gc
import logging
import socket
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from bdecf.errors import InputError
from bdecf.server.access import VARIABLE, is_loopback, read_token

GRACE_SECONDS = 10  # for requests that are under way when the server is stopped
log = logging.getLogger("bdecf")


def serve_model(
    folder: Path,
    host: str,
    port: int,
    token_file: str | Path | None,
    no_token: bool,
    store: Path | None,
    impressions: bool,
) -> None:
    """Returns when the process is interrupted."""
    if not (isinstance(port, int) and 0 <= port < 1 << 16):
        raise InputError(f"The port must be a whole number from 0 to 65535, not {port!r}.")
    token = read_token(token_file, no_token)
    if token is None and not (no_token or is_loopback(host)):
        raise InputError(
            f"Other machines may reach {host!r}, so the server needs a token. Set {VARIABLE}, or "
            "give --token-file. To let anyone who can reach it read users' lists, pass --no-token."
        )
    with _importing(), ThreadPoolExecutor(1) as pool:
        from bdecf.server.live import LiveModel, store_beside

        # Checking its files leaves the GIL free.
        loading = pool.submit(LiveModel, folder, store or store_beside(folder), impressions)
        import uvicorn

        from bdecf.server.app import make_app

    live = loading.result()
    config = uvicorn.Config(
        make_app(live, token),
        lifespan="on",
        ws="none",
        log_config=None,
        log_level="warning",
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_graceful_shutdown=GRACE_SECONDS,
    )
    with _listen(host, port) as listener:
        address, port = listener.getsockname()[:2]
        url = f"http://[{address}]:{port}" if ":" in address else f"http://{address}:{port}"
        access = "with" if token else "without"
        log.info("Serving the model %s, %s a token, at %s", live.current.id, access, url)
        try:
            uvicorn.Server(config).run([listener])
        except KeyboardInterrupt:  # which uvicorn raises again once it has shut down
            log.info("Stopped.")


@contextmanager
def _importing() -> Iterator[None]:
    """Modules live for ever, and the collector would spend a fifth of the start on them."""
    gc.disable()
    try:
        yield
    except ModuleNotFoundError as error:
        raise InputError(f"The server needs {error.name}: install bdecf's extra `serve`.") from None
    finally:
        gc.freeze()
        gc.enable()


def _listen(host: str, port: int) -> socket.socket:
    """uvicorn would log a failure and exit, and would not tell which free port it took."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except (OSError, TypeError) as error:  # the latter for a name that cannot be encoded
        raise InputError(f"Cannot listen on port {port} of {host!r}: {error}") from None
    # Connections inherit it. Without it, a reply's body can wait 40 ms behind its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
