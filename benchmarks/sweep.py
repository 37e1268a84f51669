"""A large sweep on several local nodes across a killed driver, and what tuning gains."""

import subprocess
import sys
import time
from pathlib import Path

import pandas as pd
import typer
import yaml
from measuring import emit, local_cluster, new_run, run_bdecf

import bdecf
from bdecf.data.synthetic import synthetic_ratings
from bdecf.io.files import read_json
from bdecf.tuning.sweep_folder import SweepFolder

app = typer.Typer(help=__doc__, add_completion=False)
SMALL = {"epochs": 9, "width": 32, "views": 24, "history": 32}
SEARCHES = 10


@app.command()
def large(out: Path, trials: int = 1000, nodes: int = 2) -> None:
    """Each node has one CPU. A worker is busy while it trains or validates a trial that ends."""
    sweep, data = new_run(out).path / "sweep", out / "ratings.parquet"
    out.mkdir(parents=True, exist_ok=True)
    synthetic_ratings(users=1500).to_parquet(data)
    config = {"learner": SMALL, "members": {f"learner-{n}": {} for n in range(SEARCHES)}}
    axes = {"learning_rate": {"low": 0.001, "high": 0.03, "log": True}, "dropout": [0.0, 0.2]}
    space = {"trials": trials // SEARCHES, "validation_users": 200, "search": {"learner": axes}}
    for name, content in (("config", config), ("space", space)):
        (out / f"{name}.yaml").write_text(yaml.safe_dump(content))

    def finished() -> dict[Path, int]:
        return {file: file.stat().st_mtime_ns for file in sweep.glob("trials/*.json")}

    with local_cluster(nodes) as cluster:
        flags = ["--config", out / "config.yaml", "--space", out / "space.yaml", "--out", sweep]
        words = [sys.executable, "-m", "bdecf", "tune", data, *flags, "--address", cluster.address]
        command = list(map(str, words))
        start, driver = time.perf_counter(), subprocess.Popen(command, stdout=subprocess.DEVNULL)
        while len(finished()) < trials // 2 and driver.poll() is None:
            time.sleep(1)
        driver.kill()
        driver.wait()
        kept = finished()
        subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
        seconds = time.perf_counter() - start
    busy = pd.read_csv(sweep / "trials.csv")["seconds"]
    emit(
        "sweep",
        trials=len(busy),
        kept_across_the_kill=len(kept.items() & finished().items()),
        before_the_kill=len(kept),
        seconds=seconds,
        seconds_a_trial=busy.mean(),
        busy_share=busy.sum() / (nodes * seconds),
    )


@app.command()
def gain(data: str, out: Path, minutes: float = 30) -> None:
    """The `default` preset against what a sweep makes of it, on the same test rows."""
    sweep = SweepFolder(new_run(out / "sweep").path)
    cost = run_bdecf("tune", data, "--minutes", minutes, "--out", sweep.path)
    summary = read_json(sweep.summary)
    trials = sum(search["trials"] for search in summary["searches"].values())
    emit("sweep", seconds=cost.seconds, trials=trials, held_back=summary["held_back"])
    run_bdecf("train", data, "--out", out / "default")
    for name, segment in bdecf.evaluate(sweep.path, against=out / "default")["against"].items():
        emit("test", segment=name, **segment["metrics"]["NDCG@10"])


if __name__ == "__main__":
    app()
