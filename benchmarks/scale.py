"""Time and memory by stage, on synthetic long-tailed ratings in a folder of Parquet files."""

from pathlib import Path
from typing import Annotated

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import typer
import yaml
from measuring import at_ten, emit, new_run, run_bdecf

ROWS_FOR_A_USER, ROWS_FOR_AN_ITEM = 100, 500
USERS_IN_A_FILE = 50_000
TASTES = 20
STEPS = 300
SETTINGS = {
    "members": {
        "gaussian": {"prior": "gaussian", "max_steps": STEPS},
        "laplace": {"prior": "laplace", "depth": 2, "max_steps": STEPS},
    },
    "stack": {"max_rows": 2000},
    "evaluation": {"max_rows": 2000, "catalogue_rows": 2000},
}


def write_ratings(folder: Path, rows: int) -> None:
    """Activity is log-normal and popularity a power law. Most of a row lies in the user's taste."""
    users, items = rows // ROWS_FOR_A_USER, rows // ROWS_FOR_AN_ITEM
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


def main(out: Path, millions: Annotated[list[int], typer.Argument(help="Of rows.")]) -> None:
    runs = {size: new_run(out / f"run-{size}m") for size in millions}
    out.mkdir(parents=True, exist_ok=True)
    (out / "config.yaml").write_text(yaml.safe_dump(SETTINGS))
    for size, run in runs.items():
        data = out / f"synthetic-{size}m"
        if not data.exists():
            write_ratings(data, size * 10**6)
        cost = run_bdecf("train", data, "--config", out / "config.yaml", "--out", run.path)
        metrics = run.read_metrics()
        emit("size", **{key: metrics["data"][key] for key in ("rows", "users", "items")})
        emit("whole run", seconds=cost.seconds, peak_gib=cost.peak)
        # The stages run back to back, and the metrics are written as the last one ends.
        end = (run.path / "metrics.json").stat().st_mtime
        for stage, seconds in reversed(metrics["seconds"].items()):
            times, sizes = np.array(cost.memory).T
            peak = np.interp(np.linspace(end - seconds, end, 1000), times, sizes).max()
            emit("stage", stage=stage, seconds=seconds, peak_gib=peak)
            end -= seconds
        for model in ("ensemble", "popularity"):
            emit("sampled", model=model, **at_ten(metrics["test"]["sampled"][model]))


if __name__ == "__main__":
    typer.run(main)
