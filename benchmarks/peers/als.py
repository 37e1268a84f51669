"""Fit implicit's ALS on a split, and print how fast it recommends as a JSON line."""

import sys
import time
from collections.abc import Callable

import implicit.gpu
import numpy as np
import pandas as pd
import scipy.sparse as sp
from common import K, base_parser, emit, parse, ranking_metrics, read_candidates
from implicit.als import AlternatingLeastSquares
from threadpoolctl import threadpool_limits

PASSES = 5
SINGLE_USERS = 500


def timed(call: Callable[..., object], *args: object) -> float:
    start = time.perf_counter()
    call(*args)
    return time.perf_counter() - start


def main() -> None:
    parser = base_parser(__doc__)
    parser.add_argument("--factors", type=int, default=128)
    parser.add_argument("--regularization", type=float, default=100)
    parser.add_argument("--alpha", type=float, default=5)
    parser.add_argument("--iterations", type=int, default=12)
    parser.add_argument("--batch", type=int, default=1024, help="users a call")
    parser.add_argument(
        "--in-turns", action="store_true", help="for each line of stdin, time `bulk` or `one`"
    )
    args = parse(parser)
    cuda = args.device == "cuda"
    if cuda and not implicit.gpu.HAS_CUDA:
        parser.error("--device cuda: this build of implicit cannot use a GPU")

    rows = pd.read_csv(args.split / "train.csv")
    (row, users), (column, items) = pd.factorize(rows["user"]), pd.factorize(rows["item"])
    seen = sp.csr_matrix((np.ones(len(rows), np.float32), (row, column)))
    # The fit has threads of its own, which BLAS's would fight; recommending wants BLAS's.
    with threadpool_limits(1, "blas"):
        model = AlternatingLeastSquares(
            factors=args.factors,
            regularization=args.regularization,
            alpha=args.alpha,
            iterations=args.iterations,
            use_gpu=cuda,
            num_threads=args.threads,
            random_state=args.seed,
        )
        fit_seconds = timed(model.fit, seen, False)

    def recommend_all() -> None:
        for batch in np.split(np.arange(len(users)), range(args.batch, len(users), args.batch)):
            model.recommend(batch, seen[batch], N=K)

    def users_per_second() -> int:
        return round(len(users) / timed(recommend_all))

    def latency_ms() -> float:
        sample = rng.integers(len(users), size=SINGLE_USERS)
        times = [timed(lambda u: model.recommend(u, seen[u], N=K), u) for u in sample]
        return round(1000 * float(np.median(times)), 3)

    rng = np.random.default_rng(args.seed)
    if args.in_turns:
        for line in sys.stdin:
            print({"bulk": users_per_second, "one": latency_ms}[line.strip()](), flush=True)
        return

    fitted = model.to_cpu() if cuda else model
    tested, candidates = read_candidates(args.split)
    scores = [
        fitted.item_factors[items.get_indexer(listed)] @ fitted.user_factors[user]
        for user, listed in zip(users.get_indexer(tested), candidates, strict=True)
    ]
    emit(
        {
            "users_per_second": int(np.median([users_per_second() for _ in range(PASSES)])),
            "latency_ms": latency_ms(),
            "users": len(users),
            "fit_seconds": round(fit_seconds, 2),
            **ranking_metrics(np.array(scores)),
        }
    )


if __name__ == "__main__":
    main()
