"""Checks of `evaluate --impressions`: its arithmetic against obp, and its intervals' coverage."""

from pathlib import Path

import numpy as np
import pandas as pd
import typer
from measuring import emit
from scipy.special import expit, softmax

from bdecf.evaluation.off_policy import estimate, guesses, named

app = typer.Typer(help=__doc__, add_completion=False)
ITEMS, SLOTS, TASTES = 30, 3, 4


def with_lists(log: pd.DataFrame, lists: np.ndarray) -> pd.DataFrame:
    """`lists` has the judged model's items for each row."""
    is_own = lists == log["item"].to_numpy()[:, None]
    own_rank = np.where(is_own.any(1), is_own.argmax(1) + 1, np.nan)
    return log.assign(own=lists[np.arange(len(log)), log["rank"] - 1], own_rank=own_rank)


@app.command()
def obp() -> None:
    """On the sample logs of Open Bandit Pipeline (Saito et al. 2021), which must be installed."""
    from obp import dataset
    from obp.ope import SelfNormalizedDoublyRobust, SelfNormalizedInverseProbabilityWeighting

    for policy in ("random", "bts"):
        # Its own loader needs pandas 1.
        given = pd.read_csv(Path(dataset.__file__).parent / "obd" / policy / "men/men.csv")
        names = {"item_id": "item", "position": "rank", "propensity_score": "propensity"}
        log, size = given.rename(columns=names).assign(group=given.index), len(given)
        best = log.groupby("item")["click"].sum().nlargest(SLOTS).index.to_numpy()
        log, chosen = (
            with_lists(log, np.tile(best, (size, 1))),
            np.zeros((log["item"].max() + 1, SLOTS)),
        )
        chosen[best, np.arange(SLOTS)] = 1
        columns = {"reward": log["click"], "action": log["item"], "position": log["rank"] - 1}
        arrays = {x: own.to_numpy() for x, own in (columns | {"pscore": log["propensity"]}).items()}
        arrays["action_dist"] = np.tile(chosen, (size, 1, 1))
        arrays["estimated_rewards_by_reg_model"] = guesses(log)[:, None, None] * chosen
        ours = estimate(log)[0]
        theirs = SelfNormalizedInverseProbabilityWeighting(), SelfNormalizedDoublyRobust()
        emit(policy, ours=ours, obp=[x.estimate_policy_value(**arrays) for x in theirs])


@app.command()
def coverage(logs: int = 200) -> None:
    """Simulated. A policy that explores writes the log, and one with other errors is judged."""
    rng = np.random.default_rng(0)
    for users, visits, level in ((300, 2, -2), (2000, 2, -2), (2000, 2, -4.5), (60, 60, -3)):
        found = []
        for _ in range(logs):
            logits = rng.normal(size=(users, TASTES)) @ rng.normal(size=(TASTES, ITEMS)) / 2
            logits += level + rng.normal(size=ITEMS) / 2 + rng.normal(size=(users, 1)) / 2
            logging, *judged = logits + rng.normal(size=(3, users, ITEMS))
            who, slots = np.divmod(np.arange(users * visits * SLOTS) % (users * SLOTS), SLOTS)
            chances = softmax(logging / 2, 1)[who]
            items = (chances.cumsum(1) < rng.random((len(who), 1))).sum(1).clip(max=ITEMS - 1)
            log = pd.DataFrame({"item": items, "rank": slots + 1, "group": who})
            log["propensity"] = chances[np.arange(len(who)), items]
            log["click"] = rng.random(len(who)) < expit(logits[who, items]) / log["rank"]
            both = [with_lists(log, np.argsort(-x, 1)[who, :SLOTS]) for x in judged]
            true, other = ((expit(logits[who, x["own"]]) / log["rank"]).mean() for x in both)
            (own, first), (_, second) = map(estimate, both)
            if first and second:
                asked = (
                    (own, true),
                    (own["self_normalised"], true),
                    (named(first.less(second)), true - other),
                )
                found.append([x["low"] <= value <= x["high"] for x, value in asked])
        shares = pd.DataFrame(
            found, columns=["doubly_robust", "self_normalised", "difference"]
        ).mean()
        emit("covered", users=users, rows=len(log), click_rate=true, estimated=len(found), **shares)


if __name__ == "__main__":
    app()
