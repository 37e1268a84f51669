"""Train on a split with no test rows, and judge the lists and the confidence on its answers."""

import os
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pandas as pd
import typer
from measuring import at_ten, emit, new_run, read_answers, run_bdecf, sampled_metrics

from bdecf.data.interactions import Interactions
from bdecf.data.splits import Cases, Holdout
from bdecf.distributed.start import open_workers
from bdecf.evaluation.summary import summarise
from bdecf.model.model import Model
from bdecf.model.storage import load_model
from bdecf.training.evaluate import evaluate_cases
from bdecf.training.progress import Progress
from bdecf.training.read import Sources, prepare
from bdecf.training.run import run_training
from bdecf.training.run_folder import RunFolder

PARTS = {
    "learners": ("bayesian",),
    "ease-and-als": ("ease", "als"),
    "classical": ("ease", "als", "neighbours"),
}


def held_out(model: Model, answers: pd.DataFrame) -> Cases:
    targets = answers[answers["label"] == 1]
    users, places = model.users.nums(targets["user"]), np.arange(len(targets))
    items = model.items.nums(targets["item"])
    hidden = Interactions(places, places + 1, items, None, None, len(model.items))
    return Cases(users, Holdout(model.rows.select(users), hidden))


def main(split: Path, out: Path, preset: str = "default", parts: bool = False) -> None:
    """With --parts, also stack some kinds of member alone, from the same fits."""
    run, answers, ratings = RunFolder(out / preset), read_answers(split), split / "train.csv"
    if not run.is_finished:
        new_run(run.path)
        cost = run_bdecf("train", ratings, "--no-test", "--preset", preset, "--out", run.path)
        emit("cost", seconds=cost.seconds, peak_gib=cost.peak, cores=os.cpu_count())
    model = load_model(run.model)
    emit("sampled", model="ensemble", **sampled_metrics(model, answers))

    with open_workers(None, None) as workers:
        summary = summarise(evaluate_cases(model, held_out(model, answers), workers))
        for name, metrics in summary["catalogue"].items():
            emit("catalogue", model=name, **at_ten(metrics))
        for name, figures in summary["confidence"].items():
            emit("confidence", figure=name, **figures)
        for name, kinds in PARTS.items() if parts else ():
            members = {n: m for n, m in model.config.members.items() if m.kind in kinds}
            inputs = prepare(Sources(ratings), model.config.model_copy(update={"members": members}))
            folder = RunFolder(out / f"{preset}-{name}")
            part = run_training(inputs, folder, lambda: nullcontext(workers), Progress(), run.fits)
            emit("sampled", model=name, **sampled_metrics(part, answers))


if __name__ == "__main__":
    typer.run(main)
