"""A run to Monday and refreshes to Tuesday, beside a whole run to Tuesday, on the period after."""

import time
from pathlib import Path
from typing import Any

import pandas as pd
import typer
from measuring import emit, new_run

import bdecf
from bdecf.config.durations import parse_duration


def main(log: Path, horizon: str, out: Path, refreshes: int = 1, preset: str = "default") -> None:
    """LOG is a CSV file with `timestamp` in seconds. Each refresh brings one HORIZON of rows."""
    rows, length = pd.read_csv(log), parse_duration(horizon) / 10**6
    tuesday = rows["timestamp"].max() - length

    def train(name: str, end: float, **arguments: Any) -> float:
        known, start = rows[rows["timestamp"] <= end], time.process_time()
        bdecf.train(known, new_run(out / name).path, workers=0, verbose=False, **arguments)
        return time.process_time() - start

    afresh: dict[str, Any] = {"preset": preset, "horizon": horizon}
    whole = train("whole", tuesday, **afresh)
    train("step-0", tuesday - refreshes * length, **afresh)
    for step in range(1, refreshes + 1):
        end, earlier = tuesday - (refreshes - step) * length, out / f"step-{step - 1}"
        seconds = train(f"step-{step}", end, from_=earlier)
        emit("refresh", step=step, core_seconds=seconds, share_of_whole=seconds / whole)
    figures = bdecf.evaluate(out / f"step-{refreshes}", on=rows, against=out / "whole", workers=0)
    ndcg = figures["against"]["returning"]["metrics"]["NDCG@10"]
    emit("NDCG@10", **ndcg, share_of_whole=ndcg["run"] / ndcg["against"], whole_seconds=whole)


if __name__ == "__main__":
    typer.run(main)
