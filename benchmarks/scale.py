"""Time and memory on large data. It is all **synthetic**: long-tailed ratings in Parquet files."""

import os
from pathlib import Path
from typing import Annotated

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import split
import typer
import yaml
from measuring import (
    GIB,
    LAST_ITEM,
    Cost,
    at_ten,
    cost_of,
    emit,
    emit_accuracy,
    local_cluster,
    new_run,
    peer_command,
    read_answers,
    run_bdecf,
    run_peer,
)

from bdecf.model.storage import load_model
from bdecf.training.partitioning import PARTITION_ROWS
from bdecf.training.run_folder import RunFolder

app = typer.Typer(help=__doc__, add_completion=False)
ROWS_FOR_A_USER, ITEMS = 100, 200_000
USERS_IN_A_FILE = 50_000
TASTES = 20
STEPS = 300
SETTINGS = {
    "partition_rows": PARTITION_ROWS,
    "members": {
        "gaussian": {"prior": "gaussian", "max_steps": STEPS},
        "laplace": {"prior": "laplace", "depth": 2, "max_steps": STEPS},
    },
    "stack": {"max_rows": 2000},
    "evaluation": {"max_rows": 2000, "catalogue_rows": 256},
}


def write_ratings(folder: Path, rows: int, items: int = ITEMS) -> None:
    """Activity is log-normal and popularity a power law. Most of a row lies in the user's taste."""
    users = rows // ROWS_FOR_A_USER
    # Renamed at the end, so that an interrupted write is never taken for the whole data set.
    partial = folder.with_suffix(".partial")
    partial.mkdir(exist_ok=True)
    for first in range(0, users, USERS_IN_A_FILE):
        rng, count = np.random.default_rng(first), min(USERS_IN_A_FILE, users - first)
        activity = rng.lognormal(0, 0.8, count)
        draws = (2 * ROWS_FOR_A_USER * activity / activity.mean()).astype(int) + 5
        user = np.repeat(np.arange(first, first + count), draws)
        taste = np.where(rng.random(len(user)) < 0.5, user, rng.integers(TASTES, size=len(user)))
        place = (items // TASTES * rng.random(len(user)) ** 3).astype(int)
        distinct = np.sort(pd.unique(user * items + place * TASTES + taste % TASTES))
        user, item = np.divmod(rng.permutation(distinct)[: count * ROWS_FOR_A_USER], items)
        columns = {
            "user": user,
            "item": item,
            "rating": rng.integers(1, 6, len(user), np.int8),
            "timestamp": rng.integers(1_500_000_000, 1_700_000_000, len(user)),
        }
        pq.write_table(pa.table(columns), partial / f"part-{first}.parquet")
    partial.rename(folder)


@app.command()
def partitions(
    out: Path, millions: Annotated[list[int], typer.Argument(help="Of rows.")], nodes: int = 2
) -> None:
    """Two learners with a cap on their steps, on local nodes with 1 GiB of object store each."""
    runs = {size: new_run(out / f"run-{size}m") for size in millions}
    out.mkdir(parents=True, exist_ok=True)
    (out / "config.yaml").write_text(yaml.safe_dump(SETTINGS))
    for size, run in runs.items():
        data = out / f"synthetic-{size}m"
        if not data.exists():
            write_ratings(data, size * 10**6)
        with local_cluster(nodes, GIB) as cluster:
            flags = ("--config", out / "config.yaml", "--address", cluster.address)
            report(run, run_bdecf("train", data, *flags, "--out", run.path))
        metrics = run.read_metrics()
        emit("met", **shares_met(run, metrics["data"]["users"]))
        for model in ("ensemble", "popularity"):
            emit("sampled", model=model, **at_ten(metrics["test"]["sampled"][model]))


@app.command()
def default(out: Path, peers: Path, millions: int = 10, items: int = 20_000) -> None:
    """The whole `default` preset beside popularity and implicit's tuned ALS, on one split."""
    run, data, folder = new_run(out / "run"), out / "synthetic", out / "split"
    out.mkdir(parents=True, exist_ok=True)
    if not (folder / "answers.csv").exists():
        write_ratings(data, millions * 10**6, items)
        split.main(str(data), folder)
    flags = ("--no-test", *LAST_ITEM, "--out", run.path)
    report(run, run_bdecf("train", folder / "train.csv", *flags))
    threads = ("--threads", os.cpu_count())
    popularity, als = run_peer(peers, "table", folder, "--only", "popularity", "ALS", *threads)
    emit("peer", **popularity)
    emit("peer", **als)
    # With nothing on its input, --in-turns ends after the fit.
    tuned = [f"--{key}={value}" for key, value in als["settings"].items()]
    cost = cost_of(peer_command(peers, "als", folder, *tuned, *threads, "--in-turns"))
    emit("ALS, from the file to one fit", seconds=cost.seconds, GiB=cost.peak)

    emit_accuracy(load_model(run.model), read_answers(folder))


@app.command()
def wide(out: Path, rows: int = 100_000, users: int = 10_000, items: int = 50_000) -> None:
    """The size of the `default` preset's model, where each item has about two ratings."""
    run, rng = new_run(out / "run"), np.random.default_rng(0)
    out.mkdir(parents=True, exist_ok=True)
    columns = {
        "user": rng.integers(users, size=rows),
        "item": np.append(np.arange(items), (items * rng.random(rows - items) ** 3).astype(int)),
        "timestamp": rng.integers(1_500_000_000, 1_700_000_000, rows),
    }
    pq.write_table(pa.table(columns), out / "wide.parquet")
    report(run, run_bdecf("train", out / "wide.parquet", "--no-test", "--out", run.path))


def shares_met(run: RunFolder, users: int) -> dict[str, float]:
    """By each learner, which reads only the latest rows of a user. The sample stands for all."""
    model = load_model(run.model)
    learner, lengths = model.ensemble.members.config.learners["gaussian"], model.rows.lengths
    of_users = min(1, STEPS * learner.batch_users / users)
    of_a_row = lengths.clip(max=learner.history + 1).sum() / lengths.sum()
    return {"users": of_users, "rows": of_users * of_a_row}


def report(run: RunFolder, cost: Cost) -> None:
    metrics, size = run.read_metrics(), sum(file.stat().st_size for file in run.model.iterdir())
    emit("size", **{key: metrics["data"][key] for key in ("rows", "users", "items")})
    emit("seconds", whole=cost.seconds, **metrics["seconds"])
    emit("GiB", all_processes=cost.peak, largest_process=cost.largest, driver=cost.driver)
    emit("model", megabytes=size / 1e6)


if __name__ == "__main__":
    app()
