"""Training time beside the peers', on one split. PEERS is the Python that peers/setup.sh makes."""

import time
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
import typer
from matplotlib.axes import Axes
from measuring import (
    LAST_ITEM,
    emit,
    judge,
    new_run,
    read_answers,
    run_bdecf,
    run_peer,
    sampled_metrics,
)

from bdecf.config.loading import load_config
from bdecf.members.protocol import Task
from bdecf.model.members import Members
from bdecf.model.scores import MemberScores
from bdecf.model.storage import load_model
from bdecf.report.plots import Plot
from bdecf.trainers.learner.trainer import LearnerTrainer
from bdecf.training.read import Inputs, prepare
from bdecf.training.run_folder import RunFolder
from bdecf.training.sources import Sources

app = typer.Typer(help=__doc__, add_completion=False)
LEARNER = "gaussian-1"
# Found on a split of ML-1M's training rows, as the peer's recipe was.
FAST_LEARNER = {"views": 64, "history": 96, "half_lives": [1, 8, 1000], "learning_rate": 0.008}


def one_learner(split: Path, preset: str, settings: dict[str, Any]) -> Inputs:
    changes = {f"members.{LEARNER}.{key}": value for key, value in settings.items()}
    config = load_config(preset, overrides={"test": False, "split": "last-item"} | changes)
    alone = config.model_copy(update={"members": {LEARNER: config.members[LEARNER]}})
    return prepare(Sources(split / "train.csv"), alone)


def trained(inputs: Inputs, device: str) -> LearnerTrainer:
    task = Task(LEARNER, inputs.train, seed=0, device=torch.device(device))
    trainer = LearnerTrainer(inputs.config.learners[LEARNER], task)
    for _ in range(trainer.epochs):
        trainer.train_epoch()
    return trainer


def learner_metrics(inputs: Inputs, trainer: LearnerTrainer, answers: pd.DataFrame) -> dict:
    members = Members(inputs.config, {LEARNER: [trainer.state()]}, inputs.train.item_counts)
    users, items = inputs.users.nums(answers["user"]), inputs.items.nums(answers["item"])
    scores = np.empty(len(users))
    for user, own in answers.groupby(users).indices.items():
        scored = MemberScores(members, inputs.train.select(np.array([user])))
        scores[own] = scored.at(items[own][None].astype(np.int32))[0, 0]
    return judge(answers, scores)


@app.command()
def learner(split: Path, peers: Path, plot: Path, device: str = "cpu") -> None:
    """Accuracy against time, from the file, on one thread. Each point is a whole schedule."""
    torch.set_num_threads(1)
    answers, points = read_answers(split), []

    def note(model: str, figures: dict[str, Any]) -> None:
        emit("learner", model=model, **figures)
        points.append({"model": model} | figures)

    for epochs in (2, 3, 4, 6):
        start = time.perf_counter()
        inputs = one_learner(split, "default", FAST_LEARNER | {"epochs": epochs})
        trainer = trained(inputs, device)
        cost = {"epoch": epochs, "seconds": round(time.perf_counter() - start, 2)}
        note("one learner", cost | learner_metrics(inputs, trainer, answers))
    for epochs in (2, 4, 6):
        flags = ("--epochs", epochs, "--every", epochs, "--device", device)
        note("SASRec", next(run_peer(peers, "sasrec", split, *flags)))

    def draw(axes: Axes) -> None:
        for model, own in pd.DataFrame(points).groupby("model"):
            axes.plot(own["seconds"], own["NDCG@10"], marker="o", label=model)
        axes.set_xlabel("seconds of training")
        axes.legend()

    plot.write_bytes(Plot("NDCG@10 against time", draw).svg())


@app.command()
def ensemble(split: Path, peers: Path, out: Path, cores: int = 2, device: str = "cpu") -> None:
    """The whole default run, and SASRec's most accurate recipe on as many threads."""
    runs = {workers: new_run(out / f"workers-{workers}") for workers in (cores, 1)}

    def train(workers: int) -> RunFolder:
        run = runs[workers]
        flags = ("--no-test", *LAST_ITEM, "--workers", workers, "--out", run.path)
        cost = run_bdecf("train", split / "train.csv", *flags)
        stages = run.read_metrics()["seconds"]
        emit("ensemble", workers=workers, seconds=cost.seconds, peak_gib=cost.peak, stages=stages)
        return run

    emit("ensemble", **sampled_metrics(load_model(train(cores).model), read_answers(split)))
    recipe = ("--recipe", "best", "--threads", cores, "--device", device)
    for figures in run_peer(peers, "sasrec", split, *recipe, "--every", 4):
        emit("SASRec", **figures)
    if cores != 1:
        train(workers=1)


@app.command()
def pairs(split: Path, peers: Path, device: str = "cpu") -> None:
    """Training pairs a second: the paper's pointwise learner, and DMF of the same widths."""
    torch.set_num_threads(1)
    inputs = one_learner(split, "paper", {"max_steps": 300})
    settings, start = inputs.config.learners[LEARNER], time.perf_counter()
    trainer = trained(inputs, device)
    for_a_user = settings.head_targets * (1 + settings.head_negatives)
    ours = trainer.steps * trainer.batches.size * for_a_user / (time.perf_counter() - start)
    emit("pairs", model="paper learner", pairs_per_second=ours)
    widths = (settings.width, *[settings.hidden] * (1 + settings.depth), settings.width)
    for batch in (256, trainer.batches.size * for_a_user):
        flags = ("--widths", *widths, "--batch", batch, "--seconds", 10, "--device", device)
        theirs = next(run_peer(peers, "dmf", split, *flags))
        emit("pairs", model="DMF", **theirs, ratio=ours / theirs["pairs_per_second"])


if __name__ == "__main__":
    app()
