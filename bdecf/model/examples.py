"""Out-of-fold predictions: what the members make of interactions that were hidden from them."""

from dataclasses import dataclass, fields, replace
from typing import Any, NamedTuple

import numpy as np

from bdecf.config.run import Config
from bdecf.data.interactions import Interactions
from bdecf.data.keys import pair_keys
from bdecf.data.moments import Situation
from bdecf.data.relevance import row_weights
from bdecf.data.splits import Cases
from bdecf.data.timeline import in_first_visit
from bdecf.members.forms import gathered
from bdecf.model.blend import Blend
from bdecf.model.candidates import Candidates, top_and_rest
from bdecf.model.members import Members
from bdecf.model.scores import MemberScores
from bdecf.model.stack import features
from bdecf.model.threads import one_thread
from bdecf.model.visits import visit_habits

MOST_TARGETS = 16  # of a basket, or of a returning user's hidden interactions
MOST_ROWS = 10  # that count towards a user's weight, as no more fit in a list
UNIFORM_SHARE = 0.5  # of the sampled negatives
FEWEST_SAMPLED = 32  # with fewer, the calibrator misjudges how much lies beyond a list
HALF_LIFE, MOST_HALVINGS = 0.08, 3
NEXT_SAMPLED = 4  # candidates, which show how thin the sample is at a score
IN_VISIT = 2  # among `Examples.outcomes`


@dataclass(frozen=True)
class Examples:
    """N examples with C candidates each. The first T are hidden items, in the order of time.

    A hidden item that no model could have listed has the weight 0.
    """

    users: np.ndarray  # (N,)
    ratings: np.ndarray  # (N,), NaN if there is none
    targets: np.ndarray  # (N, T): each hidden item's weight in the loss
    variances: np.ndarray  # (N,): the first hidden pair's, from the learners' posteriors
    traits: np.ndarray  # (N, 4), as in `MemberScores`
    items: np.ndarray  # (N, C)
    weights: np.ndarray  # (N, C): how many items a candidate stands for
    features: np.ndarray  # (N, C, F)
    outcomes: np.ndarray  # (N, C): 1 if it was taken, or IN_VISIT if in the user's first visit
    retrieved: np.ndarray  # (N, C) bool: it would be a candidate whether or not it was taken
    worth: np.ndarray  # (N,): what a hit at the top adds to the user's NDCG
    habits: np.ndarray  # (N, 4), as `visit_habits`
    periods: np.ndarray  # (N,): the number of a replay's period
    rows_before: np.ndarray  # (N,): those of the whole log, at that period's cut
    calibrates: np.ndarray  # (N,) bool: it was scored as the saved model will score
    reported: np.ndarray  # (N,) bool: a plain case, which no other example repeats

    def __len__(self) -> int:
        return len(self.users)

    @property
    def answerable(self) -> np.ndarray:
        """(N,) bool: the first hidden item could have been listed."""
        return self.weights[:, 0] > 0

    @property
    def are_later(self) -> bool:
        return bool((self.traits[:, 0] == Situation.LATER).all())

    @property
    def recency(self) -> np.ndarray:
        """(N,) weights, which fall with the share of the log that has come since."""
        ages = 1 - (self.rows_before + 1) / (self.rows_before.max(initial=0) + 1)
        half_life = max(HALF_LIFE, ages.max(initial=0) / MOST_HALVINGS)
        return np.exp2(-ages / half_life).astype(np.float32)

    @property
    def hits(self) -> np.ndarray:
        """(N, C): the worth of each retrieved item that was taken."""
        return (self.outcomes > 0) * self.retrieved * self.worth[:, None]

    def ranks(self, scores: np.ndarray) -> np.ndarray:
        """(N, C): about each candidate's rank in the catalogue, by (N, C) scores.

        A hidden item that was not retrieved often beats a thin sample by luck. So it also ranks
        behind as many unseen items as the next sampled ones each stand for.
        """
        # Backwards, so that a tie counts against the hidden items, which come first.
        order = scores.shape[1] - 1 - np.argsort(-scores[:, ::-1], 1, kind="stable")
        weights, retrieved = gathered(self.weights, order), gathered(self.retrieved, order)
        is_sampled = (order >= self.targets.shape[1]) & ~retrieved & (weights > 0)
        drawn, unseen = is_sampled.cumsum(1), (is_sampled * (weights - 1)).cumsum(1)
        by_count = unseen[:, -1:].repeat(order.shape[1] + NEXT_SAMPLED + 1, 1)
        np.put_along_axis(by_count, drawn, unseen, 1)
        is_doubtful = ~retrieved & retrieved.any(1, keepdims=True)  # a stack may retrieve nothing
        ahead = is_doubtful * (gathered(by_count, drawn + NEXT_SAMPLED) - unseen) / NEXT_SAMPLED
        ranks = np.empty(order.shape, np.float32)
        np.put_along_axis(ranks, order, weights.cumsum(1) - weights + 1 + ahead, 1)
        return ranks

    def list_gains(self, scores: np.ndarray, places: int) -> np.ndarray:
        """(N,): about the NDCG of the lists of this length that (N, C) scores make."""
        ranks = self.ranks(scores)
        return ((self.outcomes > 0) * (ranks <= places) / np.log2(ranks + 1)).sum(1) * self.worth

    def select(self, chosen: np.ndarray | slice) -> "Examples":
        return Examples(*(getattr(self, field.name)[chosen] for field in fields(self)))

    def marked(self, **values: int | bool) -> "Examples":
        """With these values in some of its (N,) fields."""
        changed: Any = {name: np.full_like(getattr(self, name), x) for name, x in values.items()}
        return replace(self, **changed)

    @classmethod
    def join(cls, parts: list["Examples"]) -> "Examples":
        return cls(*(np.concatenate([getattr(p, f.name) for p in parts]) for f in fields(cls)))


