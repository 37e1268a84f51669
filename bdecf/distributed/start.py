"""The one way in: workers for a run, on Ray or without it."""

import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import partial

from bdecf.data.sums import Mapper
from bdecf.distributed.jobs import InProcess, Workers
from bdecf.errors import InputError


def runs_here(address: str | None) -> bool:
    """Whether the workers will be on this machine, as far as can be told without Ray."""
    return address is None and not ("ray" in sys.modules and sys.modules["ray"].is_initialized())


@contextmanager
def open_workers(
    address: str | None, most: int | None, threads: int = 1, deterministic: bool = False
) -> Iterator[Workers]:
    """At most `most` jobs run at once. With 0 they run in this process, and Ray is not imported."""
    if most is not None and most < 0:
        raise InputError(f"workers must be 0 or more, not {most}.")
    if most == 0:
        if address:
            raise InputError("workers=0 runs without Ray, so it takes no address.")
        yield InProcess(threads, deterministic)
        return
    from bdecf.distributed.pool import Pool
    from bdecf.distributed.session import ray_session

    with ray_session(address), closing(Pool(threads, most, deterministic)) as pool:
        yield pool


@contextmanager
def open_mapper(address: str | None, most: int | None) -> Iterator[Mapper]:
    """As `open_workers`, for work on rows. Workers that are opened within it share its Ray."""
    if most is not None and most < 1:
        with open_workers(address, most):  # which checks the arguments
            yield map
        return
    from bdecf.distributed.ray_data import map_on_ray
    from bdecf.distributed.session import ray_session

    with ray_session(address):
        yield partial(map_on_ray, most=most)


def groups_of(workers: Workers, size: int) -> Workers:
    """The same machines, regrouped so that `size` workers share each job."""
    if isinstance(workers, InProcess):
        raise InputError(f"gpus_per_member={size} needs Ray, so it cannot go with workers=0.")
    from bdecf.distributed.groups import GroupPool
    from bdecf.distributed.pool import Pool

    assert isinstance(workers, Pool)
    workers.close()
    return GroupPool(size, workers.threads, workers.most, workers.deterministic, workers.memory)
