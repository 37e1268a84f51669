"""The users that the student learns from, and what the ensemble says of them.

No hidden row is a target here. The student learns the ensemble's probabilities, on the rows that
came before the run's validation rows.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple, TypeVar

import numpy as np
import torch

from bdecf.data.seeds import generator
from bdecf.data.splits import Cases, hide_after, hide_latest, users_with_history
from bdecf.data.timeline import Context
from bdecf.ensemble.candidates import Candidates, retrieve, sample_rest
from bdecf.ensemble.ensemble import Ensemble
from bdecf.ensemble.members import MemberScores
from bdecf.errors import InputError
from bdecf.model.model import Model
from bdecf.serving.export.scoring import Scored, Student
from bdecf.serving.export.users import UserEncoder

Arrays = TypeVar("Arrays", bound=tuple)

MOST_USERS, OTHER_USERS = 6000, 1500  # asked for `next`, and in each other way
RETRIEVED, SAMPLED, FAR_ITEMS, LIST_LENGTH = 64, 64, 12, 10


class Overview(NamedTuple):
    """For N users, C candidates that stand for the whole catalogue."""

    items: np.ndarray
    weights: np.ndarray
    chances: np.ndarray  # the ensemble's, times the weights
    members: np.ndarray  # (N, C, M) scores
    cold_leads: np.ndarray  # (N, cold items): how far each lies above the user's mean


class Shortlists(NamedTuple):
    """For N users, the student's shortlist of C items and then a few items from anywhere."""

    situations: np.ndarray
    items: np.ndarray  # (N, C); −1 where the items have run out
    first: np.ndarray  # (N, C) scores, above the log of the sum over all other items
    features: np.ndarray  # (N, C + far, F)
    uncertainty: np.ndarray  # (N, C + far), the ensemble's; NaN for an item that no learner knows
    chances: np.ndarray  # (N, C), the ensemble's
    best: np.ndarray  # (N, 10): the ensemble's own list
    promised: np.ndarray  # (N,): the sum of its chances


def joined(parts: list[Arrays]) -> Arrays:
    return type(parts[0])(*map(np.concatenate, zip(*parts, strict=True)))


def stand_in_validation(model: Model) -> Cases:
    """For a model without its run: the latest rows before those that a test would have hidden."""
    rows, lowest = model.rows, model.config.min_rating
    if model.config.test:
        rows = hide_latest(rows, users_with_history(rows, 2, lowest), lowest).visible
    cases = Cases.of(hide_latest(rows, users_with_history(rows, 1, lowest), lowest))
    if not len(cases):
        raise InputError("An export learns from users with two rows or more, and there are none.")
    return cases


def ways_of_asking(model: Model, validation: Cases) -> dict[str, Cases]:
    rng = generator(model.config.seed, "export")

    def some(count: int) -> Cases:
        return validation.select(rng.permutation(len(validation))[:count]).compact()

    new = some(OTHER_USERS)
    longest = np.quantile(new.holdout.visible.lengths, 0.75)
    lengths = np.exp(rng.uniform(0, np.log(longest + 2), len(new))).astype(int) - 1
    new = Cases(new.user_nums, hide_after(new.holdout.visible, lengths), Context(newcomers=True))
    ways = {"next": some(MOST_USERS), "new users": new}
    if timeline := model.ensemble.fitted.timeline:
        told, later = some(OTHER_USERS // 2), some(OTHER_USERS)
        waits = timeline.delay * rng.lognormal(0, 1.5, len(later))
        times = np.where(np.arange(len(later)) % 2, timeline.end + waits, np.nan)
        ways["a given time"] = replace(told, context=Context(told.first_times()))
        ways["later"] = replace(later, context=Context(times, later=True))
    return ways


@torch.no_grad()
def overview(ensemble: Ensemble, cases: Cases) -> Overview:
    parts, cold = [], ensemble.fitted.on_device.cold
    for _, scored in _batches(ensemble, cases):
        keys, allowed = scored.retrieval_keys, scored.listable
        top = retrieve(keys, allowed, RETRIEVED)
        candidates = top + sample_rest(keys, allowed, top, SAMPLED, 0.5)
        found, calibrator = ensemble.predict_lists(scored, candidates), ensemble.calibrator
        log_total = calibrator.log_total(found.score, candidates.weights, scored.traits)
        chances = calibrator.probability(found.score, log_total, scored.traits) * candidates.weights
        chances = (chances / chances.sum(1, keepdim=True)).nan_to_num()
        leads = (keys[:, cold] - keys.mean(1, keepdim=True)).half()
        parts.append(Overview(*(x.numpy() for x in (*candidates, chances, found.members, leads))))
    return joined(parts)


@torch.no_grad()
def shortlists(
    ensemble: Ensemble, student: Student, encode: UserEncoder, cases: Cases
) -> Shortlists:
    parts, rng = [], generator(ensemble.fitted.config.seed, "far items")
    for part, scored in _batches(ensemble, cases):
        own = Scored(student, encode(part.holdout.visible, part.context))
        far = rng.choice(np.flatnonzero(student.tables.listable), (len(part), FAR_ITEMS))
        first, features = own.describe(far)
        size, items = own.shortlist.shape[1], torch.tensor(np.hstack([own.shortlist, far]))

        shortlist = ensemble.rerank(scored)
        found = ensemble.predict_lists(scored, Candidates(items, torch.ones(items.shape)))
        best, of_best = ensemble.top_k(scored, shortlist, LIST_LENGTH)
        share = student.blend.in_catalogue[own.users.situations, None]
        chances = ensemble.probability(found.score[:, :size], shortlist).numpy() / share
        promised = ensemble.probability(of_best.score, shortlist) * best.weights
        known = ensemble.fitted.on_device.known_to_learners[items]
        parts.append(
            Shortlists(
                own.users.situations,
                np.where(own.is_real, own.shortlist, -1),
                first[:, :size] - own.log_rest(first[:, :size]),
                features.transpose(1, 2, 0),
                torch.where(known, found.uncertainty, torch.nan).numpy(),
                np.where(own.is_real, np.nan_to_num(chances), 0),
                best.items.masked_fill(best.weights == 0, -1).numpy(),
                promised.nansum(1).numpy() / share[:, 0],
            )
        )
    return joined(parts)


def _batches(ensemble: Ensemble, cases: Cases) -> Iterator[tuple[Cases, MemberScores]]:
    for batch in ensemble.fitted.batches(len(cases)):
        part = cases.select(batch)
        yield part, ensemble.fitted.score(part.holdout.visible, part.context)
