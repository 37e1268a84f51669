"""Scoring with a trained learner: in fp32, from its posterior means."""

from dataclasses import dataclass

import numpy as np

from bdecf.members.forms import DotProducts, ItemVectors, Output
from bdecf.members.learner.heads import Head
from bdecf.members.learner.settings import LearnerSettings
from bdecf.members.learner.tower import Encoded, UserTower, mean_variances
from bdecf.members.protocol import Scale
from bdecf.members.query import Query
from bdecf.members.settings import ObjectiveName
from bdecf.members.tables import Weights, dequantised

PROBES = 16


@dataclass(frozen=True, eq=False, kw_only=True)
class LearnerOutput(Output):
    encoded: Encoded
    users: np.ndarray  # (B, D)


class LearnerScorer:
    def __init__(self, settings: LearnerSettings, state: Weights, objective: ObjectiveName) -> None:
        self.settings, self.state, self.knows = settings, state, state["knows"]
        self.scale: Scale = "log-softmax" if objective == "ranking" and settings.skip else "raw"
        self.tower = UserTower(settings, state, objective == "rating")
        self.network, self.is_bayesian = self.tower.network, settings.prior != "none"
        self.head = None if settings.head == "none" else Head(settings, self.network)
        self.unit = state["scale.spread"].item() if objective == "rating" else 1.0

        # The item tower's hidden vectors are stored only where they are not the inputs.
        hidden = (
            dequantised(state, "items.hidden") if "items.hidden" in state else self.tower.inputs
        )
        last = self.network["item_last.mean"]
        vectors = hidden @ last[:, :-1].T + last[:, -1] + dequantised(state, "items.offsets")
        vectors = _unit(vectors, 1.0) if settings.temperature else vectors
        # An item's bias meets a user's 1. A user's own shift, if there is one, meets an item's 1.
        shifts = [np.ones(len(vectors), "f4")] * (objective == "rating" or not settings.skip)
        self.table = ItemVectors(np.column_stack([vectors, state["items.biases"], *shifts]))
        self.item_vectors = self.table.table[:, : settings.width]
        self.item_variances = np.square(hidden) @ mean_variances(self.network, "item_last")
        self.prior_variance = None
        if (spectrum := state.get("evidence.spectrum")) is not None:
            self.prior_variance = 2 * float(spectrum.sum())  # if neither side is known
            counts, places = np.unique(state["counts"], return_inverse=True)
            self.item_variances += (spectrum / (1 + counts[:, None] * spectrum)).sum(1)[places]

    def score(self, query: Query) -> LearnerOutput:
        encoded, width = self.tower(query), self.settings.width
        users = self._users(encoded)
        full = np.zeros((len(users), self.table.table.shape[1]), np.float32)
        typical = np.float32(0)
        if self.settings.skip:
            full[:, :width], full[:, width] = users, 1
        else:  # an unknown item gets the catalogue's mean, which must be on the head's scale
            assert self.head is not None
            known = np.flatnonzero(self.knows)
            probes = np.tile(known[:: -(-len(known) // PROBES)], (len(users), 1))
            full[:, -1:] = typical = self.head(users, self.item_vectors, probes).mean(1)[:, None]
        if encoded.offsets is not None:
            full *= self.unit
            full[:, -1] += self.state["scale.mean"] + self.unit * encoded.offsets

        def residual(items: np.ndarray) -> np.ndarray:
            assert self.head is not None
            return self.unit * (self.head(users, self.item_vectors, items) - typical)

        scores, head = DotProducts(full, self.table), residual if self.head else None
        return LearnerOutput(scores, head, retrieves=False, encoded=encoded, users=users)

    def _users(self, encoded: Encoded) -> np.ndarray:
        weights = self.network["user_last.mean"]
        users = encoded.hidden @ weights[:, :-1].T + weights[:, -1]
        if (shortcut := self.network.get("shortcut")) is not None:
            users += encoded.pooled * shortcut
        temperature = self.settings.temperature
        return _unit(users, 1 / temperature) if temperature else users


def weight_uncertainty(variance: np.ndarray) -> np.ndarray:
    """Equation 15: α·log(1 + β·σ²), with the paper's α = 10 and β = 80."""
    return 10 * np.log1p(80 * variance)


def _unit(vectors: np.ndarray, length: float) -> np.ndarray:
    return vectors * (length / np.sqrt(np.vecdot(vectors, vectors) + np.float32(1e-24)))[:, None]
