"""The HTTP app as a Ray Serve deployment, for more than one machine. See cluster/serve.yaml."""

from pathlib import Path

import ray
from fastapi import FastAPI
from pydantic import BaseModel, ConfigDict
from ray import serve
from ray.serve._private import replica

from bdecf.errors import InputError
from bdecf.serving.http.access import VARIABLE, is_loopback, read_token
from bdecf.serving.http.app import make_app
from bdecf.serving.http.live import LiveExport


class Arguments(BaseModel):
    """Those of `bdecf serve`. The paths and the token's variable are read on each replica."""

    model_config = ConfigDict(extra="forbid")

    folder: Path
    token_file: Path | None = None
    no_token: bool = False


def build(arguments: Arguments) -> serve.Application:
    """Each replica loads the export and watches its folder."""

    def app() -> FastAPI:
        token = read_token(arguments.token_file, arguments.no_token)
        if token is None and not arguments.no_token:
            raise InputError(
                "A replica cannot tell who can reach Ray's proxy, so it needs a token. Give "
                f"`token_file`, set {VARIABLE} on every node, or waive it with `no_token: true`."
            )
        _keep_to_loopback()
        return make_app(LiveExport(arguments.folder.expanduser()), token)

    return serve.deployment(serve.ingress(app)(), name="bdecf").bind()


def _keep_to_loopback() -> None:
    """A replica opens a gRPC port on every interface, even in a Ray that is bound to loopback.

    No setting changes that, and it happens just after the app is built.
    """
    node = ray.util.get_node_ip_address()
    if is_loopback(node):
        add_port, host = replica.add_port_to_grpc_server, f"[{node}]" if ":" in node else node
        replica.add_port_to_grpc_server = lambda server, address: add_port(
            server, address.replace("[::]", host)
        )
