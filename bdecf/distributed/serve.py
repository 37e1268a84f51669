"""The HTTP app as a Ray Serve deployment, for more than one machine. See cluster/serve.yaml."""

import os
from pathlib import Path

import ray
from fastapi import FastAPI
from pydantic import BaseModel, ConfigDict
from ray import serve

from bdecf.distributed.environment import store_variables
from bdecf.distributed.ray_internals import bind_replica_to
from bdecf.errors import InputError
from bdecf.io.remote import as_path
from bdecf.server.access import VARIABLE, is_loopback, read_token
from bdecf.server.app import make_app
from bdecf.server.live import LiveModel


class Arguments(BaseModel):
    """Those of `bdecf serve`. The paths and the token's variable are read on each replica."""

    model_config = ConfigDict(extra="forbid")

    folder: Path
    token_file: Path | None = None
    no_token: bool = False
    store: Path | None = None  # none by default, or replicas on two nodes would each keep a half
    impressions: bool = False


def build(arguments: Arguments) -> serve.Application:
    """Each replica loads the export and watches its folder."""
    variables = store_variables()

    def app() -> FastAPI:
        os.environ.update(variables)
        token = read_token(arguments.token_file, arguments.no_token)
        if token is None and not arguments.no_token:
            raise InputError(
                "A replica cannot tell who can reach Ray's proxy, so it needs a token. Give "
                f"`token_file`, set {VARIABLE} on every node, or waive it with `no_token: true`."
            )
        if is_loopback(node := ray.util.get_node_ip_address()):
            bind_replica_to(node)
        return make_app(
            LiveModel(as_path(arguments.folder), arguments.store, arguments.impressions), token
        )

    return serve.deployment(serve.ingress(app)(), name="bdecf").bind()
