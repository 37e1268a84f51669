"""An export beside its ensemble on the run's test rows, and beside implicit's ALS for speed."""

import json
import subprocess
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
import typer
from measuring import emit, peer_command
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
from bdecf.training.run_folder import RunFolder

K, ROUNDS, SINGLE_USERS = 10, 15, 100


def seconds(call: Callable[..., object], *arguments: object, **named: object) -> float:
    start = time.perf_counter()
    call(*arguments, **named)
    return time.perf_counter() - start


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
    """--split is of the run's data, and --peers is the peers' Python. With both, speed is timed."""
    model, folder, small = load_model(run), RunFolder(run), load_export(export)
    tested = folder.read_test_for_lists(model)
    assert tested is not None
    stated = folder.read_metrics()["test"]["lists"]["segments"][RETURNING]
    ndcg = stated["models"]["ensemble"]["NDCG@10"]
    emit("test", model="ensemble", ndcg=ndcg, calibration=stated["calibration"][str(K)]["error"])
    found = on_test_rows(small, segments(tested.cases, model.ensemble.fitted)[RETURNING])
    kept = found["NDCG@10"] / ndcg
    emit("test", model="export", ndcg=found["NDCG@10"], calibration=found["calibration"], kept=kept)

    if split is not None and peers is not None:
        time_in_turns(small, peer_command(peers, "als", split, "--in-turns", "--threads", 1))


def time_in_turns(export: Export, als: list[str]) -> None:
    """A shared machine's speed drifts, so each ratio is of two times that are seconds apart."""
    recommender, known, rng = bdecf.Recommender(export), export.known, np.random.default_rng(0)
    rounds = []
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(als, text=True, **pipes) as peer, threadpool_limits(1):  # type: ignore[call-overload]
        for _ in range(ROUNDS):
            print(SINGLE_USERS, file=peer.stdin, flush=True)
            theirs = json.loads(peer.stdout.readline())
            nums = rng.integers(len(known.users), size=SINGLE_USERS)
            users = known.users.take(nums).to_pylist()
            histories = [as_history(known.items, known.rows.select(x[None])) for x in nums[::10]]
            times = {
                "known user": [seconds(recommender.recommend, user) for user in users],
                "history": [seconds(recommender.recommend, history=own) for own in histories],
            }
            ours = {f"{name}, ms": 1e3 * np.median(own) for name, own in times.items()}
            rate = len(known.users) / seconds(recommender.recommend)
            rounds.append(ours | {"users a second": rate} | theirs)
    table = pd.DataFrame(rounds)
    als_ms, als_rate = table.pop("latency_ms"), table.pop("users_per_second")
    emit("serving", model="export", **table.median())
    emit("serving", model="implicit ALS", ms=als_ms.median(), users_a_second=als_rate.median())
    ratios = table.iloc[:, :-1].div(als_ms, axis=0).assign(rate=table.iloc[:, -1] / als_rate)
    for name, own in ratios.items():
        emit("ratio to ALS", of=name, median=own.median(), least=own.min(), most=own.max())


if __name__ == "__main__":
    typer.run(main)
