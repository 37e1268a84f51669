"""Whether the two uncertainties follow the evidence, by two models of disjoint users.

A tenth of the users are in neither. Their rows are added to both models as inputs, and each is
paired with every item that both models know and that the user has not rated.
"""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import typer
from measuring import emit

import bdecf

MOST_USERS, LONG, SHORT, Z = 100, 60, 3, 1.645
COUNTS = [0, 2, 10, 50, np.inf]  # the edges of the groups of items


def trained(
    rows: pd.DataFrame, out: Path, workers: int | None, **settings: Any
) -> bdecf.Recommender:
    if (out / "model").is_dir():
        return bdecf.load(out)
    return bdecf.train(rows, out, settings=settings, test=False, workers=workers, verbose=False)


def coverage(found: list[pd.DataFrame], halves: list[pd.DataFrame], **about: Any) -> None:
    """A score's level means nothing, so each is taken from its user's mean."""
    moves = found[0]["score"] - found[1]["score"]
    moves -= moves.groupby(found[0]["user"]).transform("mean")
    for own, half in zip(found, halves, strict=True):
        covered = moves.abs() <= Z * own["uncertainty"]
        counts = own["item"].map(half["item"].value_counts())
        by_count = covered.groupby(pd.cut(counts, COUNTS), observed=True).mean().round(3).tolist()
        ranks = own[["uncertainty", "weight_uncertainty"]].corrwith(counts, method="spearman")
        emit("coverage", **about, share=covered.mean(), by_count=by_count, with_count=dict(ranks))


def by_history(model: bdecf.Recommender, rows: pd.DataFrame, counts: pd.Series) -> None:
    """For the same users and items: their latest rows, only a few of those, and random items."""
    long = rows[rows.groupby("user")["item"].transform("size") >= LONG].groupby("user").tail(LONG)
    rng, items = np.random.default_rng(0), counts.index.to_numpy()

    def drawn(chances: np.ndarray | None) -> pd.DataFrame:
        rows = [rng.choice(items, LONG, False, chances) for _ in range(long["user"].nunique())]
        return long.sort_values("user", kind="stable").assign(item=np.concatenate(rows))

    histories = {
        "long": long,
        "short": long.groupby("user").tail(SHORT),
        "random": drawn(None),
        "random by popularity": drawn((counts / counts.sum()).to_numpy()),
    }
    asked = rng.choice(items, 50, replace=False)
    for name, history in histories.items():
        lists = model.recommend(history=history, k=len(asked), candidates=asked, seen="include")
        emit("weight_uncertainty", history=name, mean=lists["weight_uncertainty"].mean())


def main(
    data: Path, out: Path, split: str = "last-item", seed: int = 0, workers: int | None = None
) -> None:
    """DATA is a CSV file with the columns user and item, and perhaps rating and timestamp."""
    rows = pd.read_csv(data, dtype={"user": str, "item": str})
    if "timestamp" in rows:
        rows = rows.sort_values("timestamp", kind="stable")
    users = np.random.default_rng(seed).permutation(rows["user"].unique())
    others, rest = np.split(users, [len(users) // 10])
    halves = [rows[rows["user"].isin(rest[half::2])] for half in (0, 1)]
    models = [
        trained(own, out / f"{split}-{seed}-{half}", workers, split=split, seed=seed)
        for half, own in enumerate(halves)
    ]

    counts = halves[0]["item"].value_counts()
    shared = counts.index.intersection(halves[1]["item"].unique())
    asked = rows[rows["user"].isin(others[:MOST_USERS]) & rows["item"].isin(shared)]
    pairs = pd.MultiIndex.from_product([asked["user"].unique(), shared], names=["user", "item"])
    pairs = pairs.difference(pd.MultiIndex.from_frame(asked[["user", "item"]])).to_frame(
        index=False
    )
    for when in ["next"] + ["later"] * (split == "time"):
        found = [x.with_ratings(asked).predict(pairs, when=when, ids="text") for x in models]
        coverage(found, halves, split=split, when=when, seed=seed)
    by_history(models[0], asked, counts)


if __name__ == "__main__":
    typer.run(main)
