"""Greedy lists against lists that explore, in a **simulated** shop.

The shoppers and films are ML-1M's. A logistic factorisation of who gave which film four stars or
more stands for their tastes. After the shop's first month, people buy only what a list shows them.
Each day new films come in, with a title and genres but no buyer, and the model is refreshed.
"""

import shutil
from pathlib import Path
from typing import Annotated, Any
from unittest.mock import patch

import numpy as np
import pandas as pd
import torch
import typer
from measuring import emit
from scipy import stats
from scipy.special import expit

import bdecf
from bdecf.data.public import public_items, public_ratings
from bdecf.model.exploring import TEMPERING

FACTORS, FEWEST_RATINGS = 16, 20
SHOPPERS, VISITORS, FIRST_FILMS, NEW_FILMS, DAYS, SHOWN = 2000, 800, 400, 40, 12, 10
BUYS = 0.3  # the chance that a film which someone would like is bought, each time that it is shown
OPENING = pd.Timestamp("2025-01-31")
# The last two take `--explore` apart: it is given no impressions, or ranks by the posterior's mean.
POLICIES = ["greedy", "random", "random-new", "explore", "explore-blind", "explore-mean"]
# A small ensemble, since ten seeds take hundreds of refreshes.
CONFIG = {
    "horizon": "1D",
    "learner": {"width": 32, "hidden": 64, "negatives": 64, "epochs": 4},
    "members": {
        **{prior: {"prior": prior} for prior in ("gaussian", "laplace", "mixture")},
        **{kind: {"kind": kind} for kind in ("ease", "tfidf")},
    },
    "stack": {"steps": 80, "cross_fits": 2, "periods": 6, "retrieved": 16, "sampled": 32}
    | {"shortlist": 100, "max_rows": 300, "newcomers": 0, "timed": 400},
}


def tastes(file: Path) -> tuple[np.ndarray, pd.DataFrame]:
    """Each user's chance of liking each film, and the films."""
    rows, info = public_ratings("ml-1m").to_pandas(), public_items("ml-1m")
    assert info is not None
    rows = rows[rows.groupby("item")["user"].transform("size") >= FEWEST_RATINGS]
    (users, _), (items, ids) = (pd.factorize(rows[name], sort=True) for name in ("user", "item"))
    texts = pd.Series(info.texts.to_pylist(), info.ids.to_pylist())  # type: ignore[union-attr]
    if not file.exists():
        torch.manual_seed(0)
        liked = torch.zeros(users.max() + 1, len(ids))
        liked[users, items] = torch.tensor(rows["rating"].astype(float).to_numpy() >= 4).float()
        sides = [(0.1 * torch.randn(size, FACTORS + 1)).requires_grad_() for size in liked.shape]
        optimiser = torch.optim.Adam(sides, 0.1)
        for _ in range(200):
            people, films = sides
            logits = people[:, 1:] @ films[:, 1:].T + people[:, :1] + films[:, 0] - 4
            loss = torch.binary_cross_entropy_with_logits(logits, liked).sum()
            optimiser.zero_grad()
            (loss + sum(side[:, 1:].square().sum() for side in sides)).backward()
            optimiser.step()
        np.save(file, logits.detach().numpy())
    return expit(np.load(file)), pd.DataFrame({"text": texts[ids.astype(str)].to_numpy()})


