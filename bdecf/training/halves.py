"""Fitting the scale of `uncertainty`, by how far scores move between two disjoint sets of users.

The members are fitted briefly to each set, and the run's own stack scores other users with both.
One learner stands for all: it is noisier than their mean, and moves less for being brief.
"""

from dataclasses import replace

import numpy as np
from scipy.special import ndtri

from bdecf.data.interactions import Interactions
from bdecf.data.moments import Situation
from bdecf.data.population import Population
from bdecf.data.seeds import generator
from bdecf.data.timeline import Context
from bdecf.model.ensemble import OF_UNCERTAINTY, UNFITTED, Ensemble
from bdecf.model.item_signals import ItemSignals
from bdecf.model.members import Members
from bdecf.model.ranker import Ranker
from bdecf.model.scores import MemberScores
from bdecf.model.stack import DISAGREEMENT, feature_sources, features
from bdecf.model.threads import one_thread
from bdecf.training.fit import make_task
from bdecf.training.folds import Fold
from bdecf.training.read import Inputs
from bdecf.training.replay import RunFits
from bdecf.training.schedule import Schedule

SCORED_USERS, SCORED_ITEMS, COVERED = 64, 256, 0.9
FEWEST_USERS, FEWEST_ROWS, MOST_ROWS = 100, 2000, 250_000  # of each set
FEWEST_ITEMS = 20  # that both have
MOST_ITEMS = 10_000  # beside the scored ones. An item-item table costs their square.
EFFORT = 0.2
LEAST_SCALE = 1e-3  # a stack may lean on a signal that no half moves, and still be wrong
WITHIN_SHARES = np.array([1, 2, 4, 8])  # of the learners' own variance, beside their spread


def with_fitted_uncertainty(inputs: Inputs, ensemble: Ensemble, run_fits: RunFits) -> Ensemble:
    """A refresh keeps its run's scale, and a small log the unfitted one."""
    if inputs.earlier or ensemble.members.prior_variance is None:
        return ensemble
    rows, rng = inputs.train, generator(inputs.config.seed, "halves")
    users = rng.permutation(np.flatnonzero(rows.lengths))
    asked, others = np.split(users, [SCORED_USERS])
    sets = [x[rows.lengths[x].cumsum() <= MOST_ROWS] for x in (others[::2], others[1::2])]
    halves = [rows.select(np.sort(own)).compact() for own in sets]
    shared = np.flatnonzero(np.all([half.item_counts for half in halves], 0))
    scored, is_kept = rng.permutation(shared)[:SCORED_ITEMS], np.zeros(rows.n_items, bool)
    is_kept[scored] = is_kept[ensemble.members.by_popularity[:MOST_ITEMS]] = True
    halves = [half.keep(is_kept[half.items]) for half in halves]
    if len(shared) < FEWEST_ITEMS or any(_is_small(ensemble, half) for half in halves):
        return ensemble
    twins = _twins(inputs, ensemble, halves, run_fits)
    items = np.tile(scored.astype(np.int32), (len(asked), 1))
    weights = np.empty((len(Situation), 2), np.float32)
    with one_thread:
        weights[:] = _fitted(ensemble, twins, rows.select(asked), items, Context())
        if ensemble.later_stack is not None:
            later = Context(later=True)
            weights[Situation.LATER] = _fitted(ensemble, twins, rows.select(asked), items, later)
    return replace(ensemble, arrays=ensemble.arrays | {OF_UNCERTAINTY: weights})


def _is_small(ensemble: Ensemble, half: Interactions) -> bool:
    users = len(np.flatnonzero(ensemble.objective.targets(half).lengths))
    return users < FEWEST_USERS or len(half) < FEWEST_ROWS


def _twins(
    inputs: Inputs, ensemble: Ensemble, halves: list[Interactions], run_fits: RunFits
) -> list[Members]:
    members, config = ensemble.members, inputs.config
    schedule, learner = Schedule(inputs.workload, False), members.names[_stand_in(members)]
    schedule.restore(ensemble.arrays)
    names = [x for x in config.members if x == learner or x not in config.learners]
    folds = [Fold(f"half{number}", Population(half)) for number, half in enumerate(halves)]
    tasks = {
        (name, fold.name): replace(make_task(inputs, name, fold), effort=EFFORT)
        for name in names
        for fold in folds
        if name not in schedule.resting
    }
    fits = run_fits(tasks, {})

    def twin(fold: Fold) -> Members:
        weights = {
            name: [fits[name, fold.name].weights] * len(own) if (name, fold.name) in fits else own
            for name, own in members.weights.items()
        }
        timeline, signals = members.timeline, None
        if timeline is not None and timeline.period_rows is not None:
            period_rows = timeline.period_rows * len(fold.rows) / len(inputs.population)
            timeline = replace(timeline, period_rows=period_rows)
            signals = ItemSignals.of(fold.population, config.min_rating, timeline)
        return Members(config, weights, fold.item_counts, timeline, signals=signals)

    return list(map(twin, folds))


def _stand_in(members: Members) -> int:
    return members.fits[min(members.bayesian)].member


def _fitted(
    ensemble: Ensemble, twins: list[Members], rows: Interactions, items: np.ndarray, when: Context
) -> np.ndarray:
    ranker, members = Ranker(ensemble, rows, when), ensemble.members
    scored, learners, stand_in = ranker.scored, members.learners, _stand_in(members)
    usual = features(scored, items)
    disagreement = [source.name == DISAGREEMENT for source in feature_sources(members)]

    def scores(twin: Members) -> np.ndarray:
        described = features(MemberScores(twin, rows, when), items)
        described[learners] = usual[learners] + described[stand_in] - usual[stand_in]
        described[disagreement] = usual[disagreement]
        return ranker.stacked(described)[0]

    first, second = map(scores, twins)
    is_open = ~scored.is_blocked(items) & members.known_to_learners[items]
    if not is_open.any():  # everyone has rated everything
        return UNFITTED[0]
    moves = first - second
    if ensemble.objective.ranks:  # a score's level then means nothing
        moves -= ((moves * is_open).sum(1) / is_open.sum(1).clip(1))[:, None]
    between, within = scored.spread(usual) ** 2, ensemble.stack.unit**2 * scored.variances(items)
    return covering_weights(moves[is_open], between[is_open], within[is_open])


def covering_weights(moves: np.ndarray, between: np.ndarray, within: np.ndarray) -> np.ndarray:
    """Of the two variances, whose sum then has the likeliest shape, and covers the moves."""
    variances = between + WITHIN_SHARES[:, None] * within
    squares = np.square(moves) / variances
    best = np.argmin(np.log(squares.mean(1) + 1e-12) + np.log(variances).mean(1))
    scale = np.quantile(squares[best], COVERED) / ndtri((1 + COVERED) / 2) ** 2
    return max(scale, LEAST_SCALE) * np.array([1, WITHIN_SHARES[best]])
