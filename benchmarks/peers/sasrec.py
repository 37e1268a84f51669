"""Train RecTools' SASRec on a split, and print its accuracy against time as JSON lines."""

import argparse
import time
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from common import base_parser, emit, parse, ranking_metrics, read_candidates, read_rows
from pytorch_lightning import Callback, Trainer
from sequential import RECIPES, Recipe, Scorer, as_dataset, build, set_up


class Report(Callback):
    """Print accuracy after every few epochs, with the clocks stopped while it is measured."""

    def __init__(self, split: Path, every: int, seed: int) -> None:
        users, candidates = read_candidates(split)
        self.every = every
        self.wall_start, self.cpu_start = time.perf_counter(), time.process_time()
        self.dataset, items = as_dataset(read_rows(split, seed)), pd.Index(np.unique(candidates))
        self.scorer = Scorer(self.dataset, users, items)
        self.candidates = items.get_indexer(candidates.ravel()).reshape(candidates.shape)

    def on_train_epoch_end(self, trainer: Trainer, module: Any) -> None:
        epoch = trainer.current_epoch + 1
        if epoch % self.every and epoch != trainer.max_epochs:
            return
        if module.device.type == "cuda":
            torch.cuda.synchronize()
        wall, cpu = time.perf_counter() - self.wall_start, time.process_time() - self.cpu_start
        metrics = ranking_metrics(np.take_along_axis(self.scorer(module), self.candidates, 1))
        emit({"epoch": epoch, "seconds": round(wall, 2), "cpu_seconds": round(cpu, 2), **metrics})
        self.wall_start, self.cpu_start = time.perf_counter() - wall, time.process_time() - cpu


def arguments() -> tuple[argparse.Namespace, Recipe]:
    parser = base_parser(__doc__)
    parser.add_argument("--recipe", choices=RECIPES, default="fast")
    parser.add_argument("--every", type=int, default=1, help="epochs between evaluations")
    choices = {
        "loss": ["softmax", "sampled_softmax", "BCE", "gBCE"],
        "precision": ["fp32", "bf16"],
    }
    defaults = asdict(Recipe())
    for name, value in defaults.items():
        parser.add_argument(
            f"--{name}", type=type(value), choices=choices.get(name), help="overrides the recipe"
        )
    args = parse(parser)
    if args.every < 1:
        parser.error("--every must be at least 1")
    given = {name: vars(args)[name] for name in defaults if vars(args)[name] is not None}
    return args, replace(RECIPES[args.recipe], **given)


def main() -> None:
    args, recipe = arguments()
    set_up(args.threads)
    torch.manual_seed(args.seed)
    report = Report(args.split, args.every, args.seed)
    build("SASRec", recipe, args.device, report).fit(report.dataset)


if __name__ == "__main__":
    main()
