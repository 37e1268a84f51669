"""Two models on the same users and rows: paired differences, with bootstrap intervals."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from bdecf.data.interactions import Interactions
from bdecf.data.vocabulary import Vocabulary
from bdecf.errors import InputError
from bdecf.evaluation.bootstrap import Bootstrap, Estimate
from bdecf.evaluation.compared import Compared, Served
from bdecf.evaluation.list_metrics import accuracy, target_ranks
from bdecf.evaluation.segments import NEW_WITH_HISTORY

ByUser = dict[str, pd.DataFrame]  # for each segment, a row of figures for each user's id


def by_user(served: dict[str, Served], users: Vocabulary, ks: Sequence[int]) -> ByUser:
    return {
        name: _figures(lists.items["ensemble"], cases.holdout.hidden, ks).set_axis(
            users.take(cases.user_nums).to_pylist()
        )
        for name, (cases, lists) in served.items()
    }


def by_user_and_period(
    segments: dict[str, Compared], users: Vocabulary, ks: Sequence[int]
) -> ByUser:
    """The number of targets is in the index too, so that only like periods of two runs meet."""
    return {
        name: _figures(own.lists["ensemble"], own.target_rows, ks).set_axis(
            pd.MultiIndex.from_arrays([users.take(own.users).to_pylist(), own.cuts, own.counts])
        )
        for name, own in segments.items()
    }


def _figures(lists: np.ndarray, targets: Interactions, ks: Sequence[int]) -> pd.DataFrame:
    ranks = target_ranks(lists, targets)
    return pd.DataFrame(
        {f"{m}@{k}": x for k in ks for m, x in accuracy(ranks, targets.lengths, k).items()}
    )


def compare_lists(first: ByUser, second: ByUser, k: int) -> dict[str, Any]:
    """By the first model's segments: a user who is new to one may be known to the other."""
    at_once = pd.concat(table for name, table in second.items() if name != NEW_WITH_HISTORY)
    found = {}
    for name, own in first.items():
        other = second.get(name, at_once[:0]) if name == NEW_WITH_HISTORY else at_once
        if len(users := own.index.intersection(other.index)):
            found[name] = _paired(
                own.loc[users], other.loc[users], users.get_level_values(0), f"NDCG@{k}"
            )
    return found


def compare_ratings(first: pd.DataFrame, second: pd.DataFrame) -> dict[str, Any]:
    """From two tables of outcomes, on the rows that are in both."""

    def figures(outcomes: pd.DataFrame) -> pd.DataFrame:
        outcomes = outcomes.set_index(["user", "item"])
        errors = (outcomes["predicted/ensemble"] - outcomes["rating"]).astype(float)
        covered = outcomes["rating"].between(outcomes["low"], outcomes["high"])
        width = outcomes["high"] - outcomes["low"]
        return pd.DataFrame(
            {"RMSE": errors**2, "MAE": errors.abs(), "coverage": covered, "width": width}
        ).astype(float)

    own, other = figures(first).align(figures(second), "inner", axis=0)
    if not len(own):
        raise InputError("There is no row whose user and item both models know.")
    paired = _paired(own, other, own.index.get_level_values("user"), "RMSE")
    return {"ratings": paired | {"rows": len(own)}}


def _paired(own: pd.DataFrame, other: pd.DataFrame, users: Any, headline: str) -> dict[str, Any]:
    sample = Bootstrap(pd.concat([own.add_prefix("1"), other.add_prefix("2")], axis=1), users)

    def compared(metric: str) -> dict[str, float]:
        root: Callable[[Any], Any] = np.sqrt if metric == "RMSE" else np.positive
        difference = sample.of(lambda means: root(means[f"1{metric}"]) - root(means[f"2{metric}"]))
        return {
            "run": float(root(sample.means[f"1{metric}"])),
            "against": float(root(sample.means[f"2{metric}"])),
            "difference": difference.value,
            "low": difference.low,
            "high": difference.high,
        }

    metrics = {metric: compared(metric) for metric in own}
    difference = Estimate(*(metrics[headline][key] for key in ("difference", "low", "high")))
    if difference.low <= 0 <= difference.high:
        standing = "cannot be told from"
    else:
        standing = "beats" if (difference.low > 0) != (headline == "RMSE") else "trails"
    verdict = f"The run {standing} the other: the difference in {headline} is {difference:+.4f}."
    return {"users": len(set(users)), "verdict": verdict, "metrics": metrics}
