"""Every peer on one split, each tuned on validation rows. It prints a JSON line for each.

A user's latest training row, or a random one if there are no times, is held out for validation.
EASE and ALS try each setting of a grid, and are fitted again to all training rows. A sequential
model tries two settings for a sixth of --epochs, trains the better for all of them, and stops at
its best epoch. Like bdecf's learners, it reads the validation rows but never learns from them.
"""

import time
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp
import torch
from common import base_parser, emit, parse, ranking_metrics, read_candidates, read_rows
from implicit.als import AlternatingLeastSquares
from pytorch_lightning import Callback, Trainer
from sequential import MODELS, RECIPES, Recipe, Scorer, as_dataset, build, set_up
from threadpoolctl import threadpool_limits

BEST = RECIPES["best"]
GRIDS: dict[str, list[dict[str, Any]]] = {
    "popularity": [{}],
    "EASE": [{"l2": l2} for l2 in (30, 100, 300, 1000, 3000, 10_000)],
    "ALS": [
        {"alpha": alpha, "regularization": l2 * alpha**0.5}
        for alpha, l2 in product((2, 6, 20, 100), (10, 30))
    ],
}
TRIALS = {
    "SASRec": [BEST, replace(BEST, rate=0.004)],
    "HSTU": [BEST, replace(BEST, rate=0.004)],
    # It learns from masked rows alone, so a sample of negatives would save it little.
    "BERT4Rec": [replace(BEST, loss="softmax", temperature=0, rate=x) for x in (0.01, 0.004)],
}


@dataclass
class Cases:
    """Rows to read, and for some of their users, candidates with the held-out item first."""

    rows: pd.DataFrame
    users: np.ndarray
    items: pd.Index  # the catalogue
    candidates: np.ndarray  # places in `items`

    def __post_init__(self) -> None:
        numbers, everyone = pd.factorize(self.rows["user"])
        cells = (np.ones(len(numbers), "f4"), (numbers, self.items.get_indexer(self.rows["item"])))
        self.matrix = sp.csr_matrix(cells, (len(everyone), len(self.items)))
        self.places = everyone.get_indexer(self.users)
        self.seen = self.matrix[self.places]

    def sampled(self, scores: np.ndarray) -> dict[str, float]:
        return ranking_metrics(np.take_along_axis(scores, self.candidates, 1))

    def figures(self, scores: np.ndarray) -> dict[str, Any]:
        users, held_out = np.arange(len(scores)), self.candidates[:, 0]
        others = np.where(self.seen.toarray(), np.finfo("f4").min, scores)
        others[users, held_out] = np.finfo("f4").min
        whole = ranking_metrics(np.column_stack([scores[users, held_out], others]))
        return {"sampled": self.sampled(scores), "catalogue": whole}


def validation_cases(test: Cases, seed: int) -> Cases:
    rows, rng = test.rows, np.random.default_rng(seed)
    ordered = rows.sort_values("timestamp", kind="stable") if "timestamp" in rows else rows
    latest = ordered[ordered.duplicated("user")].drop_duplicates("user", keep="last")
    latest = latest[latest["user"].isin(test.users)]
    seen = test.seen[pd.Index(test.users).get_indexer(latest["user"])]
    count = test.candidates.shape[1] - 1
    negatives = [rng.choice(np.flatnonzero(row.toarray() == 0), count, False) for row in seen]
    candidates = np.column_stack([test.items.get_indexer(latest["item"]), negatives])
    return Cases(rows.drop(latest.index), latest["user"].to_numpy(), test.items, candidates)


def popularity(cases: Cases) -> np.ndarray:
    return np.tile(np.asarray(cases.matrix.sum(0)), (len(cases.users), 1))


def ease(cases: Cases, l2: float) -> np.ndarray:
    """In the dual form, whose inverse is of the users' size."""
    matrix = cases.matrix
    gram = torch.tensor((matrix @ matrix.T).toarray()) + l2 * torch.eye(matrix.shape[0])
    solved = (matrix.T @ torch.cholesky_inverse(torch.linalg.cholesky(gram)).numpy()).T
    leverage = np.asarray(matrix.multiply(solved).sum(0))
    own = cases.seen.toarray()
    return (own - l2 * solved[cases.places] - own * leverage) / (1 - leverage)


