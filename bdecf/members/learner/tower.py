"""A trained learner's user tower, up to its Bayesian last layer."""

from typing import NamedTuple

import numpy as np

from bdecf.data.contexts import value_numbers
from bdecf.kernels import towers
from bdecf.members.baseline import PSEUDO_RATINGS
from bdecf.members.learner import sequences
from bdecf.members.learner.settings import GAP_BUCKETS, GAP_STEP, LearnerSettings
from bdecf.members.learner.windows import SECOND_EDGES, Reading, Windows, windows_of
from bdecf.members.query import Query
from bdecf.members.tables import Weights, dequantised

SEQUENCES = {"attention": sequences.attention, "recurrent": sequences.recurrent}


class Encoded(NamedTuple):
    hidden: np.ndarray  # (B, H): the last layer's input
    pooled: np.ndarray | None  # (B, D): the direction of the history, from the row encoder
    offsets: np.ndarray | None  # (B,): how generously each user rates, under objective=rating
    variances: np.ndarray  # (B,): what the user's side adds to a score's variance


class UserTower:
    def __init__(self, settings: LearnerSettings, state: Weights, rating: bool) -> None:
        self.settings, self.state, self.rating = settings, state, rating
        self.network = network = part_of(state, "network")
        self.inputs = dequantised(state, "items.inputs")
        edges = state["scale.edges"], state.get("gap_scale.edges", SECOND_EDGES)
        latest = settings.history if settings.ordered else None
        self.reading = Reading(latest, *(x.tobytes() for x in edges))
        kinds = network.get("kind_gates", np.ones((1, settings.width), np.float32))
        self.gates = (kinds[:, None] * network["gates"]).reshape(-1, settings.width)
        self.rates = np.array([1 / x for x in settings.half_lives if settings.ordered], np.float32)
        self.layers = _layers(settings, network)
        self.by_unit = mean_variances(network, "user_last")

        names = (f"evidence.{name}" for name in ("spectrum", "centre", "towards_rare"))
        self.evidence = np.stack([state.get(x, np.zeros(settings.width, "f4")) for x in names])
        _, centre, towards_rare = self.evidence
        scales = 1 / np.linalg.norm(self.inputs, axis=1).clip(1e-12)
        directions = self.inputs * scales[:, None] - centre
        squares = np.vecdot(directions, directions) - np.square(directions @ towards_rare)
        self.directions = np.column_stack([scales, squares.clip(0)])

    def __call__(self, query: Query) -> Encoded:
        windows, n_users = windows_of(query, self.reading), query.rows.n_users
        embedded: np.ndarray = np.empty((len(windows.items), self.settings.width), np.float32)
        sums = np.zeros((n_users, self.settings.width + 1), np.float32)
        towers.embed(*windows[:4], self.inputs, self.gates, self.directions, embedded, sums)
        if windows.baskets is not None and len(embedded):
            # Each entry stands for its basket's mean, so that no encoder finds an order within one.
            sizes = np.diff(windows.baskets, append=len(embedded))
            means = np.add.reduceat(embedded, windows.baskets) / sizes[:, None].astype(np.float32)
            embedded = means.repeat(sizes, 0)
        offsets = self._sign_by_surprise(windows, embedded) if self.rating else None

        encoded, pooled = self._encode(windows, embedded)
        if (table := self.network.get("contexts.table")) is not None:
            tokens = np.zeros((n_users, 1), "u4") if query.contexts is None else query.contexts
            numbers = value_numbers(self.network["contexts.values"], tokens)
            encoded = np.hstack([encoded, (table[numbers] * (numbers > 0)[..., None]).sum(1)])
        hidden, variances = np.empty((n_users, self.settings.hidden), "f4"), np.empty(n_users, "f4")
        towers.tower(encoded, windows.last_gaps, windows.waits, hidden, *self.layers)
        towers.user_variances(windows.bounds, hidden, sums, self.by_unit, self.evidence, variances)
        return Encoded(hidden, pooled, offsets, variances)

    def _encode(
        self, windows: Windows, embedded: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray | None]:
        bounds, width = windows.bounds, self.settings.width
        if (along := SEQUENCES.get(self.settings.encoder)) is not None:
            parts = (np.split(x, bounds[1:-1]) for x in (embedded, windows.gaps))
            return np.stack([along(self.network, *own) for own in zip(*parts, strict=True)]), None
        sums = np.zeros((len(bounds) - 1, (len(self.rates) + 1) * width + 2), np.float32)
        read = windows.visit_starts, windows.items, self.state["knows"]
        towers.pool(bounds, *read, embedded, self.rates, sums)
        if self.settings.ordered:
            return sums, None
        # Without an order, the whole history is one visit, whose sum was divided by √count.
        total = sums[:, :width] * np.exp((sums[:, -1:] + 3) / 2)
        pooled = total / np.sqrt(np.vecdot(total, total)).clip(1e-3)[:, None]
        return np.hstack([pooled, sums[:, -1:]]), pooled

    def _sign_by_surprise(self, windows: Windows, embedded: np.ndarray) -> np.ndarray:
        """Most of an embedding is signed by how much better than usual the user liked the item."""
        state, lengths = self.state, np.diff(windows.bounds)
        ratings = np.nan if windows.ratings is None else windows.ratings
        standard = (ratings - state["scale.mean"]) / state["scale.spread"]
        surprises = np.nan_to_num(standard - state["items.biases"][windows.items])
        embedded[:, np.arange(embedded.shape[1]) % 4 != 3] *= surprises[:, None]
        users, known = np.arange(len(lengths)).repeat(lengths), state["knows"][windows.items]
        totals, counts = (np.bincount(users, x, len(lengths)) for x in (surprises * known, known))
        return (totals / (counts + PSEUDO_RATINGS)).astype(np.float32)


