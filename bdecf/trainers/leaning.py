"""What a stack leans on where its examples are few, or unlike the latest ones.

The meta-MLP starts from a weighted sum of the members and the counts, which starts from the best
single one of them. Held-out lists then say how far along that way to go. Each is (F,) weights.
"""

import numpy as np
import torch

from bdecf.config.protocol import tested_periods
from bdecf.config.run import Config
from bdecf.data.seeds import derive_seed
from bdecf.model.examples import Examples
from bdecf.model.stack import blended
from bdecf.trainers.losses import FOR_A_SUM, Batches, ranking_loss
from bdecf.trainers.tensors import CPU, torch_threads

FEWEST_STEPS, MOST_STEPS, PENALTY = 40, 150, 3.0
REACH = 6.0  # the first learning rate times the steps, so that fewer steps go as far
JUDGED_EXAMPLES, JUDGED_PLACES = 3000, 20  # more places than a list has, for a steadier figure
# The way from the best signal to the meta-MLP: the weighted sum's share, and then the network's.
MIXES = ((1.0, 1.0), (1.0, 0.75), (1.0, 0.5), (1.0, 0.25), (1.0, 0.0), (0.5, 0.0), (0.0, 0.0))
SUMMED = np.array([0, 0.5, 1], np.float32)  # the same first share, for a stack's start
MOST_UNSEEN = 300  # items that a signal would put before a list of the candidates
CLEAR_GAIN, FEWEST_EARLY = 0.01, 200
FLAT = 1e-3  # a feature that varies less than this is left unscaled
AVERAGED = 1.5  # held-out scores are one copy's, and the copies' mean deserves a larger share


def list_gain(examples: Examples, scores: np.ndarray) -> float:
    """About the mean NDCG of the lists that (N, C) scores make. Late periods count most.

    For the next row it has no cutoff. One target seldom makes a list, and a signal that is good at
    the top alone would often win by chance.
    """
    places = JUDGED_PLACES if examples.are_later else 10**9
    return float(np.average(examples.list_gains(scores, places), weights=examples.recency))