def als(cases: Cases, **settings: float) -> np.ndarray:
    with threadpool_limits(1, "blas"):
        model = AlternatingLeastSquares(
            128,
            iterations=12,
            use_gpu=False,
            num_threads=torch.get_num_threads(),
            random_state=0,
            **settings,
        )
        model.fit(cases.matrix, show_progress=False)
    return model.user_factors[cases.places] @ model.item_factors.T


CLASSICAL: dict[str, Callable[..., np.ndarray]] = {
    "popularity": popularity,
    "EASE": ease,
    "ALS": als,
}


def classical(name: str, validation: Cases, test: Cases) -> dict[str, Any]:
    fit, grid = CLASSICAL[name], GRIDS[name]
    best = max(grid, key=lambda own: validation.sampled(fit(validation, **own))["NDCG@10"])
    return {"settings": best, "trials": len(grid), **test.figures(fit(test, **best))}


class BestEpoch(Callback):
    """Keeps the weights of the epoch that is best on validation rows."""

    def __init__(self, cases: Cases) -> None:
        self.cases, self.scorer = cases, Scorer(as_dataset(cases.rows), cases.users, cases.items)
        self.curve: list[float] = []
        self.weights: dict[str, torch.Tensor] = {}

    def __deepcopy__(self, memo: dict[int, Any]) -> "BestEpoch":
        """RecTools trains with a copy of its trainer, and the results must reach this one."""
        return self

    def on_train_epoch_end(self, trainer: Trainer, module: Any) -> None:
        self.curve.append(self.cases.sampled(self.scorer(module))["NDCG@10"])
        if self.curve[-1] == max(self.curve):
            self.weights = {name: x.clone() for name, x in module.state_dict().items()}


def sequential(
    name: str, validation: Cases, test: Cases, epochs: int, device: str
) -> dict[str, Any]:
    def trained(recipe: Recipe, epochs: int) -> tuple[Any, list[float]]:
        watcher = BestEpoch(validation)
        model = build(name, replace(recipe, epochs=epochs), device, watcher)
        model.fit(watcher.scorer.dataset).lightning_model.load_state_dict(watcher.weights)
        return model.lightning_model, watcher.curve

    best = max(TRIALS[name], key=lambda recipe: max(trained(recipe, -(-epochs // 6))[1]))
    module, curve = trained(best, epochs)
    scores = Scorer(as_dataset(test.rows), test.users, test.items)(module)
    settings = asdict(replace(best, epochs=int(np.argmax(curve)) + 1))
    return {
        "settings": settings,
        "trials": len(TRIALS[name]),
        "validation": curve,
        **test.figures(scores),
    }


def main() -> None:
    parser = base_parser(__doc__)
    parser.add_argument("--only", nargs="+", choices=[*CLASSICAL, *MODELS])
    parser.add_argument("--epochs", type=int, default=12, help="the most, for a sequential model")
    args = parse(parser)
    set_up(args.threads)
    rows, (users, candidates) = read_rows(args.split, args.seed), read_candidates(args.split)
    items = pd.Index(np.union1d(rows["item"], candidates))
    test = Cases(rows, users, items, items.get_indexer(candidates.ravel()).reshape(len(users), -1))
    validation, names = validation_cases(test, args.seed), [*CLASSICAL, *MODELS]
    if "timestamp" not in rows:
        names = list(CLASSICAL)
        if set(args.only or ()) & set(MODELS):
            parser.error("a sequential model needs a split with times")
    for name in args.only or names:
        start = time.perf_counter()
        torch.manual_seed(args.seed)
        if name in CLASSICAL:
            found = classical(name, validation, test)
        else:
            found = sequential(name, validation, test, args.epochs, args.device)
        emit({"peer": name, **found, "seconds": round(time.perf_counter() - start)})


if __name__ == "__main__":
    main()
