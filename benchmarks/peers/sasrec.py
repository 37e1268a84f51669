"""Train RecTools' SASRec on a split, and print its accuracy against time as JSON lines."""

import argparse
import logging
import time
import warnings
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from common import base_parser, emit, has_bf16, parse, ranking_metrics, read_candidates
from pytorch_lightning import Callback, Trainer
from rectools import Columns
from rectools.dataset import Dataset
from rectools.models import SASRecModel


@dataclass(frozen=True)
class Recipe:
    """SASRec's settings. Each field is also a flag."""

    epochs: int = 30
    factors: int = 64
    blocks: int = 2
    heads: int = 1
    length: int = 100
    dropout: float = 0.2
    loss: str = "sampled_softmax"
    negatives: int = 16
    rate: float = 3e-3
    batch: int = 64
    # The last share of the steps, over which the rate falls linearly to 0.
    cooldown: float = 0.0
    # Above 0, scores are cosines divided by this; at 0 they are dot products.
    temperature: float = 0.0
    # bf16 falls back to fp32 on hardware without it.
    precision: str = "fp32"


# Found on a split of ML-1M's training rows.
SMALL = Recipe(blocks=1, rate=0.01, batch=32, cooldown=0.5, precision="bf16", temperature=0.1)
RECIPES = {
    "fast": replace(SMALL, epochs=4, dropout=0.0, precision="fp32", temperature=0.0),
    "best": replace(SMALL, epochs=24, dropout=0.1, negatives=32),
}


class Cooldown(Callback):
    """RecTools holds its rate constant; our learner has a schedule, so the peer gets one too."""

    def __init__(self, recipe: Recipe) -> None:
        self.recipe = recipe

    def on_train_batch_start(self, trainer: Trainer, *_: Any) -> None:
        left = 1 - trainer.global_step / (self.recipe.epochs * trainer.num_training_batches)
        for group in trainer.optimizers[0].param_groups:
            group["lr"] = self.recipe.rate * min(1, left / self.recipe.cooldown)


class Report(Callback):
    """Print accuracy after every few epochs, with the clocks stopped while it is measured."""

    def __init__(self, split: Path, every: int) -> None:
        self.users, self.candidates = read_candidates(split)
        self.every = every
        self.batches: list[torch.Tensor] = []
        self.dataset: Dataset
        self.wall_start, self.cpu_start = time.perf_counter(), time.process_time()

    def on_train_epoch_end(self, trainer: Trainer, module: Any) -> None:
        epoch = trainer.current_epoch + 1
        if epoch % self.every and epoch != trainer.max_epochs:
            return
        if module.device.type == "cuda":
            torch.cuda.synchronize()
        wall, cpu = time.perf_counter() - self.wall_start, time.process_time() - self.cpu_start
        # A data loader draws a seed, and how often we look must not change the training.
        with torch.random.fork_rng(devices=[]):
            metrics = ranking_metrics(self.scores(module))
        emit({"epoch": epoch, "seconds": round(wall, 2), "cpu_seconds": round(cpu, 2), **metrics})
        self.wall_start, self.cpu_start = time.perf_counter() - wall, time.process_time() - cpu

    def prepare(self, preparator: Any) -> None:
        """Have RecTools build the histories once, as its `recommend` would each time."""
        histories = preparator.transform_dataset_u2i(self.dataset, self.users)
        self.batches = [b["x"] for b in preparator.get_dataloader_recommend(histories, 256)]
        self.rows = histories.user_id_map.convert_to_internal(self.users)
        known = pd.Index(preparator.item_id_map.external_ids)
        self.columns = known.get_indexer(self.candidates.ravel()).reshape(self.candidates.shape)

    @torch.no_grad()
    def scores(self, module: Any) -> np.ndarray:
        """Each candidate's score, in fp32."""
        if not self.batches:
            self.prepare(module.data_preparator)
        net = module.torch_model.eval()
        items = net.item_model.get_all_embeddings()
        last = [
            net.encode_sessions({"x": x.to(module.device)}, items)[:, -1].clone()
            for x in self.batches
        ]
        logits = net.similarity_module(torch.cat(last), items).cpu().numpy()
        net.train()
        # RecTools drops items that occur in no user's last `length` rows: they rank last.
        lowest = np.finfo(logits.dtype).min
        return np.where(self.columns < 0, lowest, logits[self.rows[:, None], self.columns])


def read_dataset(split: Path, seed: int) -> Dataset:
    # RecTools sorts stably, so equal times would keep the file's order, which can leak.
    rows = pd.read_csv(split / "train.csv").sample(frac=1, random_state=seed, ignore_index=True)
    columns = {
        Columns.User: rows["user"],
        Columns.Item: rows["item"],
        Columns.Weight: 1.0,
        Columns.Datetime: pd.to_datetime(rows["timestamp"], unit="s"),
    }
    return Dataset.construct(pd.DataFrame(columns))


def build(recipe: Recipe, device: str, report: Report) -> SASRecModel:
    bf16 = has_bf16(device) and recipe.precision == "bf16"

    def trainer() -> Trainer:
        return Trainer(
            accelerator=device,
            devices=1,
            precision="bf16-mixed" if bf16 else "32-true",
            max_epochs=recipe.epochs,
            callbacks=[report, Cooldown(recipe)] if recipe.cooldown else [report],
            logger=False,
            enable_checkpointing=False,
            enable_progress_bar=False,
            enable_model_summary=False,
        )

    return SASRecModel(
        n_factors=recipe.factors,
        n_blocks=recipe.blocks,
        n_heads=recipe.heads,
        session_max_len=recipe.length,
        dropout_rate=recipe.dropout,
        loss=recipe.loss,
        n_negatives=recipe.negatives,
        lr=recipe.rate,
        batch_size=recipe.batch,
        similarity_module_kwargs={"distance": "cosine" if recipe.temperature else "dot"},
        lightning_module_kwargs={"logits_t": recipe.temperature or 1},
        get_trainer_func=trainer,
    )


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
    logging.getLogger("pytorch_lightning").setLevel(logging.ERROR)
    warnings.filterwarnings("ignore", module="pydantic|pytorch_lightning|rectools")
    torch.set_num_threads(args.threads)
    torch.set_flush_denormal(True)
    torch.manual_seed(args.seed)
    report = Report(args.split, args.every)
    report.dataset = read_dataset(args.split, args.seed)
    build(recipe, args.device, report).fit(report.dataset)


if __name__ == "__main__":
    main()
