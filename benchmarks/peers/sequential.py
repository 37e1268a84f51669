"""RecTools' SASRec, BERT4Rec and HSTU: their settings, training and scores."""

import logging
import warnings
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from common import has_bf16
from pytorch_lightning import Callback, Trainer
from rectools import Columns
from rectools.dataset import Dataset
from rectools.models import BERT4RecModel, HSTUModel, SASRecModel

MODELS = {"SASRec": SASRecModel, "BERT4Rec": BERT4RecModel, "HSTU": HSTUModel}


@dataclass(frozen=True)
class Recipe:
    """A model's settings."""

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
    "best": replace(SMALL, epochs=12, dropout=0.1, negatives=32),
}


class Cooldown(Callback):
    """RecTools holds its rate constant; our learner has a schedule, so the peer gets one too."""

    def __init__(self, recipe: Recipe) -> None:
        self.recipe = recipe

    def on_train_batch_start(self, trainer: Trainer, *_: Any) -> None:
        left = 1 - trainer.global_step / (self.recipe.epochs * trainer.num_training_batches)
        for group in trainer.optimizers[0].param_groups:
            group["lr"] = self.recipe.rate * min(1, left / self.recipe.cooldown)


class Scorer:
    """Scores of some users for some items, from the users' rows in `dataset`."""

    def __init__(self, dataset: Dataset, users: np.ndarray, items: pd.Index) -> None:
        self.dataset, self.users, self.items = dataset, users, items
        self.batches: list[dict[str, torch.Tensor]] = []

    @torch.no_grad()
    def __call__(self, module: Any) -> np.ndarray:
        """(users, items), in fp32."""
        # A data loader draws a seed, and how often we look must not change the training.
        with torch.random.fork_rng(devices=[]):
            if not self.batches:
                self._prepare(module.data_preparator)
        net = module.torch_model.eval()
        items = net.item_model.get_all_embeddings()
        last = [
            net.encode_sessions({k: x.to(module.device) for k, x in batch.items()}, items)[
                :, -1
            ].clone()
            for batch in self.batches
        ]
        logits = net.similarity_module(torch.cat(last), items).cpu().numpy()
        net.train()
        # RecTools drops items that occur in no user's last `length` rows: they rank last.
        lowest = np.finfo(logits.dtype).min
        return np.where(self.columns < 0, lowest, logits[self.rows][:, self.columns])

    def _prepare(self, preparator: Any) -> None:
        """Have RecTools build the histories once, as its `recommend` would each time."""
        context = None
        if preparator.add_unix_ts:
            # HSTU must be given a time. Like bdecf, it is not told the held-out row's.
            rows = self.dataset.get_raw_interactions()
            context = rows.groupby(Columns.User, as_index=False)[
                [Columns.Datetime, Columns.Weight]
            ].max()
        histories = preparator.transform_dataset_u2i(self.dataset, self.users, context)
        self.batches = list(preparator.get_dataloader_recommend(histories, 256))
        self.rows = histories.user_id_map.convert_to_internal(self.users)
        self.columns = pd.Index(preparator.item_id_map.external_ids).get_indexer(self.items)


def as_dataset(rows: pd.DataFrame) -> Dataset:
    columns = {
        Columns.User: rows["user"],
        Columns.Item: rows["item"],
        Columns.Weight: 1.0,
        Columns.Datetime: pd.to_datetime(rows["timestamp"], unit="s"),
    }
    return Dataset.construct(pd.DataFrame(columns))


def build(name: str, recipe: Recipe, device: str, report: Callback) -> Any:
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

    return MODELS[name](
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


def set_up(threads: int) -> None:
    logging.getLogger("pytorch_lightning").setLevel(logging.ERROR)
    warnings.filterwarnings("ignore", module="pydantic|pytorch_lightning|rectools")
    torch.set_num_threads(threads)
    torch.set_flush_denormal(True)