class HeldOut(NamedTuple):
    """Examples with (N, C) scores from stacks that did not learn from them."""

    examples: Examples
    scores: np.ndarray
    scales: np.ndarray

    def select(self, chosen: np.ndarray | slice) -> "HeldOut":
        return HeldOut(self.examples.select(chosen), self.scores[chosen], self.scales[chosen])


def make_examples(
    members: Members, cases: Cases, rankable: np.ndarray, blend: Blend | None = None
) -> Examples:
    """Score the hidden items, and for ranking their negatives among the `rankable` items."""
    parts = []
    make = _of_lists if members.config.objective == "ranking" else _of_ratings
    with one_thread:
        for batch in members.batches(len(cases)):
            part = cases.select(batch)
            scored = MemberScores(members, part.holdout.visible, part.context, blend)
            parts.append(make(scored, part, rankable))
    return Examples.join(parts)


def spread_over(hidden: Interactions, count: int) -> tuple[np.ndarray, np.ndarray]:
    """(users, count) places spread evenly over each row from its first on, and which are real."""
    lengths, slots = hidden.lengths[:, None], np.arange(count)
    present = slots < lengths
    return hidden.starts[:, None] + slots * lengths.clip(count) // count * present, present


def sampled_in_examples(config: Config) -> int:
    """A replay's examples are kept for the next refresh, so they are smaller."""
    sampled = config.stack.sampled
    return max(sampled // 3, min(sampled, FEWEST_SAMPLED)) if config.split == "time" else sampled


def _of_lists(scored: MemberScores, cases: Cases, rankable: np.ndarray) -> Examples:
    config, hidden, pool = scored.members.config, cases.holdout.hidden.compact(), scored.pool
    several = cases.context.later or config.log.sequences
    places, present = spread_over(hidden, MOST_TARGETS if several else 1)
    targets = hidden.items[places].astype(np.int32)
    others, columns = pool.weights * pool.of(rankable), pool.columns_of(targets)
    others[(columns >= 0).nonzero()[0], columns[columns >= 0]] = 0
    sizes = config.stack.retrieved, sampled_in_examples(config)
    best, rest = top_and_rest(scored, others, *sizes, UNIFORM_SHARE)
    listable = present & rankable[targets]
    items, weights = Candidates(targets, listable.astype(np.float32)) + best + rest
    keys = gathered(scored.keys, pool.columns_of(best.items).clip(0))
    lowest = keys.min(1, where=best.weights > 0, initial=np.inf, keepdims=True)
    is_high = listable & (columns >= 0) & (gathered(scored.keys, columns.clip(0)) >= lowest)
    retrieved = np.hstack([is_high, best.weights > 0, np.zeros(rest.items.shape, bool)])
    # A pool's size depends on its batch, and every example needs as many candidates.
    missing = min(sum(sizes) + 1, scored.members.n_items) + targets.shape[1] - items.shape[1]
    items, weights, retrieved = (
        np.pad(x, ((0, 0), (0, max(0, missing)))) for x in (items, weights, retrieved)
    )

    worth = row_weights(hidden.lengths).astype("f4")
    shares = listable * (hidden.lengths.clip(max=MOST_ROWS) * worth / present.sum(1))[:, None]
    pairs, taken = pair_keys(np.arange(len(items))[:, None], items), hidden.pair_keys()
    outcomes = np.isin(pairs, taken).astype(np.int8) + np.isin(pairs, taken[in_first_visit(hidden)])
    described = np.moveaxis(features(scored, items), 0, 2)
    unrated = np.full(len(cases), np.nan, "f4")
    return Examples(
        users=cases.user_nums,
        ratings=unrated if hidden.ratings is None else hidden.ratings[places[:, 0]],
        targets=shares.astype("f4"),
        variances=scored.variances(targets)[:, 0],
        traits=scored.traits,
        items=items,
        weights=weights,
        features=described.astype("f2" if config.split == "time" else "f4", order="C"),
        outcomes=outcomes * (weights > 0),
        retrieved=retrieved,
        worth=worth,
        habits=visit_habits(scored.rows, scored.traits[:, 0].astype(int)),
        **_plain(len(cases)),
    )


def _of_ratings(scored: MemberScores, cases: Cases, rankable: np.ndarray) -> Examples:
    hidden = cases.holdout.hidden
    assert hidden.ratings is not None
    places, present = spread_over(hidden, hidden.lengths.max())
    items, owners = hidden.items[places].astype(np.int32), present.nonzero()[0]
    ones = np.ones((len(owners), 1), "f4")
    return Examples(
        users=cases.user_nums[owners],
        ratings=hidden.ratings[places[present]],
        targets=ones,
        variances=scored.variances(items)[present],
        traits=scored.traits[owners],
        items=items[present][:, None],
        weights=ones,
        features=features(scored, items)[:, present].T[:, None].copy(),
        outcomes=ones.astype(np.int8),
        retrieved=ones > 0,
        worth=ones[:, 0],
        habits=ones[:, :0],
        **_plain(len(owners)),
    )


def _plain(count: int) -> dict[str, np.ndarray]:
    yes, none = np.ones(count, bool), np.zeros(count, np.int64)
    return {"periods": none, "rows_before": none, "calibrates": yes, "reported": yes}
