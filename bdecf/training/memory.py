"""Refusing a run that cannot fit in memory, before any work is spent on it."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import psutil

from bdecf.config.run import Config
from bdecf.data.own_items import OWN_FEATURES
from bdecf.distributed.jobs import Workers
from bdecf.errors import InputError
from bdecf.members.kinds import find_kind, fit_cost, reads_content
from bdecf.members.settings import Settings
from bdecf.members.shape import FLOAT, SPARSE_COPY, DataShape
from bdecf.model.examples import MOST_TARGETS, sampled_in_examples
from bdecf.model.item_signals import SIGNALS
from bdecf.model.objectives import objective_of
from bdecf.model.pair_signals import HABITS, RHYTHM
from bdecf.trainers.losses import BATCH_PAIRS
from bdecf.training.read import Inputs

GIB = 2**30
PROCESS = 0.4 * GIB  # Python with torch
CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")
SCORED_USERS, STACKED_CASES = 128, 1024  # the most that the members, and the stack, score at once
OTHER_FEATURES = 8  # about how many the stack reads beside the members' scores
STREAMED_COPIES = 3  # the partition in use, and the next with and without its hidden rows
BLAMED_SHARE = 0.25  # of the need, which a setting must have added to be named as the cause


class Part(NamedTuple):
    size: float  # in bytes
    advice: str  # that would lower it


class Need(NamedTuple):
    held: list[Part]  # by the driver, all at once
    jobs: list[Part]  # each by the worker that runs it

    @property
    def total(self) -> float:
        return sum(part.size for part in self.held + self.jobs)


@dataclass(frozen=True)
class Estimator:
    shape: DataShape
    row_bytes: int
    feature_bytes: int = 0
    streams: bool = False  # partitions, each about as large as the rows that are held

    @classmethod
    def of(cls, inputs: Inputs) -> "Estimator":
        row_bytes = sum(array.nbytes for array in inputs.rows.to_arrays().values())
        feature_bytes = 0 if inputs.features is None else SPARSE_COPY * inputs.features.nnz
        return cls(inputs.workload.shape, row_bytes, feature_bytes, bool(inputs.rest.loaders))

    def worker(self, need: Need) -> int:
        """Any worker may get the largest job."""
        partitions = STREAMED_COPIES * self.row_bytes * self.streams
        return int(PROCESS + max(need.jobs).size + partitions)

    def need(self, config: Config) -> Need:
        shape, stack, ranks = self.shape, config.stack, objective_of(config).ranks
        costs = {name: fit_cost(member, shape) for name, member in config.members.items()}
        largest = max(costs, key=lambda name: costs[name].stored)
        asks_more, replays = ranks and stack.rows == "out-of-fold", config.split == "time"
        cold = bool(stack.cold_share) and any(map(reads_content, config.members.values()))
        timed = min(stack.timed, shape.users) * (asks_more and shape.calendar)
        asked = shape.users * (stack.periods if replays else 1) if ranks else shape.ratings
        cases = min(stack.max_rows, asked) * (1 + cold) + min(stack.newcomers, asked) * asks_more
        cases += timed * (stack.periods if replays else 1)
        candidates = MOST_TARGETS if replays or shape.sequences else 1
        candidates += ranks * (min(stack.retrieved, shape.items) + sampled_in_examples(config))
        features = len(costs) + OTHER_FEATURES + OWN_FEATURES * shape.sequences
        features += (len(SIGNALS) + HABITS + RHYTHM * shape.sequences) * replays
        # A replay holds a period's rows and fits beside those of the next, and has two stacks.
        copies, cuts = (2, 3) if replays else (1, config.folds)

        hidden = stack.hidden if stack.depth else 0
        layers = (features + 2) * hidden + max(0, stack.depth - 1) * hidden**2
        weights = FLOAT * stack.cross_fits * layers
        step = 3 * max(BATCH_PAIRS, candidates) * stack.depth
        stacking = FLOAT * hidden * max(step, 2 * min(cases, STACKED_CASES) * candidates)
        reranked = min(stack.shortlist or shape.items, shape.items) + stack.sampled
        scored = max(candidates, reranked, config.evaluation.negatives * config.test) * ranks
        scoring = FLOAT * SCORED_USERS * scored * (4 * features + 2 * hidden)

        # The object store holds a second copy of most things.
        held = [
            Part((1 + 2 * (cuts + cold)) * self.row_bytes, "train on fewer ratings"),
            Part(
                2 * copies * config.folds * sum(cost.stored for cost in costs.values()),
                f"lower folds or members.{largest}.{costs[largest].setting}",
            ),
            Part(
                3 * FLOAT * cases * candidates * features / copies,
                "lower stack.max_rows or stack.sampled",
            ),
            Part(2 * copies * weights, "lower stack.hidden"),
            # Each fold's tasks hold the matrix, and so does each fit of the member that reads it.
            Part(
                (1 + 3 * (copies * config.folds + cold)) * self.feature_bytes,
                "name fewer --item-features",
            ),
        ]
        jobs = [Part(c.memory, f"lower members.{name}.{c.setting}") for name, c in costs.items()]
        if self.streams:  # the driver then fits those that sum
            kinds = (find_kind(member.kind) for member in config.members.values())
            held += sorted(job for job, kind in zip(jobs, kinds, strict=True) if kind.sums)[-1:]
        jobs.append(Part(4 * weights + stacking, "lower stack.hidden"))
        jobs.append(Part(scoring, "lower stack.shortlist"))
        return Need(held, jobs)

    def advice(self, config: Config, parts: list[Part]) -> str:
        """Names the raised setting that costs most. If there is none, the largest part's."""
        totals = {name: self.need(lowered).total for name, lowered in _each_at_default(config)}
        if totals and min(totals.values()) < (1 - BLAMED_SHARE) * self.need(config).total:
            return f"lower {min(totals, key=totals.__getitem__)}"
        return max(parts).advice


