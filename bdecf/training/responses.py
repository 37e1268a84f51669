"""Weighing a run's impressions against what its ensemble expects of each item."""

from dataclasses import replace

import numpy as np

from bdecf.data.impressions import TOTALS
from bdecf.data.interactions import Interactions
from bdecf.data.seeds import generator
from bdecf.data.timeline import Context
from bdecf.model.calibration import Temperature, to_arrays
from bdecf.model.ensemble import Ensemble
from bdecf.model.ranker import Ranker
from bdecf.model.responses import RESPONSES, Responses
from bdecf.model.threads import one_thread
from bdecf.trainers.responses import fit_rates
from bdecf.training.read import Inputs

SCORED_PAIRS, FEWEST_USERS, MOST_USERS = 1 << 20, 8, 128
PROMISING_ITEMS = 64


def with_responses(inputs: Inputs, ensemble: Ensemble) -> Ensemble:
    """A refresh weighs the earlier impressions afresh, since the scores have moved."""
    members = ensemble.members
    if (totals := inputs.impressions) is None:
        return ensemble
    arrays = {name: x for name, x in ensemble.arrays.items() if not name.startswith(RESPONSES)}
    arrays |= {f"{TOTALS}.{name}": x for name, x in totals._asdict().items()}
    ensemble, rng = replace(ensemble, arrays=arrays), generator(inputs.config.seed, "responses")
    shown, taken = (np.pad(x, (0, members.n_items - len(x))) * members.listable for x in totals[:2])
    if not shown.any():
        return ensemble
    count = np.clip(SCORED_PAIRS // members.n_items, FEWEST_USERS, MOST_USERS)
    users = inputs.train.select(rng.permutation(np.flatnonzero(inputs.train.lengths))[:count])
    logs, variances, temperature = _typical(ensemble, users)
    # One more item stands for any that joins later. It scores as those with the fewest rows do.
    counts, listable = members.item_counts, members.listable
    is_rarest = listable & (counts == counts[listable].min())
    logs, variances = (np.append(x, np.median(x[is_rarest])) for x in (logs, variances))
    counts, shown, taken = (np.append(x, 0) for x in (counts, shown, taken))
    # The rows that impressions brought are the evidence, and must not narrow the prior as well.
    novelty = 1 / (1 + (counts - taken).clip(0))
    offsets, narrowing, weights = fit_rates(shown, taken, logs, variances, novelty)
    hopes = logs + offsets + np.sqrt(weights @ [variances, novelty]) * narrowing
    order = np.argsort(-hopes[:-1], kind="stable")
    responses = Responses(
        (offsets * temperature).astype(np.float32),
        narrowing.astype(np.float32),
        np.array(weights[0], np.float32),
        (novelty * weights[1] * temperature**2).astype(np.float32),
        order[listable[order]][:PROMISING_ITEMS].astype(np.int32),
    )
    return replace(ensemble, arrays=arrays | to_arrays(responses, RESPONSES))


def _typical(ensemble: Ensemble, users: Interactions) -> tuple[np.ndarray, np.ndarray, float]:
    """Each item's log probability and that one's variance, and the users' mean temperature.

    An item is shown most to those whom it suits, so users count by their probability.
    """
    calibrator, when = ensemble.calibrator, Context(later=ensemble.later_stack is not None)
    assert isinstance(calibrator, Temperature)
    items = np.arange(ensemble.members.n_items)
    sums, temperatures = np.zeros((3, len(items))), []
    with one_thread:
        for batch in ensemble.members.batches(users.n_users, masked=True):
            ranker = Ranker(ensemble, rows := users.select(batch), when)
            found = ranker.predict(np.tile(items, (rows.n_users, 1)))
            temperatures.append(own := calibrator.temperatures(ranker.scored.traits))
            chances = ranker.probability(found.score).astype(float).clip(1e-12)
            weights = chances * np.where(ranker.scored.is_blocked(found.items), 1e-12, 1)
            variances = np.square(ranker.columns(found)["uncertainty"] / own)
            sums += [(weights * x).sum(0) for x in (1, np.log(chances), variances)]
    logs, variances = sums[1:] / sums[0]
    return logs, variances.clip(1e-3), float(np.vstack(temperatures).mean())
