"""Print seeded lists and RecTools' metrics for them, as tests/evaluation/rectools.json holds them.

Run it in an environment of its own, with `pip install rectools`. It does not import bdecf.
"""

import json
from importlib.metadata import version

import numpy as np
import pandas as pd
from rectools import metrics

USERS, ITEMS, UNKNOWN_ITEMS, LENGTH = 24, 50, 5, 12
KS = (1, 5, 10, 20)


def frame(rows: list[list[int]]) -> pd.DataFrame:
    cells = [
        (user, item, rank) for user, row in enumerate(rows) for rank, item in enumerate(row, 1)
    ]
    return pd.DataFrame(cells, columns=["user_id", "item_id", "rank"])


def main() -> None:
    rng = np.random.default_rng(0)

    def rows(items: int, fewest: int, most: int) -> list[list[int]]:
        chances = 1 / np.arange(3, items + 3)
        sizes = rng.integers(fewest, most + 1, USERS)
        return [rng.choice(items, n, False, chances / chances.sum()).tolist() for n in sizes]

    # Some lists are short, one is empty, and some targets are outside the catalogue.
    history, targets = rows(ITEMS, 1, 9), rows(ITEMS + UNKNOWN_ITEMS, 1, 14)
    lists = [[], *rows(ITEMS, LENGTH - 4, LENGTH)[1:]]
    wanted = {
        f"{name}@{k}": metric
        for k in KS
        for name, metric in {
            "HR": metrics.HitRate(k),
            "NDCG": metrics.NDCG(k, divide_by_achievable=True),
            "Recall": metrics.Recall(k),
            "Precision": metrics.Precision(k),
            "MAP": metrics.MAP(k),
            "MRR": metrics.MRR(k),
            "Coverage": metrics.CatalogCoverage(k, normalize=True),
            "Novelty": metrics.MeanInvUserFreq(k),
            "ARP": metrics.AvgRecPopularity(k),
        }.items()
    }
    given = (frame(rows).drop(columns="rank") for rows in (targets, history))
    found = metrics.calc_metrics(wanted, frame(lists), *given, catalog=range(ITEMS))
    case = {"items": ITEMS, "history": history, "targets": targets, "lists": lists}
    answers = {"rectools": version("rectools"), **case, "metrics": dict(sorted(found.items()))}
    lines = (f" {json.dumps(key)}: {json.dumps(value)}" for key, value in answers.items())
    print("{\n" + ",\n".join(lines) + "\n}")


if __name__ == "__main__":
    main()
