"""Whether the tuned ensemble beats the one that the sweep began with, on users kept from it."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bdecf.config.run import Config, ProtocolName
from bdecf.data.seeds import derive_seed, mix
from bdecf.distributed.jobs import Job, Placement, Workers, gather
from bdecf.evaluation.bootstrap import Bootstrap, Estimate
from bdecf.evaluation.validation import case_scores, of_the_mean
from bdecf.model.examples import Examples
from bdecf.model.stack import LATER_STACK, NEXT_STACK
from bdecf.trainers.stack import fit_stack
from bdecf.training.records import Records
from bdecf.tuning.blending import case_likelihoods

WHEN = {NEXT_STACK: "next", LATER_STACK: "later"}


class Searched(NamedTuple):
    """The users whom the searches and the selection may read."""

    seed: int
    share: float

    @classmethod
    def of(cls, seed: int, users: np.ndarray, most: int) -> "Searched":
        """At most half of these."""
        lots = np.sort(cls(seed, 0)._lots(users))
        return cls(seed, lots[min(most, -(-len(lots) // 2)) - 1])

    def among(self, users: np.ndarray) -> np.ndarray:
        return self._lots(users) <= self.share

    def _lots(self, users: np.ndarray) -> np.ndarray:
        return mix(users.astype(np.uint64) + np.uint64(derive_seed(self.seed, "tuning"))) / 2.0**64


class Comparison(NamedTuple):
    before: float
    after: float
    gain: Estimate
    users: int
    likelihood: Estimate | None = None  # the gain in nats for each case, for rankings


def main_stack(records: dict[str, Any]) -> str:
    """That of the lists which a model gives by default."""
    return LATER_STACK if LATER_STACK in records else NEXT_STACK


def compare(
    ensembles: dict[str, tuple[Config, Records]],
    searched: Searched,
    protocol: ProtocolName,
    workers: Workers,
) -> dict[str, Comparison]:
    """The ensembles "before" and "after", each under its own cross-fitted meta-MLPs. By stack."""
    config, records = ensembles["before"]
    jobs = [
        Job("The meta-MLP", _case_scores, (own, workers.share(examples[name]), protocol))
        for name in records
        for own, examples in ensembles.values()
    ]
    scored, found = iter(gather(workers, jobs)), {}
    for name, examples in records.items():
        before, after = (next(scored) for _ in ensembles)
        table = pd.concat([before, after], axis=1, keys=list(ensembles)).set_axis(examples.users)
        if len(table := table[~searched.among(examples.users)].dropna()):
            found[name] = _compared(config, table)
    return found


def is_gain(comparisons: dict[str, Comparison]) -> bool:
    """The default lists are better by a standard error, and no others are clearly worse.

    A few hundred users cannot show a gain of some percent in NDCG@10, which reads only the top of
    each list. So any gain in it will do if the likelihood, which reads every rank, clearly rises.
    """
    if (main := comparisons.get(main_stack(comparisons))) is None:
        return False
    is_likelier = main.likelihood is not None and main.likelihood.low > 0
    least = 0 if is_likelier else (main.gain.high - main.gain.low) / 4  # of a 95% interval
    return bool(main.gain.value > least and all(x.gain.high >= 0 for x in comparisons.values()))


def _compared(config: Config, table: pd.DataFrame) -> Comparison:
    """`table` has each ensemble's figures, and its cases' users as the index."""
    scores, likelihood = table.xs("score", axis=1, level=1), None
    before, after = (float(of_the_mean(config, x)) for x in scores.mean())
    gain = Bootstrap(scores, table.index).of(
        lambda x: of_the_mean(config, x["after"]) - of_the_mean(config, x["before"])
    )
    if config.objective == "ranking":
        logs = table.xs("likelihood", axis=1, level=1)
        likelihood = Bootstrap(logs, table.index).difference("after", "before")
    return Comparison(before, after, gain, table.index.nunique(), likelihood)


def _case_scores(
    placement: Placement, config: Config, examples: Examples, protocol: ProtocolName
) -> Iterator[pd.DataFrame]:
    scores = fit_stack(config, examples, placement.device).scores
    found = {"score": case_scores(config, examples, scores, protocol)}
    if config.objective == "ranking":
        found["likelihood"] = case_likelihoods(examples, scores)
    yield pd.DataFrame(found)
