"""Sums over partitions. Whoever writes one need not know where the partitions lie."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any, Generic, Protocol, TypeVar

T = TypeVar("T")
U = TypeVar("U")


class Mapper(Protocol):
    def __call__(self, function: Callable[[Any], T], values: Sequence[Any], /) -> Iterable[T]:
        """As `map`, on any machines."""


def added(first: Any, second: Any) -> Any:
    """
    >>> added((1, [2]), (3, [4]))
    (4, [2, 4])
    """
    if type(first) is tuple:
        return tuple(map(added, first, second))
    return first + second


@dataclass(frozen=True, eq=False)
class Partitioned(Generic[T]):
    """A value for each partition. One that is stored is worked out wherever it is needed."""

    held: tuple[T, ...]
    stored: tuple[Callable[[], T], ...] = ()
    mapper: Mapper = map

    def __len__(self) -> int:
        return len(self.held) + len(self.stored)

    def each(self, change: Callable[[T], U]) -> "Partitioned[U]":
        """Those that are held are changed once, and the others at every pass."""
        stored = tuple(partial(applied, change, load) for load in self.stored)
        return Partitioned(tuple(map(change, self.held)), stored, self.mapper)

    def map(self, function: Callable[[T], U]) -> Iterable[U]:
        """In the partitions' order. `function` must not change its argument."""
        loaders = [*(partial(_itself, value) for value in self.held), *self.stored]
        return (self.mapper if len(self) > 1 else map)(partial(applied, function), loaders)

    def total(self, function: Callable[[T], U], add: Callable[[U, U], U] = added) -> U:
        """Always added in one order, so that the number of workers cannot change the rounding."""
        return reduce(add, self.map(function))


def applied(function: Callable[[T], U], load: Callable[[], T]) -> U:
    return function(load())


def _itself(value: T) -> T:
    return value
