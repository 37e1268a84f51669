"""Scoring with a trained learner: in fp32, from posterior means and stored item vectors."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from bdecf.data.interactions import Interactions
from bdecf.data.timeline import last_times
from bdecf.members.learner.network import Network
from bdecf.members.learner.settings import LearnerSettings
from bdecf.members.learner.state import LearnerState
from bdecf.members.learner.windows import DeviceRows, RatingScale
from bdecf.members.protocol import Query, Scale, Scores, State
from bdecf.members.settings import ObjectiveName
from bdecf.members.tensors import to_device
from bdecf.nn.encoders import Window

LONGEST_ROW = 4096  # ratings that the row encoder reads; a longer row is sampled evenly
ROW_SIZES = (64, 192, 576)
PROBES = 16
HEAD_PAIRS = 4096  # at a time, so that the head's intermediates stay in a CPU's cache


class Users(NamedTuple):
    vectors: Tensor  # (B, width)
    offsets: Tensor  # (B,), as in `UserVectors`
    variances: Tensor  # (B,)


class Histories(NamedTuple):
    """A query's rows on the device, which all learners share."""

    rows: DeviceRows
    # Users and their longest row. Rows are padded, so those of unlike length are read apart.
    groups: list[tuple[Tensor, int]]
    order: Tensor  # from the groups' back to the query's
    gaps: Tensor | None  # (B,): until the list is shown


class LearnerScorer:
    def __init__(self, settings: LearnerSettings, state: State, objective: ObjectiveName) -> None:
        saved = LearnerState.unpack(state)
        self.settings, self.objective, self.knows = settings, objective, state["knows"]
        self.scale: Scale = "log-softmax" if objective == "ranking" and settings.skip else "raw"
        self.rating_scale, self.gap_scale, self.items = saved.scale, saved.gap_scale, saved.items
        with torch.random.fork_rng(devices=[]):
            on_host = RatingScale(*(field.cpu() for field in self.rating_scale))
            n_kinds = len(saved.network.get("kind_gates", ()))
            self.network = Network(settings, objective, on_host, n_kinds).to(self.knows.device)
        self.network.load_state_dict(saved.network)
        self.network.requires_grad_(False)
        self.item_vectors = self.network.items(self.items)
        self.item_variances = self.network.item_last.activation_variance(self.items.hidden)
        self.evidence, self.own_variances = saved.evidence, None
        if saved.evidence is not None and saved.counts is not None:
            self.own_variances = saved.evidence.variance(saved.counts)
            self.item_variances += self.own_variances

    def score(self, query: Query) -> Scores:
        rows, noise = query.rows, query.noise
        network, bayesian = self.network, self.settings.prior != "none"
        sampled = noise is not None and bayesian
        user_weights, item_vectors = None, self.item_vectors
        if noise is not None and sampled:
            user_weights = network.user_last.sample(noise)
            item_vectors = network.items(self.items, network.item_last.sample(noise))
        users = self.users(query, user_weights)
        unit = network.spread if self.objective == "rating" else 1.0

        typical = item_vectors.new_zeros(rows.n_users)
        if self.settings.skip:
            catalogue = torch.addmm(self.items.biases, users.vectors, item_vectors.T)
        else:
            # An unknown item gets the catalogue's mean, which must be on the head's scale.
            assert network.head is not None
            known = item_vectors[self.knows]
            probes = known[:: -(-len(known) // PROBES)]
            pairs = torch.broadcast_tensors(users.vectors[:, None], probes)
            typical = network.head(*pairs).mean(1)
            catalogue = typical[:, None].repeat(1, len(item_vectors))
        if noise is not None and self.own_variances is not None:
            catalogue += self.own_variances.sqrt() * noise.normal(self.own_variances)
        if self.objective == "rating":
            catalogue = network.mean + unit * (catalogue + users.offsets[:, None])

        def residual(user_nums: Tensor, item_nums: Tensor) -> Tensor:
            assert network.head is not None
            parts = zip(user_nums.split(HEAD_PAIRS), item_nums.split(HEAD_PAIRS), strict=True)
            scores = [
                network.head(
                    F.embedding(u[None], users.vectors), F.embedding(i[None], item_vectors)
                )
                for u, i in parts
            ]
            return unit * (torch.cat(scores, 1)[0] - typical[user_nums])

        def variance(user_nums: Tensor, item_nums: Tensor) -> Tensor:
            return users.variances[user_nums] + self.item_variances[item_nums]

        return Scores(
            catalogue, None if network.head is None else residual, variance if bayesian else None
        )

    def user_variances(self, hidden: Tensor, window: Window, inputs: Tensor) -> Tensor:
        """(B,), from the last layer's (B, hidden) input, and the vectors that `window` indexes."""
        variances = self.network.user_last.activation_variance(hidden)
        if self.evidence is None:
            return variances
        rows = self.evidence.in_rows(F.embedding(window.items, inputs), window.present)
        return variances + self.evidence.variance(rows)

    def users(self, query: Query, weights: Tensor | None = None) -> Users:
        """One view of each row: all of it."""
        ordered = self.settings.ordered
        if (key := (Histories, ordered)) not in query.prepared:
            query.prepared[key] = self._histories(query)
        histories: Histories = query.prepared[key]
        rows = histories.rows.with_scales(self.rating_scale, self.gap_scale)
        buckets = None
        if (gaps := histories.gaps) is not None:
            buckets = ((self.gap_scale.buckets(gaps) + 1) * ~gaps.isnan())[:, None]
        cut, most = (
            (rows.latest, self.settings.history) if ordered else (rows.anywhere, LONGEST_ROW)
        )
        parts = [
            self._read(cut(users, min(longest, most)), weights, buckets)
            for users, longest in histories.groups
        ]
        return Users(*(torch.cat(field)[histories.order] for field in zip(*parts, strict=True)))

    def _histories(self, query: Query) -> Histories:
        rows, ordered, device = query.rows, self.settings.ordered, self.knows.device
        users, places = rows.entries()
        items = rows.items[places]
        order = rows.chronological(users, places, items) if ordered else np.lexsort((items, users))
        own = _with_spare_entry(rows.gather(places[order], rows.lengths))
        sizes = (rows.lengths > np.array(() if ordered else ROW_SIZES)[:, None]).sum(0)
        groups = [np.flatnonzero(sizes == size) for size in np.unique(sizes)]
        gaps = None
        if ordered and query.times is not None:
            gaps = (query.times - last_times(rows)).astype(np.float32)
        *parts, undone, gaps = to_device(device, *groups, np.concatenate(groups).argsort(), gaps)
        longest = [max(1, int(rows.lengths[group].max())) for group in groups]
        on_device = DeviceRows(own, self.rating_scale, self.gap_scale, device)
        return Histories(on_device, list(zip(parts, longest, strict=True)), undone, gaps)

    def _read(self, window: Window, weights: Tensor | None, buckets: Tensor | None) -> Users:
        included = (window.present & self.knows[window.items])[:, None].float()
        found = self.network.users(window, included, self.items, weights, gaps=buckets)
        vectors, hidden, offsets = (field[:, 0] for field in found)
        return Users(vectors, offsets, self.user_variances(hidden, window, self.items.inputs))


def _with_spare_entry(rows: Interactions) -> Interactions:
    """An empty row's window is all padding, which must still point at some entry."""
    arrays = {name: np.pad(x, (0, 1)) for name, x in rows.to_arrays().items()}
    arrays |= {"starts": rows.starts, "stops": rows.stops}
    return Interactions.from_arrays(arrays, rows.n_items, rows.events)