def machine_memory() -> int:
    """The machine's, or less where a container or `ulimit -v` allows less."""
    limits = [psutil.virtual_memory().total]
    if CONTAINER_LIMIT.exists() and (limit := CONTAINER_LIMIT.read_text().strip()) != "max":
        limits.append(int(limit))
    if psutil.LINUX:
        limits.append(psutil.Process().rlimit(psutil.RLIMIT_AS)[0])
    return min(limit for limit in limits if limit > 0)  # no limit is −1


def check_memory(
    inputs: Inputs, fits_here: bool, available: int, variants: Sequence[Config] = ()
) -> int:
    """How many jobs this machine can hold at once, beside the driver. Refuses if not even one.

    `variants` are other settings that will be tried on the same data.
    """
    estimator, rooms = Estimator.of(inputs), []
    for config in (inputs.config, *variants):
        need = estimator.need(config)
        held = PROCESS + sum(part.size for part in need.held)
        job = estimator.worker(need) if fits_here else 0
        if held + job > available:
            advice = estimator.advice(config, need.held + need.jobs * fits_here)
            raise InputError(
                f"This run needs about {(held + job) / GIB:,.1f} GiB of memory, and the machine "
                f"has {available / GIB:,.1f}. To fit, {advice}."
            )
        rooms.append(int((available - held) // max(job, 1)))
    return min(rooms)


def reserve_memory(inputs: Inputs, workers: Workers, variants: Sequence[Config] = ()) -> int:
    """Have each worker ask its node for the bytes that it needs. Refuses if no node has them."""
    estimator, available, sizes = Estimator.of(inputs), workers.most_memory(), []
    for config in (inputs.config, *variants):
        need = estimator.need(config)
        sizes.append(estimator.worker(need))
        if sizes[-1] > available:
            raise InputError(
                f"A worker needs about {sizes[-1] / GIB:,.1f} GiB of memory, and the largest node "
                f"has {available / GIB:,.1f}. Use larger nodes, or "
                f"{estimator.advice(config, need.jobs)}."
            )
    workers.reserve(max(sizes))
    return max(sizes)


def _each_at_default(config: Config) -> Iterator[tuple[str, Config]]:
    """For each size that is above its default, its name and the config with it put back."""
    for key, default in _raised(config).items():
        yield key, config.model_copy(update={key: default})
    for group in ("stack", "evaluation"):
        settings = getattr(config, group)
        for key, default in _raised(settings).items():
            lowered = settings.model_copy(update={key: default})
            yield f"{group}.{key}", config.model_copy(update={group: lowered})
    # One value under `learner` reaches many members, and is put back in all of them.
    alike: dict[tuple[str, str, str], dict[str, Any]] = defaultdict(dict)
    for name, member in config.members.items():
        for key, default in _raised(member).items():
            lowered = member.model_copy(update={key: default})
            alike[member.kind, key, repr(getattr(member, key))][name] = lowered
    for (_, key, _), members in alike.items():
        setting = " and ".join(f"members.{name}.{key}" for name in members)
        if len(members) > 1 and members.keys() == config.learners.keys():
            setting = f"learner.{key}"
        yield setting, config.model_copy(update={"members": config.members | members})


def _raised(settings: Settings) -> dict[str, Any]:
    """The defaults of the whole numbers that exceed them, and of the lists that differ."""
    raised = {}
    for key, field in type(settings).model_fields.items():
        value, default = getattr(settings, key), field.default
        larger = type(value) is type(default) is int and value > default
        if larger or (isinstance(default, list) and value != default):
            raised[key] = default
    return raised
