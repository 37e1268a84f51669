"""The stack: what it is told about a pair, and the meta-MLP that scores it.

Features lie along the first axis: (F, B, C) for C items of each of B users.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from bdecf.config.run import Config
from bdecf.data.keys import pair_keys
from bdecf.data.own_items import OWN_FEATURES
from bdecf.members.learner.tower import part_of
from bdecf.members.mlp import Mlp
from bdecf.members.tables import Weights
from bdecf.model.item_signals import RISING, SHARES, SIGNALS
from bdecf.model.members import Members
from bdecf.model.pair_signals import HABITS, RHYTHM
from bdecf.model.scores import MemberScores

SIGNAL_SOURCES = {"quality": "item rating", "age": "item age", "repeated": "own item"}
DISAGREEMENT = "disagreement"
NEXT_STACK, LATER_STACK = "stack", "later"  # as their arrays are named


class Source(NamedTuple):
    """Where a feature comes from."""

    name: str
    is_member: bool = False


def feature_sources(members: Members) -> list[Source]:
    """One for each of the `features`."""
    own = [Source(name, is_member=True) for name in members.names]
    sources = own.copy()
    if members.signals is not None:
        sources += [Source(SIGNAL_SOURCES.get(name, "recent popularity")) for name in SIGNALS]
        sources += [Source("habits")] * HABITS
    if members.config.stack.counts:
        sources += map(Source, ("popularity", "row length", "rating spread", DISAGREEMENT))
    if members.content_members:
        sources += [Source("new item"), *(own[m] for m in members.content_members)]
    if members.timeline:
        sources += [Source("gap")] * 2
    if members.config.log.sequences:
        sources += [Source("own item")] * (OWN_FEATURES + RHYTHM * (members.signals is not None))
    return sources


def features(scored: MemberScores, items: np.ndarray) -> np.ndarray:
    """(B, C) items → (F, B, C), with the members' scores first."""
    members, rows, scores = scored.members, scored.rows, scored.at(items)
    planes: list[np.ndarray] = []
    if (signals := members.signals) is not None:
        of_items = np.moveaxis(signals.values.take(signals.places(items), 0), 2, 0)
        planes += [*of_items, *scored.history.habits(items, of_items)]
    if members.config.stack.counts:
        of_users = np.log(np.maximum(rows.lengths, 1)), np.log1p(rows.rating_deviations())
        planes += [
            members.log_counts[items],
            *(x[:, None] for x in of_users),
            scored.spread(scores),
        ]
    if members.content_members:
        # Products with the flag let even the linear skip trust text more where it is all there is.
        cold = members.cold[items]
        planes += [cold, *(cold * scores[m] for m in members.content_members)]
    if members.timeline:
        planes += [scored.traits[:, 2:3], scored.traits[:, 3:]]
    if rows.events.sequences:
        (keys, table), asked = scored.own_features, pair_keys(np.arange(len(items))[:, None], items)
        places = keys[:-1].searchsorted(asked)
        planes += list(np.moveaxis(table[np.where(keys[places] == asked, places, -1)], 2, 0))
    described = np.empty((len(scores) + len(planes), *items.shape), np.float32)
    described[: len(scores)] = scores
    for number, plane in enumerate(planes, len(scores)):
        described[number] = plane
    return described


def blended(config: Config) -> list[str]:
    """The names of the first features, which a weighted sum of none below 0 can rank by."""
    return [*config.members, *(RISING if config.split == "time" else ())]


def trending_sources(config: Config) -> list[str]:
    """The features that may rank for a user with no history, of whom members know nothing."""
    if config.split == "time":
        return [*SHARES, *([config.trending] if config.trending else [])]
    has_counts = config.objective == "ranking" and config.stack.counts
    return [config.trending] if config.trending else ["popularity"] * has_counts


def trending_weights(config: Config, source: str, of_context: float = 0.0) -> np.ndarray:
    """Of the first features: one of the `trending_sources`, and so much of the context's lift."""
    names = np.array([*blended(config), "popularity"])
    weights = (names == source) + np.float32(of_context) * (names == config.by_context)
    return weights[: None if source == "popularity" else -1].astype(np.float32)


@dataclass(frozen=True, eq=False)
class Stack:
    """The mean of the cross-fitted copies that `trainers.stack` made."""

    network: Mlp  # gives the score, and the log of its error's scale
    unit: float = 1.0  # of a score: 1, or the ratings' standard deviation

    @classmethod
    def of(cls, config: Config, arrays: Weights, name: str = NEXT_STACK) -> "Stack":
        own = part_of(arrays, name)
        copies = [f"copies.{copy}" for copy in range(config.stack.cross_fits)]
        network = Mlp.of(own, copies).on_raw(own["centre"], own["scale"])
        units = np.array([own["unit"].item() * own["share"].item(), 1], np.float32)
        linear, bias = network.linear * units[:, None], network.bias * units
        linear[0] += own["base"]
        bias[0] += 0 if config.stack.skip else own["baseline"].item()
        output = None if network.output is None else network.output * units[:, None]
        return cls(replace(network, linear=linear, bias=bias, output=output), own["unit"].item())

    @classmethod
    def linear(cls, weights: np.ndarray, n_features: int) -> "Stack":
        """A weighted sum of the first features."""
        linear = np.zeros((2, n_features), np.float32)
        linear[0, : len(weights)] = weights
        return cls(Mlp(linear, np.zeros(2, np.float32)))

    def __call__(self, described: np.ndarray) -> np.ndarray:
        """(F, ...) → (2, ...): a score, and the log of its scale in `unit`s."""
        return self.network(described.reshape(len(described), -1)).reshape(2, *described.shape[1:])
