"""What the peers' scripts share: arguments, fair conditions, and the ranking metrics."""

import argparse
import json
import os
import sys
from pathlib import Path

import numpy as np
import pandas as pd

K = 10
# Keeps freed blocks in the process, so that each step does not fault its tensors in afresh.
ALLOCATOR = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": "4000000000"}


def base_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("split", type=Path, help="a folder with train.csv and answers.csv")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--seed", type=int, default=0)
    return parser


def parse(parser: argparse.ArgumentParser) -> argparse.Namespace:
    """Read the arguments, and start again if the allocator or the thread pools need setting.

    Both read the environment as they load, which is before any of this code runs.
    """
    args = parser.parse_args()
    if not (args.split / "train.csv").is_file():
        parser.error(f"{args.split} has no train.csv")
    if args.threads < 1:
        parser.error("--threads must be at least 1")
    pools = ["OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"]
    wanted = ALLOCATOR | dict.fromkeys(pools, str(args.threads))
    if any(os.environ.get(name) != value for name, value in wanted.items()):
        os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], os.environ | wanted)
    return args


def has_bf16(device: str) -> bool:
    """Whether bf16 runs in hardware; where it is emulated it is slower than fp32."""
    import torch

    if device == "cuda":
        if not torch.cuda.is_available():
            raise SystemExit("--device cuda: this PyTorch sees no GPU")
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.cpu.get_capabilities().get("avx512_bf16", False)


def emit(record: dict[str, object]) -> None:
    print(json.dumps(record), flush=True)


def read_rows(split: Path, seed: int) -> pd.DataFrame:
    """Shuffled, or equal times would keep the file's order, which can leak."""
    return pd.read_csv(split / "train.csv").sample(frac=1, random_state=seed, ignore_index=True)


def read_candidates(split: Path) -> tuple[np.ndarray, np.ndarray]:
    """The tested users, and a row of candidate items for each, with the held-out one first."""
    answers = pd.read_csv(split / "answers.csv")
    answers = answers.sort_values(["user", "label"], ascending=[True, False])
    users = answers["user"].unique()
    return users, answers["item"].to_numpy().reshape(len(users), -1)


def ranking_metrics(scores: np.ndarray) -> dict[str, float]:
    """HR and NDCG at 10, from a row of scores for each user with the held-out item first.

    An item that ties with the held-out one is placed above it.

    >>> ranking_metrics(np.array([[1.0, 1.0, 2.0, 0.0]]))
    {'HR@10': 1.0, 'NDCG@10': 0.5}
    """
    if not np.isfinite(scores).all():
        raise SystemExit("the model gave scores that are not finite")
    ahead = np.count_nonzero(scores[:, 1:] >= scores[:, :1], axis=1)
    gain = np.where(ahead < K, 1 / np.log2(ahead + 2), 0)
    return {
        f"HR@{K}": round(float(np.mean(ahead < K)), 4),
        f"NDCG@{K}": round(float(gain.mean()), 4),
    }
