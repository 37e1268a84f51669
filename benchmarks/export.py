"""An export beside its ensemble on the run's test rows, and beside implicit's ALS for speed."""

import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
import typer
from measuring import emit, run_peer
from threadpoolctl import threadpool_limits

import bdecf
from bdecf.data.interactions import Interactions
from bdecf.data.splits import Cases
from bdecf.data.vocabulary import Vocabulary
from bdecf.evaluation.confidence import calibration_error
from bdecf.evaluation.list_metrics import accuracy, target_ranks
from bdecf.evaluation.segments import RETURNING, segments
from bdecf.model.storage import load_model
from bdecf.serving.audience import Audience
from bdecf.serving.export.engine import Export
from bdecf.serving.export.folder import load_export
from bdecf.serving.request import read_request
from bdecf.training.run_folder import RunFolder

K, PASSES, SINGLE_USERS = 10, 5, 500


def seconds(call: Callable[..., object], *arguments: object, **named: object) -> float:
    start = time.perf_counter()
    call(*arguments, **named)
    return time.perf_counter() - start


def as_table(export: Export, user: str) -> None:
    """From an id to a table of ids and figures, as the command and the server make a list."""
    list(export.lists(*read_request(export.known, user)))


def as_history(items: Vocabulary, row: Interactions) -> pd.DataFrame:
    row = row.compact()
    history = pd.DataFrame({"item": items.take(row.items).to_pylist()})
    return history if row.times is None else history.assign(time=row.times.astype("datetime64[us]"))


def on_test_rows(export: Export, cases: Cases) -> dict[str, float]:
    hidden, lists, promised = cases.holdout.hidden, [], []
    ids = export.known.users.take(cases.user_nums)
    audience = Audience(ids, cases.holdout.visible, np.zeros(len(ids), bool), context=cases.context)
    for batch in export.batches(len(cases)):
        scored = export.score(audience.select(batch))
        lists.append(items := scored.best(None, K))
        promised.append(scored.probability(scored.pairs(items).scores).sum(1))
    ranks = target_ranks(np.concatenate(lists), hidden)
    return {
        "NDCG@10": accuracy(ranks, hidden.lengths, K)["NDCG"].mean(),
        "calibration": calibration_error(np.concatenate(promised), ranks[hidden.starts] <= K),
    }


def main(run: Path, export: Path, split: Path | None = None, peers: Path | None = None) -> None:
    """--split is of the run's data, and --peers is the peers' Python. With both, ALS is timed."""
    model, folder, small = load_model(run), RunFolder(run), load_export(export)
    tested = folder.read_test_for_lists(model)
    assert tested is not None
    stated = folder.read_metrics()["test"]["lists"]["segments"][RETURNING]
    ndcg = stated["models"]["ensemble"]["NDCG@10"]
    emit("test", model="ensemble", ndcg=ndcg, calibration=stated["calibration"][str(K)]["error"])
    found = on_test_rows(small, segments(tested.cases, model.ensemble.fitted)[RETURNING])
    kept = found["NDCG@10"] / ndcg
    emit("test", model="export", ndcg=found["NDCG@10"], calibration=found["calibration"], kept=kept)

    recommender, rows = bdecf.load(export), small.known.rows
    nums = np.random.default_rng(0).integers(len(model.users), size=SINGLE_USERS)
    users = model.users.take(nums).to_pylist()
    histories = [as_history(model.items, rows.select(num[None])) for num in nums[::5]]
    with threadpool_limits(1):
        bulk = np.median([seconds(recommender.recommend) for _ in range(PASSES)])
        bare = np.median([seconds(as_table, small, user) for user in users])
        one = np.median([seconds(recommender.recommend, user) for user in users])
        new = np.median([seconds(recommender.recommend, history=own) for own in histories])
    rate = len(model.users) / bulk
    latencies = {"table": 1e3 * bare, "data frame": 1e3 * one, "history": 1e3 * new}
    emit("serving", model="export", users_per_second=rate, latency_ms=latencies)
    if split is not None and peers is not None:
        als = next(run_peer(peers, "als", split))
        emit("serving", model="implicit ALS", **als)
        ratios = {name: own / als["latency_ms"] for name, own in latencies.items()}
        emit("ratio to ALS", latency=ratios, users_per_second=rate / als["users_per_second"])


if __name__ == "__main__":
    typer.run(main)
