"""The list that each model would serve: the ensemble, its members, and their mean."""

from dataclasses import dataclass

import numpy as np

from bdecf.data.splits import Cases
from bdecf.members.forms import gathered
from bdecf.model.candidates import Candidates, retrieve
from bdecf.model.ensemble import Ensemble
from bdecf.model.lists import ranked
from bdecf.model.ranker import DEPTH, Prediction, Ranker, first_block
from bdecf.model.threads import one_thread
from bdecf.serving.rules import Request

# A member's head moves an item only a few places, so its own top 10 lies within this many.
MEMBER_CANDIDATES = 32
Ranked = dict[
    str, tuple[Candidates, np.ndarray]
]  # each model's candidates, and its scores for them


@dataclass(frozen=True, eq=False)
class Lists:
    user_nums: np.ndarray
    items: dict[str, np.ndarray]  # (users, length) for each model; −1 where a list has run out
    probability: np.ndarray  # (users, length), of the ensemble's items
    visit_probability: np.ndarray

    @classmethod
    def join(cls, parts: list["Lists"]) -> "Lists":
        return cls(
            np.concatenate([part.user_nums for part in parts]),
            {name: np.concatenate([part.items[name] for part in parts]) for name in parts[0].items},
            np.concatenate([part.probability for part in parts]),
            np.concatenate([part.visit_probability for part in parts]),
        )

    def of_users(self, user_nums: np.ndarray) -> "Lists":
        order = np.argsort(self.user_nums)
        rows = order[self.user_nums.searchsorted(user_nums, sorter=order)]
        items = {name: own[rows] for name, own in self.items.items()}
        return Lists(user_nums, items, self.probability[rows], self.visit_probability[rows])


def serve(ensemble: Ensemble, baseline: np.ndarray, cases: Cases, length: int) -> Lists:
    parts = []
    with one_thread:
        for batch in ensemble.members.batches(len(cases), length > first_block(ensemble)):
            part = cases.select(batch)
            ranker = Ranker(ensemble, part.holdout.visible, part.context)
            others = rank_candidates(ranker, length)
            parts.append(top_lists(ranker, baseline, others, part.user_nums, length))
    return Lists.join(parts)


def scores_by_model(ensemble: Ensemble, prediction: Prediction) -> dict[str, np.ndarray]:
    own = dict(zip(ensemble.members.names, prediction.members, strict=True))
    others = {"mean": prediction.members.mean(0), **own}
    return {"ensemble": prediction.score} | {
        name: ensemble.objective.from_members(scores) for name, scores in others.items()
    }


def rank_candidates(ranker: Ranker, length: int) -> Ranked:
    """A member that can retrieve for itself does so. The others share the ensemble's candidates."""
    ensemble, scored, found = ranker.ensemble, ranker.scored, ranker.candidates
    is_all = ensemble.n_candidates == ensemble.members.n_items
    if length > first_block(ensemble):
        more = ranker.retrieve(DEPTH * length, None, seen=False)
        found = ranker.predict(more.items, more.weights > 0)
    shared = Candidates(found.items, found.present)
    by_model = {name: (shared, own) for name, own in scores_by_model(ensemble, found).items()}
    takeable = (scored.pool.weights > 0) & scored.pool.of(ensemble.members.listable)
    for member, table in () if is_all else scored.tables():
        name = ensemble.members.names[member]
        if getattr(ensemble.members.config.members[name], "skip", True):
            top = retrieve(scored, scored.pool, table, takeable, max(MEMBER_CANDIDATES, 3 * length))
            by_model[name] = top, scored.at(top.items, only=member)[member]
    return by_model


def top_lists(
    ranker: Ranker, baseline: np.ndarray, others: Ranked, user_nums: np.ndarray, length: int
) -> Lists:
    """The ensemble's are the very lists that `recommend` gives."""

    def padded(values: np.ndarray, present: np.ndarray, padding: int) -> np.ndarray:
        missing = ((0, 0), (0, length - values.shape[1]))
        return np.pad(np.where(present, values, padding), missing, constant_values=padding)

    found, *chances = ranked(ranker, baseline, Request(length))
    items = {"ensemble": padded(found.items, found.present, -1)}
    for name, (top, scores) in others.items():
        if name not in items:
            best = np.where(top.weights > 0, -scores, np.inf).argsort(1, kind="stable")[:, :length]
            items[name] = padded(gathered(top.items, best), gathered(top.weights, best) > 0, -1)
    return Lists(user_nums, items, *(padded(own, found.present, 0) for own in chances))
