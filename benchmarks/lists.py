"""Serving a model that was trained on a split: speed beside implicit's ALS, policies and recall."""

import subprocess
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from subprocess import PIPE

import numpy as np
import pandas as pd
import typer
from measuring import emit, peer_command, read_answers

from bdecf.model.model import Model
from bdecf.model.storage import load_model
from bdecf.recommender import Recommender

app = typer.Typer(help=__doc__, add_completion=False)
POLICIES: dict[str, dict] = {
    "plain": {},
    "cautious": {"caution": 1.0},
    "optimistic": {"caution": -1.0},
    "exploring": {"explore": 10, "seed": 0},
    "abstaining": {"min_confidence": 0.3},
}
ROUNDS, SINGLE_USERS, HISTORY = 5, 300, 20


def seconds(call: Callable[..., object], *arguments: object, **named: object) -> float:
    start = time.perf_counter()
    call(*arguments, **named)
    return time.perf_counter() - start


def history_of(model: Model, user: int) -> pd.DataFrame:
    row = model.rows.select(np.array([user])).compact()
    history = pd.DataFrame({"item": model.items.take(row.items).to_pylist()})
    if row.times is not None:
        history["time"] = row.times.astype("datetime64[us]")
    return history.assign(**{} if row.ratings is None else {"rating": row.ratings}).tail(HISTORY)


@app.command()
def speed(split: Path, run: Path, peers: Path, when: str | None = None) -> None:
    """On one thread. A machine's speed drifts, so each ratio is of two times seconds apart."""
    model, rng = load_model(run), np.random.default_rng(0)
    recommend, n_users = Recommender(model).recommend, len(model.users)

    def bulk() -> float:
        return n_users / seconds(recommend, when=when)

    def known_user() -> float:
        users = model.users.take(rng.integers(n_users, size=SINGLE_USERS)).to_pylist()
        return 1e3 * float(np.median([seconds(recommend, user, when=when) for user in users]))

    def history() -> float:
        histories = [history_of(model, x) for x in rng.integers(n_users, size=SINGLE_USERS // 3)]
        return 1e3 * float(np.median([seconds(recommend, history=x) for x in histories]))

    als = peer_command(peers, "als", split, "--in-turns", "--threads", 1)
    with subprocess.Popen(als, stdin=PIPE, stdout=PIPE, text=True) as peer:

        def theirs(task: str) -> float:
            assert peer.stdout is not None
            print(task, file=peer.stdin, flush=True)
            return float(peer.stdout.readline())

        for what, task, ours, count in (
            ("one known user, ms", "one", known_user, ROUNDS),
            (f"a history of {HISTORY} rows, ms", "one", history, ROUNDS),
            ("users a second in bulk", "bulk", bulk, 3),
        ):
            rounds = np.array([(theirs(task), ours()) for _ in range(count)])
            of_als, median = np.median(rounds, 0)
            emit(what, bdecf=median, als=of_als, ratio=np.median(rounds[:, 1] / rounds[:, 0]))


@app.command()
def policies(split: Path, run: Path, users: int = 2000) -> None:
    model, answers = load_model(run), read_answers(split)
    targets = answers[answers["label"] == 1].sample(frac=1, random_state=0).head(users)
    asked, recommend = targets["user"].tolist(), Recommender(model).recommend
    for policy, arguments in POLICIES.items():
        lists = recommend(asked, when="next", ids="text", **arguments)
        served = lists["user"].nunique()
        figures = {
            "served": served / len(asked),
            "HR@10": len(lists.merge(targets)) / max(served, 1),
            "coverage": lists["item"].nunique() / len(model.items),
        }
        emit("policy", policy=policy, **figures)


@app.command()
def recall(run: Path, users: int = 300) -> None:
    """Lists beside those of the same model when its stack ranks every item."""
    model = load_model(run)
    stack = model.config.stack.model_copy(update={"shortlist": None})
    members = replace(
        model.ensemble.members, config=model.config.model_copy(update={"stack": stack})
    )
    exact = Recommender(replace(model, ensemble=replace(model.ensemble, members=members)))
    asked = model.users.take(np.random.default_rng(0).permutation(len(model.users))[:users])
    recommender = Recommender(model)
    recommender.recommend(asked[:1])
    for when in ("next", "later") if members.timeline else ("next",):
        start, found = time.process_time(), recommender.recommend(asked, when=when)
        rate, best = len(asked) / (time.process_time() - start), exact.recommend(asked, when=when)
        both = best.merge(found, on=["user", "item"])
        ratios = both["probability_y"] / both["probability_x"]
        figures = {"recall": len(both) / len(best), "lists_a_core_second": rate}
        emit(when, **figures, probability_error=(ratios - 1).abs().mean(), ratio=ratios.mean())


if __name__ == "__main__":
    app()
