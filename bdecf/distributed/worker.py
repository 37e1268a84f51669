"""The actor that runs jobs. It keeps its GPU for life, which a reused task process does not."""

import os
import socket
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import ray
import torch

from bdecf.distributed.jobs import Job, Placement, perform


@dataclass(frozen=True)
class Shared:
    """Stands for a value in the object store."""

    reference: Any


def this_placement() -> Placement:
    cards = ray.get_gpu_ids()
    # Ray's GPUs may be pretend ones, or ones that this build of torch cannot drive.
    device = torch.device("cuda" if cards and torch.cuda.is_available() else "cpu")
    return Placement(device, socket.gethostname(), str(cards[0]) if cards else None, os.getpid())


class Worker:
    def __init__(self, threads: int, placement: Placement | None = None) -> None:
        self.threads, self.placement = threads, placement or this_placement()
        self.fetched: dict[Shared, Any] = {}

    def locate(self) -> tuple[str, Placement]:
        return ray.get_runtime_context().get_node_id(), self.placement

    def run(self, job: Job) -> Iterator[Any]:
        # The last job's values are kept, so a run of shards builds its scorers only once.
        wanted = [arg for arg in job.args if isinstance(arg, Shared)]
        self.fetched = {key: self.fetched[key] for key in wanted if key in self.fetched}
        self.fetched |= {key: ray.get(key.reference) for key in wanted if key not in self.fetched}
        args = tuple(self.fetched[arg] if isinstance(arg, Shared) else arg for arg in job.args)
        yield from perform(replace(job, args=args), self.placement, self.threads)
