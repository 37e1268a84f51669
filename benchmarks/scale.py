"""Time and memory on large data. It is all **synthetic**: long-tailed ratings in Parquet files."""

import os
import sys
from pathlib import Path
from typing import Annotated

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import split
import typer
from measuring import (
    GIB,
    LAST_ITEM,
    Cost,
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
SHUFFLING = str(Path(__file__).with_name("shuffling.py"))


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


def synthetic(out: Path, millions: int) -> Path:
    out.mkdir(parents=True, exist_ok=True)
    if not (data := out / f"synthetic-{millions}m").exists():
        write_ratings(data, millions * 10**6)
    return data


@app.command()
def partitions(out: Path, millions: Annotated[list[int], typer.Argument(help="Of rows.")]) -> None:
    """The whole `default` preset, from Parquet files in partitions to a tested model."""
    for size, run in {size: new_run(out / f"run-{size}m") for size in millions}.items():
        flags = ("--set", f"partition_rows={PARTITION_ROWS}", "--out", run.path)
        report(run, run_bdecf("train", synthetic(out, size), *flags))
        returning = run.read_metrics()["later"]["segments"]["returning"]["intervals"]
        emit("NDCG@10", **{name: round(own["value"], 4) for name, own in returning.items()})


@app.command()
def shuffle(out: Path, millions: int = 30, nodes: int = 2) -> None:
    """Rows into partitions by user, with our files and with each of Ray Data's shuffles.

    The nodes are local, with 1 GiB of object store each. Memory is that of all their processes.
    """
    data = synthetic(out, millions)
    for way in ("files", "sort", "hash"):
        with local_cluster(nodes, GIB) as cluster:
            cost = cost_of([sys.executable, SHUFFLING, way, str(data), cluster.address])
        emit(way, seconds=cost.seconds, all_processes=cost.peak, largest_process=cost.largest)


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


def report(run: RunFolder, cost: Cost) -> None:
    metrics, size = run.read_metrics(), sum(file.stat().st_size for file in run.model.iterdir())
    emit("size", **{key: metrics["data"][key] for key in ("rows", "users", "items")})
    emit("seconds", whole=cost.seconds, **metrics["seconds"])
    emit("GiB", all_processes=cost.peak, largest_process=cost.largest, driver=cost.driver)
    emit("model", megabytes=size / 1e6)


if __name__ == "__main__":
    app()
