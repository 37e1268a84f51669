"""Checking that every node reaches a run's partitions and data, before any rows are read."""

import logging
import socket
import uuid
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from bdecf.data.sums import Mapper
from bdecf.distributed.environment import environment, store_variables
from bdecf.errors import InputError
from bdecf.io.files import write_text, writing_to

T = TypeVar("T")
log = logging.getLogger("bdecf")


def not_shared(path: Path) -> InputError:
    return InputError(
        f"The node {socket.gethostname()} does not share {path} with the driver. With rows in "
        "partitions, every node reads the data and writes to the run's folder, so put both in an "
        "object store or on a disk that all nodes mount at the same path."
    )


@dataclass(frozen=True)
class Probe:
    marker: Path  # a new file, since a node may have a folder of its own by the same name
    data: Path | None
    variables: dict[str, str]

    def check(self) -> None:
        if not self.marker.exists():
            raise not_shared(self.marker.parent.parent)
        if self.data is not None and not self.data.exists():
            raise not_shared(self.data)

    def problem(self) -> str | None:
        try:
            with environment(self.variables):
                self.check()
                write_text(self.marker.with_name(uuid.uuid4().hex), "")
        except (InputError, OSError) as error:
            host = socket.gethostname()
            return str(error) if host in str(error) else f"On the node {host}: {error}"
        return None

    def before(self, function: Callable[[Any], T], value: Any) -> T:
        self.check()
        return function(value)


def on_shared_storage(mapper: Mapper, folder: Path, data: Path | None) -> Mapper:
    """Checks the nodes now, and gives a mapper whose tasks check any that join later.

    `folder` lies in the run's, and is left with a few empty files.
    """
    if mapper is map:
        return mapper
    probe = Probe(folder / uuid.uuid4().hex, data, store_variables())
    with writing_to(folder):
        folder.mkdir(parents=True, exist_ok=True)
    write_text(probe.marker, "")
    if problems := [problem for problem in _on_workers_nodes(probe.problem) if problem]:
        raise InputError(problems[0])

    def checking(function: Callable[[Any], T], values: Sequence[Any], /) -> Iterable[T]:
        return mapper(partial(probe.before, function), values)

    return checking


def _on_workers_nodes(function: Callable[[], T]) -> list[T]:
    import ray

    from bdecf.distributed.capacity import JOINING_SECONDS, settled_capacity
    from bdecf.distributed.liveness import run_on

    cluster = settled_capacity()
    if cluster.cards and not ray.cluster_resources().get("GPU"):
        # Or the head would do all the reading before the first of the fits' nodes came.
        log.info("Waiting for a node with a GPU, to check that it reaches the run's folder.")
        request = ray.remote(lambda: None).options(num_cpus=0, num_gpus=0.01).remote()
        ray.wait([request], timeout=JOINING_SECONDS)
        ray.cancel(request)
    nodes = {node["NodeID"] for node in ray.nodes() if node["Resources"].get("CPU")}
    return list(run_on(nodes - {ray.get_runtime_context().get_node_id()}, function).values())
