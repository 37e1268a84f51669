"""A map over partitions, as jobs for a run's workers."""

import pickle
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from bdecf.data.sums import Mapper
from bdecf.distributed.jobs import InProcess, Job, Placement, Workers, gather

T = TypeVar("T")
WAVE_BYTES = 1 << 30  # of results that wait for their turn
FIRST_WAVE, SMALL_RESULT = 2, 1 << 20


@dataclass(eq=False)
class WorkerMapper:
    otherwise: Mapper = map  # until there are workers, which would take all of its CPUs
    workers: Workers | None = None

    def __call__(self, function: Callable[[Any], T], values: Sequence[Any], /) -> Iterator[T]:
        """In order. The first results show how many the driver can afford to wait for at once."""
        if self.workers is None or isinstance(self.workers, InProcess):
            yield from self.otherwise(function, values)
            return
        shared, first, count = self.workers.share(function), 0, FIRST_WAVE
        while wave := values[first : first + count]:
            jobs = [Job("A partition's sum", _apply, (shared, x), wants_card=False) for x in wave]
            results = gather(self.workers, jobs)
            first += count
            count = max(FIRST_WAVE, WAVE_BYTES // (SMALL_RESULT + _size(results[0])))
            while results:
                yield results.pop(0)

    def __reduce__(self) -> tuple[Any, ...]:
        """A worker that is sent one goes through the partitions itself."""
        return WorkerMapper, ()


def _apply(placement: Placement, function: Callable[[Any], T], value: Any) -> Iterator[T]:
    yield function(value)


def _size(result: Any) -> int:
    """Of its arrays, in bytes."""
    buffers: list[pickle.PickleBuffer] = []
    pickle.dumps(result, protocol=5, buffer_callback=buffers.append)
    return sum(buffer.raw().nbytes for buffer in buffers)
