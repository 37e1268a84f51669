"""Kinds of member. Each is found by its entry point, whether it is ours or another package's.

Our own kinds import torch only when they are trained.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from operator import methodcaller
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, cast

from bdecf.errors import InputError
from bdecf.members.settings import MemberSettings, ObjectiveName
from bdecf.members.shape import FLOAT, SPARSE_COPY, Cost, DataShape

if TYPE_CHECKING:
    from scipy import sparse

    from bdecf.members.protocol import ArrayScorer, Scorer, Task, Trainer
    from bdecf.members.tables import Weights

ENTRY_POINT_GROUP = "bdecf.members"


@dataclass(frozen=True)
class Kind:
    """All that bdecf knows of one kind of member. Each function takes the settings first."""

    settings: type[MemberSettings]
    trainer: Callable[[Any, Task], Trainer]
    scorer: Callable[[Any, Any, ObjectiveName], Scorer | ArrayScorer]
    _: KW_ONLY
    # Values that suit the data, for the settings that nobody has set.
    defaults: Callable[[Any, DataShape, ObjectiveName], dict[str, Any]] | None = None
    # A kind that states no cost is taken to be cheap.
    cost: Callable[[Any, DataShape], Cost] | None = None
    # What the user should know before the fit, to follow the member's name in a sentence.
    note: Callable[[Any, DataShape], str | None] | None = None
    # Only for kinds that read text: the state with new items appended, from their word counts.
    with_items: Callable[[Any, Any, sparse.csr_array], Any] | None = None
    # A kind that cannot tell a low rating from a high one is shown none below `min_rating`.
    reads_ratings: bool = False
    # The other kinds are left out under objective=rating.
    predicts_ratings: bool = False
    # Whether the data is of a sort that this kind can learn from. If not, it is left out.
    applies: Callable[[DataShape], bool] | None = None
    # Only for kinds that read `Task.start`: whether such a fit is as good as one made in one go.
    carries_on: Callable[[Any], bool] | None = None
    # For a cheap kind that needs the latest rows: the saved fit reads the folds' hidden rows too.
    refit: bool = False
    # Only for kinds that score by features alone: as `with_items`, from the new items' features.
    with_features: Callable[[Any, Any, sparse.csr_array], Any] | None = None
    # A kind whose trainer never uses `Task.device` is fitted on the CPUs beside a cluster's cards.
    trains_on_card: bool = True
    # Whether `scorer`, `with_items` and `with_features` take NumPy arrays, and not tensors.
    arrays: bool = False
    # For a kind that is quick to fit: a replay does so at any cut where many items are new to it.
    cheap: bool = False
    # Whether its trainer sums over `Task.population`. If that has several partitions, the trainer
    # runs in the driver, and the workers take the partitions.
    sums: bool = False
    # Settings that the trainer does not read. Members that differ only in these share one fit.
    only_for_scoring: frozenset[str] = frozenset()

    @property
    def reads_content(self) -> bool:
        """Whether it can score an item that has no rating."""
        return self.with_items is not None or self.with_features is not None


@cache
def installed_kinds() -> dict[str, list[EntryPoint]]:
    found: dict[str, list[EntryPoint]] = {}
    for entry in entry_points(group=ENTRY_POINT_GROUP):
        found.setdefault(entry.name, []).append(entry)
    if not found:
        raise InputError("No kind of member is installed, not even bdecf's own. Install it again.")
    return found


@cache
def find_kind(name: str) -> Kind:
    """Only an installed package's entry point can run code here. A name never can."""
    entries = installed_kinds().get(name, [])
    if not entries:
        kinds = ", ".join(sorted(installed_kinds()))
        raise InputError(f"No installed package has the kind {name!r}. Choose from {kinds}.")
    if len(entries) > 1:
        packages = " and ".join(sorted(map(_package, entries)))
        raise InputError(f"The packages {packages} each have a kind {name!r}. Remove one.")
    try:
        kind = entries[0].load()
    except (ImportError, AttributeError) as error:
        raise InputError(f"The kind {name!r} of {package_of(name)} cannot load: {error}") from error
    if not isinstance(kind, Kind):
        raise InputError(f"The entry point {name!r} of {package_of(name)} is not a Kind.")
    return kind


def package_of(kind: str) -> str:
    return _package(installed_kinds()[kind][0])


def _package(entry: EntryPoint) -> str:
    return entry.dist.name if entry.dist else entry.module


def reads_content(settings: MemberSettings) -> bool:
    return find_kind(settings.kind).reads_content


def reads_text(settings: MemberSettings) -> bool:
    return find_kind(settings.kind).with_items is not None


def needs_features(settings: MemberSettings) -> bool:
    return find_kind(settings.kind).with_features is not None


def may_carry_on(settings: MemberSettings) -> bool:
    return find_kind(settings.kind).carries_on is not None


def carries_on(settings: MemberSettings) -> bool:
    can = find_kind(settings.kind).carries_on
    return can is not None and can(settings)


def make_trainer(settings: MemberSettings, task: Task) -> Trainer:
    kind = find_kind(settings.kind)
    if not kind.reads_ratings and task.rows.is_liked(task.min_rating) is not None:
        task = task.where(methodcaller("liked", task.min_rating))
    return kind.trainer(settings, task)


def make_scorer(
    settings: MemberSettings, weights: Weights, objective: ObjectiveName, device: str = "cpu"
) -> ArrayScorer:
    """Only a plug-in scores on `device`."""
    kind = find_kind(settings.kind)
    if kind.arrays:
        return cast("ArrayScorer", kind.scorer(settings, weights, objective))
    from bdecf.members.plugins import TorchScorer, as_tensors

    scorer = kind.scorer(settings, as_tensors(weights, device), objective)
    return TorchScorer(cast("Scorer", scorer), device)


def fit_cost(settings: MemberSettings, shape: DataShape) -> Cost:
    if estimate := find_kind(settings.kind).cost:
        return estimate(settings, shape)
    return Cost(shape.in_memory, 3 * SPARSE_COPY * shape.in_memory, FLOAT * shape.items, "kind")


def on_demand(name: str) -> Callable[..., Any]:
    """The function "module:name", imported when it is called, since it needs torch."""
    return lambda *arguments: resolve_name(name)(*arguments)
