"""A request's lists: the ranker's best items, under its rules and its policy."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from bdecf.model.exploring import explored
from bdecf.model.model import Model
from bdecf.model.ranker import Prediction, Ranker, SortKeys, first_block
from bdecf.model.threads import one_thread
from bdecf.serving.audience import Audience
from bdecf.serving.caps import capped
from bdecf.serving.lists import Listed, Lists
from bdecf.serving.promotions import pinning
from bdecf.serving.rules import Request, Rules


def lists_for(model: Model, audience: Audience, request: Request) -> Iterator[Lists]:
    """A batch of users at a time, in their order. There is always one batch."""
    if not len(audience):
        anyone = Audience(pa.array([""]), model.rows.select_known(np.array([-1])), np.ones(1, bool))
        yield Lists(audience, _listed(model, anyone, Request(1)).take(slice(0)))
    masked = request.rules.differ_by_user or request.k > first_block(model.ensemble)
    for batch in model.ensemble.members.batches(len(audience), masked):
        users, own = audience.select(batch), request.select(batch)
        with one_thread:
            parts = [(at, _listed(model, part, own.select(at))) for at, part in users.parts()]
        yield Lists.of_parts(users, parts)


def ranked(
    ranker: Ranker, baseline: np.ndarray, request: Request
) -> tuple[Prediction, np.ndarray, np.ndarray]:
    """The lists of the ranker's users, and their two probabilities. Evaluation calls this too."""
    rules, scored, sort_keys = request.rules, ranker.scored, _sort_keys(ranker, request)
    worth, pins = rules.worth, rules.pins
    kinds = {member.kind for member in scored.members.config.members.values()}
    # Members such as ALS and EASE give every item the same score when a history is empty.
    is_blank = not (kinds & {"bayesian", "trend", "context"} or scored.rows.lengths.any() or worth)

    def best(allowed: np.ndarray | None, k: int) -> Prediction:
        if is_blank:
            return _most_popular(ranker, baseline, allowed, k)
        return ranker.top_k(k, allowed, rules.admits_seen, sort_keys, worth.logs if worth else None)

    def items_of(allowed: np.ndarray | None, k: int) -> np.ndarray:
        found = best(allowed, k)
        return np.where(found.present, found.items, -1)

    if rules.caps or pins is not None:
        rank = items_of if pins is None else pinning(items_of, pins, _takeable(ranker, rules))
        items = capped(rank, rules.allowed(scored.rows), request.k, rules.caps)
        found = ranker.predict(np.maximum(items, 0), items >= 0)
    else:
        found = best(rules.allowed(scored.rows), request.k)
    chances, in_visit, any_hit = _chances(ranker, found, rules)
    is_sure = any_hit[:, None] >= request.min_confidence
    return found._replace(present=found.present & is_sure), chances, in_visit


def _chances(ranker: Ranker, found: Prediction, rules: Rules) -> tuple[np.ndarray, ...]:
    """Both probabilities, and each list's of any hit. No rule changes the first two."""
    scored, chances = ranker.scored, ranker.probability(found.score)
    if rules.admits_seen:  # without repeats, an item that the user has cannot come next
        chances *= ~scored.is_blocked(found.items)
    if not ranker.ensemble.objective.ranks:
        return chances, chances, np.ones(len(chances))
    situations = scored.traits[:, 0].astype(int)
    return chances, *ranker.ensemble.visits.of_lists(
        chances * found.present, scored.rows, situations
    )


def _takeable(ranker: Ranker, rules: Rules) -> np.ndarray:
    """(B, pins) bool."""
    assert rules.pins is not None
    items = np.tile(rules.pins.astype(np.int32), (ranker.scored.rows.n_users, 1))
    is_free = rules.admits_seen | ~ranker.scored.is_blocked(items)
    return is_free & ranker.ensemble.members.listable[items]


def _listed(model: Model, audience: Audience, request: Request) -> Listed:
    ranker = Ranker(model.ensemble, audience.rows, audience.context)
    found, chances, in_visit = ranked(ranker, model.baseline, request)
    further = []
    if request.explore:
        keys = _sort_keys(ranker, request)
        found, propensities = explored(ranker, found, request, audience.ids, keys)
        chances, in_visit, _ = _chances(ranker, found, request.rules)
        further.append(("propensity", propensities))
    if (worth := request.rules.worth) and worth.values is not None:
        further.append(("expected_value", in_visit * worth.values[found.items].astype("f4")))
    columns = list(ranker.columns(found).items())
    columns[3:3] = ("probability", chances), ("visit_probability", in_visit), *further
    kept = found.present
    return Listed(*kept.nonzero(), found.items[kept], {name: x[kept] for name, x in columns})  # type: ignore[call-arg, arg-type]


def _most_popular(
    ranker: Ranker, baseline: np.ndarray, allowed: np.ndarray | None, k: int
) -> Prediction:
    members = ranker.ensemble.members
    counts = baseline if ranker.ensemble.objective.ranks else members.item_counts
    allowed = np.atleast_2d(members.listable if allowed is None else members.listable & allowed)
    items = np.where(allowed, -counts, 1).argsort(1, kind="stable")[:, :k]
    shape = ranker.scored.rows.n_users, items.shape[1]
    present = np.take_along_axis(allowed, items, 1)
    return ranker.predict(np.broadcast_to(items, shape), np.broadcast_to(present, shape))


def _sort_keys(ranker: Ranker, request: Request) -> SortKeys:
    def keys(found: Prediction) -> np.ndarray:
        own = found.score
        if request.caution:
            own = own - request.caution * ranker.columns(found)["uncertainty"]
        if (worth := request.rules.worth) is not None:
            return _log_visit_chances(ranker, own) + worth.logs[found.items]
        # For ratings, this orders the scores that the rating scale clips.
        return own if ranker.ensemble.objective.ranks else own + 1e-4 * found.members.mean(0)

    return keys


def _log_visit_chances(ranker: Ranker, scores: np.ndarray) -> np.ndarray:
    scored, chances = ranker.scored, ranker.probability(scores)
    in_visit = ranker.ensemble.visits.of_lists(
        chances, scored.rows, scored.traits[:, 0].astype(int)
    )
    return np.log(in_visit[0] + np.float32(1e-30))
