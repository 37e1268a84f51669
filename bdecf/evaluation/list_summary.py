"""From each segment's lists to the figures under `lists` and `later` in metrics.json."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bdecf.data.timeline import shown_time
from bdecf.evaluation import confidence
from bdecf.evaluation.baselines import BASELINES, Popularity
from bdecf.evaluation.bootstrap import Bootstrap, Estimate
from bdecf.evaluation.compared import NO_CUT, Compared, Served
from bdecf.evaluation.list_metrics import accuracy, reach, target_ranks
from bdecf.evaluation.segments import RETURNING

OWN = ("ensemble", "mean")
HISTORIES = {"1 to 4": 1, "5 to 19": 5, "20 to 99": 20, "100 or more": 100}  # rows, at least
ITEM_GROUPS = ("head", "middle", "tail", "no rows")


class Catalogue(NamedTuple):
    """As it stood when the lists were made."""

    counts: np.ndarray  # (items,) rows
    n_users: int
    n_listable: int
    half_life: float | None  # of recent popularity

    @classmethod
    def of(cls, popularity: Popularity, listable: np.ndarray) -> "Catalogue":
        return cls(popularity.counts, popularity.n_users, int(listable.sum()), popularity.half_life)


def summarise_lists(
    served: dict[str, Served], popularity: Popularity, listable: np.ndarray, ks: Sequence[int]
) -> dict[str, Any]:
    later = RETURNING in served and served[RETURNING].cases.context.later
    segments = {name: Compared.of(own, popularity, listable) for name, own in served.items()}
    return summarise_compared(segments, Catalogue.of(popularity, listable), later, ks)


def summarise_compared(
    segments: dict[str, Compared], catalogue: Catalogue, later: bool, ks: Sequence[int]
) -> dict[str, Any]:
    """The first k is the one that intervals and breakdowns are given for."""
    return {
        "k": list(ks),
        "when": "later" if later else "next",
        "half_life": catalogue.half_life,
        "segments": {name: _segment(own, catalogue, ks) for name, own in segments.items()},
    }


def _segment(compared: Compared, catalogue: Catalogue, ks: Sequence[int]) -> dict[str, Any]:
    items, targets = compared.lists, compared.target_rows
    ranks = {name: target_ranks(own, targets) for name, own in items.items()}

    def figures(name: str, k: int) -> dict[str, float | None]:
        means = {m: float(x.mean()) for m, x in accuracy(ranks[name], targets.lengths, k).items()}
        found = means | reach(items[name][:, :k], *catalogue[:3])
        return {f"{metric}@{k}": value for metric, value in found.items()}

    ndcg = pd.DataFrame(
        {m: accuracy(own, targets.lengths, ks[0])["NDCG"] for m, own in ranks.items()}
    )
    cuts, periods = np.unique(compared.cuts, return_inverse=True)
    sample = Bootstrap(ndcg, compared.users if len(cuts) > 1 else ndcg.index)
    estimates = {name: sample.mean(name) for name in items}
    leads = {name: sample.difference("ensemble", name) for name in items if name != "ensemble"}
    hits, others = pd.DataFrame(ranks) <= ks[0], {}
    if len(compared.is_new):
        others["by_repeat"] = _grouped(hits, compared.is_new, ("repeats", "first-time items"))
    if cuts[0] != NO_CUT:
        others["by_period"] = _grouped(ndcg, periods, [shown_time(cut) for cut in cuts])
    return {
        "users": len(compared.users),
        "targets": len(targets),
        "unlistable": int((~compared.listable).sum()),
        "verdict": standing(f"NDCG@{ks[0]}", estimates["ensemble"], leads),
        "models": {name: {m: x for k in ks for m, x in figures(name, k).items()} for name in items},
        "intervals": {name: own._asdict() for name, own in estimates.items()},
        "leads": {name: own._asdict() for name, own in leads.items()},
        "calibration": {str(k): _calibration(compared, ranks["ensemble"] <= k, k) for k in ks},
        "by_history": _grouped(ndcg, _history_groups(compared.histories), list(HISTORIES)),
        "by_popularity": _grouped(hits, compared.item_groups, ITEM_GROUPS),
        **others,
    }


def standing(metric: str, own: Estimate, leads: dict[str, Estimate]) -> str:
    """The ensemble beside the best baseline and the best member, in words.

    Picking them by these rows flatters them, and not the ensemble.
    """
    rivals = {
        "baseline": [name for name in leads if name in BASELINES],
        "member": [name for name in leads if name not in (*BASELINES, *OWN)],
    }
    sentences = [f"The ensemble's {metric} is {own}."]
    for kind, names in rivals.items():
        rival = min(names, key=lambda name: leads[name].value)
        lead = leads[rival]
        behind = Estimate(-lead.value, -lead.high, -lead.low)
        if lead.low > 0:
            sentences.append(f"It beats the best {kind}, {rival}, by {lead}.")
        elif lead.high < 0:
            sentences.append(f"A {kind} wins: {rival} beats the ensemble by {behind}.")
        elif lead.value < 0:
            sentences.append(f"A {kind} is ahead, within the noise: {rival}, by {behind}.")
        else:
            sentences.append(f"Its lead on the best {kind}, {rival}, is within the noise: {lead}.")
    return " ".join(sentences)


def _calibration(compared: Compared, is_listed: np.ndarray, k: int) -> dict[str, Any]:
    """`is_listed` is for each target."""
    starts = compared.target_rows.starts
    promised, first_listed = compared.probability[:, :k].sum(1, dtype=float), is_listed[starts]
    expected = compared.visit_probability[:, :k].sum(1, dtype=float)
    taken = np.add.reduceat((is_listed & compared.in_visit).astype(float), starts)
    return {
        "promised": float(promised.mean()),
        "real": float(first_listed.mean()),
        "error": confidence.calibration_error(promised, first_listed),
        "groups": confidence.calibration_groups(promised, first_listed),
        "visit": {
            "expected": float(expected.mean()),
            "taken": float(taken.mean()),
            "error": confidence.calibration_error(expected, taken),
        },
    }


def _history_groups(lengths: np.ndarray) -> np.ndarray:
    """−1 for a user with no history."""
    return np.searchsorted(list(HISTORIES.values()), lengths, "right") - 1


def _grouped(values: pd.DataFrame, groups: np.ndarray, names: Sequence[str]) -> dict[str, Any]:
    return {
        name: {"count": len(own), "models": own.mean().to_dict()}
        for number, name in enumerate(names)
        if len(own := values[groups == number])
    }