def gains_of(examples: Examples, options: np.ndarray) -> np.ndarray:
    """The `list_gain` of each of some (any, F) weights."""
    examples = examples.select(slice(None, None, 1 + len(examples) // JUDGED_EXAMPLES))
    scores = examples.features[..., : options.shape[1]].astype(np.float32) @ options.T
    return np.array(
        [list_gain(examples, x) * _trust(examples, x) for x in scores.transpose(2, 0, 1)]
    )


def _trust(examples: Examples, scores: np.ndarray) -> float:
    """A signal whose own lists lie far outside the candidates owes its gain to their retrieval."""
    place = min(JUDGED_PLACES // 2, scores.shape[1]) - 1
    last = -np.partition(-np.where(examples.retrieved, scores, -np.inf), place, 1)[:, place, None]
    unseen = ((scores >= last) * ~examples.retrieved * examples.weights).sum(1).mean()
    return MOST_UNSEEN / max(MOST_UNSEEN, float(unseen))


def best_of(examples: Examples, options: np.ndarray) -> int:
    return int(gains_of(examples, options).argmax())


def best_signal(config: Config, examples: Examples) -> np.ndarray:
    """A member, a count, or the members' mean."""
    count, n_members = len(blended(config)), len(config.members)
    options = np.vstack([(np.arange(count) < n_members) / n_members, np.eye(count)], dtype="f4")
    return np.pad(options[best_of(examples, options)], (0, examples.features.shape[2] - count))


def weighted_sum(
    config: Config, examples: Examples, signal: np.ndarray, scale: np.ndarray
) -> np.ndarray:
    """No weight is below 0. `scale` holds the features' standard deviations."""
    count = len(blended(config))
    spread, prior = torch.tensor(scale[:count]), torch.tensor((signal * scale)[:count])
    batches = Batches(config, examples, None, derive_seed(config.seed, "weighted sum"), CPU)
    fitted = torch.zeros(count, requires_grad=True)
    steps = int(np.clip(config.stack.steps, FEWEST_STEPS, MOST_STEPS))
    optimiser = torch.optim.Adam([fitted], eps=1e-6)
    with torch_threads(config.threads):
        for step in range(steps):
            optimiser.param_groups[0]["lr"] = REACH / steps * (1 - step / steps)
            batch = batches.draw(count)
            loss = ranking_loss(batch.features @ (fitted / spread), batch, FOR_A_SUM)
            optimiser.zero_grad()
            (loss + PENALTY * (fitted - prior).square().sum() / batches.evidence).backward()
            optimiser.step()
            fitted.data.clamp_(min=0)
    return np.pad((fitted.detach() / spread).numpy(), (0, len(scale) - count))


def best_start(
    config: Config, examples: Examples, signal: np.ndarray, scale: np.ndarray
) -> np.ndarray:
    """The likeliest sum is spent on rare items too, so its lists may trail the signal's own.

    It also fits the few risers of the latest periods. So a replay goes only as far towards it as
    clearly paid in those periods, for a sum that had not met them.
    """
    periods = np.unique(examples.periods)
    is_late = examples.periods >= periods[-tested_periods(len(periods))]
    fitted = judged = examples
    if examples.answerable[~is_late].sum() >= FEWEST_EARLY:
        fitted, judged = examples.select(~is_late), examples.select(is_late)
    way = weighted_sum(config, fitted, signal, scale) - signal
    gains = gains_of(judged, signal + SUMMED[:, None] * way)
    if fitted is examples:
        return signal + SUMMED[::-1][gains[::-1].argmax()] * way
    if share := SUMMED[(gains >= (1 - CLEAR_GAIN) * gains.max()).argmax()]:
        way = weighted_sum(config, examples, signal, scale) - signal
    return signal + share * way


def first_blend(config: Config) -> np.ndarray:
    """For a replay's first records: the members' mean, and what is taken of late."""
    names = blended(config)
    weights = [(name in config.members) / len(config.members) for name in names]
    return np.array(weights, "f4") + np.float32(0.5) * (np.array(names) == "share 1")


def fitted_blend(config: Config, examples: Examples) -> tuple[np.ndarray, np.ndarray]:
    """For its later ones, with the features' standard deviations.

    Their candidates must be like those that will be served, or the stack
    would meet a likely item as a target more often than as a rival, and take it for one."""
    count, few = len(blended(config)), examples.select(slice(-JUDGED_EXAMPLES, None))
    scale = few.features[..., :count][few.weights > 0].std(0, dtype=np.float32)
    scale = np.where(scale > FLAT, scale, 1)
    return weighted_sum(config, few, best_signal(config, few)[:count], scale), scale


def best_share(examples: Examples, sums: np.ndarray, shifts: np.ndarray) -> float:
    """Of a network's (N, C) `shifts`, to add to a weighted sum's scores."""
    shares = [share for summed, share in MIXES if summed == 1]
    return shares[int(np.argmax([list_gain(examples, sums + x * shifts) for x in shares]))]


def best_mix(
    examples: Examples, signal: np.ndarray, start: np.ndarray, shifts: np.ndarray
) -> tuple[np.ndarray, float]:
    """The weights to serve, and the share to add of the network's held-out (N, C) `shifts`."""
    count = 1 + np.flatnonzero(signal + start).max()
    by_signal, by_sum = (examples.features[..., :count] @ x[:count] for x in (signal, start))
    gains = [
        list_gain(examples, by_signal + summed * (by_sum - by_signal) + share * shifts)
        for summed, share in MIXES
    ]
    summed, share = MIXES[int(np.argmax(gains))]
    return signal + np.float32(summed) * (start - signal), min(1.0, AVERAGED * share)