class Shop:
    """One seed's shoppers, films and luck, which are the same under every policy."""

    def __init__(self, likes: np.ndarray, films: pd.DataFrame, seed: int) -> None:
        rng, self.seed = np.random.default_rng(seed), seed
        stocked = rng.choice(len(films), FIRST_FILMS + DAYS * NEW_FILMS, False)
        self.chances = BUYS * likes[rng.choice(len(likes), SHOPPERS, False)][:, stocked]
        self.films = films.iloc[stocked].assign(item=np.arange(len(stocked)))
        users, items = (
            rng.random((SHOPPERS, FIRST_FILMS)) < self.chances[:, :FIRST_FILMS]
        ).nonzero()
        times = OPENING - pd.to_timedelta(rng.integers(1, 30 * 86_400, len(users)), "s")
        self.first_month = pd.DataFrame({"user": users, "item": items, "time": times})

    def run(self, policy: str, slots: int, out: Path) -> list[float]:
        """For each day, the purchases that the true tastes expect of a list."""
        rows, expected = self.first_month, []
        settings: dict[str, Any] = {"config": CONFIG, "seed": self.seed}
        for day in range(DAYS):
            films = self.films[: FIRST_FILMS + (day + 1) * NEW_FILMS]
            folder = out / str(day) if day else out.parent / f"opening-{self.seed}"
            model = bdecf.train(
                rows, folder, items=films, test=False, workers=0, verbose=False, **settings
            )
            rng = np.random.default_rng([self.seed, day])
            visitors = rng.choice(SHOPPERS, VISITORS, False)
            seconds, lots = rng.integers(0, 86_400, SHOPPERS), rng.random(self.chances.shape)
            if policy.startswith("explore"):
                with patch(
                    "bdecf.model.exploring.TEMPERING", TEMPERING * (policy != "explore-mean")
                ):
                    shown = model.recommend(visitors, SHOWN, explore=slots, seed=day)
            else:
                shown = model.recommend(visitors, SHOWN)
            if policy.startswith("random"):
                first = max(FIRST_FILMS, len(films) - 2 * NEW_FILMS) * (policy == "random-new")
                _fill_at_random(shown, slots, np.arange(first, len(films)), rows, rng)
            users, items = (shown[name].to_numpy(int) for name in ("user", "item"))
            shown = shown[["user", "item", "rank"]].assign(
                time=OPENING + pd.to_timedelta(day * 86_400 + seconds[users], "s"),
                click=lots[users, items] < self.chances[users, items],
            )
            expected.append(self.chances[users, items].sum() / VISITORS)
            rows = pd.concat([rows, shown.loc[shown["click"], rows.columns]])
            learns = policy in ("explore", "explore-mean")
            settings = {"from_": folder, "impressions": shown if learns else None}
        shutil.rmtree(out)
        return expected


def _fill_at_random(
    lists: pd.DataFrame, slots: int, films: np.ndarray, rows: pd.DataFrame, rng: np.random.Generator
) -> None:
    """The last slots, with any of these films that the user neither has nor is shown."""
    is_drawn = lists["rank"] > SHOWN - slots
    barred = pd.concat([rows, lists[~is_drawn]]).groupby("user")["item"].agg(list)
    drawn = [
        rng.choice(np.setdiff1d(films, barred[user]), slots, False)
        for user in lists["user"][is_drawn][::slots]
    ]
    lists.loc[is_drawn, "item"] = np.concatenate(drawn)


@patch("bdecf.report.write_report", lambda folder: None)  # a third of a refresh's time
def main(
    out: Path,
    seeds: Annotated[tuple[int, int], typer.Option(help="From, and up to.")] = (0, 10),
    slots: int = 2,
    policy: list[str] = POLICIES,
) -> None:
    """Finished runs are kept in OUT, so several processes can share the seeds."""
    out.mkdir(parents=True, exist_ok=True)
    likes, films = tastes(out / "tastes.npy")
    by_day: dict[str, list[np.ndarray]] = {name: [] for name in policy}
    for seed in range(*seeds):
        for name in policy:
            file = out / f"{name}-{slots * (name != 'greedy')}-{seed}.txt"
            if not file.exists():
                np.savetxt(file, Shop(likes, films, seed).run(name, slots, file.with_suffix("")))
            by_day[name].append(np.loadtxt(file))
    totals = pd.DataFrame({name: np.mean(runs, 1) for name, runs in by_day.items()})
    for name in policy:
        gains = {f"over {x}": _gain(totals[name] / totals[x]) for x in policy if x != name}
        days = np.mean(by_day[name], 0).round(3).tolist()
        emit(name, a_list=totals[name].mean(), **gains, by_day=days)


def _gain(ratios: pd.Series) -> str:
    """With a 95% interval over the seeds."""
    low, high = stats.ttest_1samp(ratios - 1, 0).confidence_interval()
    return f"{ratios.mean() - 1:+.1%} ({low:+.1%} to {high:+.1%})"


if __name__ == "__main__":
    typer.run(main)