def part_of(state: Weights, name: str) -> Weights:
    return {key[len(name) + 1 :]: x for key, x in state.items() if key.startswith(f"{name}.")}


def mean_variances(network: Weights, layer: str) -> np.ndarray:
    """Times an input's square, this is equation 14, Σᵢ σᵢ²·hᵢ², averaged over the outputs."""
    deviations = np.logaddexp(np.float32(0), network[f"{layer}.rho"])
    return np.square(deviations[:, :-1]).mean(0)


def _layers(settings: LearnerSettings, network: Weights) -> tuple:
    """As `towers.tower` takes them. Parts that this learner lacks change nothing."""
    size, plain = settings.hidden, settings.tower == "plain"
    project = network.get("encoder.project.weight", np.eye(size, dtype=np.float32))
    if "contexts.table" in network:  # whose vectors follow the encoder's output, and add to it
        project = np.hstack([project, np.eye(size, dtype=np.float32)])
    pauses = np.zeros((GAP_BUCKETS, size), np.float32) + network.get("encoder.project.bias", 0)
    pauses += network.get("encoder.pause.weight", 0)
    gap_gates = np.zeros((GAP_BUCKETS + 1, 2 * size), np.float32)
    if "gap_gate.steps" in network:
        gap_gates[1:] = GAP_STEP * network["gap_gate.steps"].cumsum(0)
    weights = np.zeros((settings.depth, 2, size, size), np.float32)
    vectors, norm = np.zeros((settings.depth, 4, size), "f4"), np.zeros((2, size), "f4")
    for block in range(settings.depth):
        names = [f"{2 * block + 1}"] if plain else [f"{block}.layers.{x}" for x in (1, 3)]
        for number, name in enumerate(names):
            weights[block, number] = network[f"layers.{name}.weight"]
            vectors[block, number] = network[f"layers.{name}.bias"]
        if not plain:
            vectors[block, 2:] = [
                network[f"layers.{block}.layers.0.{x}"] for x in ("weight", "bias")
            ]
    if not plain:
        norm[:] = network["norm.weight"], network["norm.bias"]
    return project, pauses, gap_gates.reshape(-1, 2, size), plain, weights, vectors, norm
