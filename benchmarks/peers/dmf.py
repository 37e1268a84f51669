"""Time RecBole's DMF on a split, and print its training pairs a second as JSON lines."""

import argparse
import contextlib
import logging
import sys
import tempfile
import time
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from common import base_parser, emit, has_bf16, parse
from recbole.config import Config
from recbole.data import create_dataset, data_preparation
from recbole.model.general_recommender.dmf import DMF
from recbole.trainer import Trainer
from recbole.utils import init_seed


class Timed:
    """RecBole's batches, epoch after epoch, until the time is up; counts the pairs in them."""

    def __init__(self, loader: Any, seconds: float) -> None:
        self.loader, self.seconds, self.pairs = loader, seconds, 0

    def __iter__(self) -> Iterator[Any]:
        deadline = time.perf_counter() + self.seconds
        while True:
            for batch in self.loader:
                self.pairs += len(batch)
                yield batch
                if time.perf_counter() > deadline:
                    return


def write_atomic_file(split: Path, folder: Path) -> None:
    rows = pd.read_csv(split / "train.csv", usecols=["user", "item"])
    rows = rows.rename(columns={"user": "user_id:token", "item": "item_id:token"})
    (folder / "split").mkdir()
    rows.to_csv(folder / "split" / "split.inter", sep="\t", index=False)


def configure(args: argparse.Namespace, folder: Path) -> Config:
    first, *hidden = args.widths
    settings = {
        "data_path": str(folder),
        "use_gpu": args.device == "cuda",
        "gpu_id": "0" if args.device == "cuda" else "",
        "enable_amp": has_bf16(args.device) and args.precision == "mixed",
        "user_embedding_size": first,
        "item_embedding_size": first,
        "user_hidden_size_list": hidden,
        "item_hidden_size_list": hidden,
        "train_batch_size": args.batch,
        "train_neg_sample_args": {"distribution": "uniform", "sample_num": args.negatives},
        "eval_args": {"split": {"RS": [1, 0, 0]}, "group_by": "none"},
        "log_wandb": False,
    }
    # Config would read this script's flags as its own.
    del sys.argv[1:]
    return Config(model=DMF, dataset="split", config_dict=settings)


def measure(args: argparse.Namespace, config: Config) -> dict[str, object]:
    init_seed(args.seed, reproducibility=False)
    loader = data_preparation(config, create_dataset(config))[0]
    trainer = Trainer(config, DMF(config, loader.dataset).to(config["device"]))
    # `fit` cannot stop within an epoch, so call the loop that it calls. That loop reads the
    # loss at each step, which keeps a GPU's clock honest.
    trainer._train_epoch(Timed(loader, args.warmup), 0)
    batches = Timed(loader, args.seconds)
    wall, cpu = time.perf_counter(), time.process_time()
    trainer._train_epoch(batches, 1)
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    return {
        "pairs_per_second": round(batches.pairs / wall),
        "pairs": batches.pairs,
        "seconds": round(wall, 2),
        "cpu_seconds": round(cpu, 2),
        "widths": args.widths,
        "batch": args.batch,
        "mixed_precision": config["enable_amp"],
    }


def main() -> None:
    parser = base_parser(__doc__)
    parser.add_argument(
        "--widths", type=int, nargs="+", default=[64, 64, 64], help="each tower's layers, in order"
    )
    parser.add_argument("--batch", type=int, default=256, help="pairs a step")
    parser.add_argument("--negatives", type=int, default=4, help="for each positive")
    parser.add_argument("--precision", choices=["fp32", "mixed"], default="mixed")
    parser.add_argument("--warmup", type=float, default=2, help="seconds before timing starts")
    parser.add_argument("--seconds", type=float, default=20)
    args = parse(parser)
    if len(args.widths) < 2:
        parser.error("DMF needs at least two --widths")
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore", FutureWarning)
    torch.set_num_threads(args.threads)
    torch.set_flush_denormal(True)
    with tempfile.TemporaryDirectory() as name:
        write_atomic_file(args.split, Path(name))
        # RecBole leaves logs and a checkpoint folder in the working directory.
        with contextlib.chdir(name):
            emit(measure(args, configure(args, Path(name))))


if __name__ == "__main__":
    main()
