"""A made-up shop. Each country keeps to its half of the goods, and the young to the even ones.

Item n is bought with its accessory, `accessory(n)`, in one order.
"""

from functools import cache

import numpy as np
import pandas as pd

from tests.support import BRIEF, train_briefly

GOODS, USERS = 80, 500
START = pd.Timestamp("2024-05-01")
END = START + pd.Timedelta(days=40)
MEMBERS = BRIEF["members"] | {"context": {"kind": "context"}, "features": {"kind": "features"}}


def accessory(number):
    return number // 40 * 40 + (number + 14) % 40


def numbers(ids):
    return np.array([int(id_[1:]) for id_ in ids])


@cache
def users():
    """The last twenty have no row."""
    rng, ids = np.random.default_rng(0), [f"u{n}" for n in range(USERS + 20)]
    return pd.DataFrame({"user": ids, "age": rng.integers(18, 78, len(ids))})


@cache
def items():
    nums = np.arange(GOODS)
    return pd.DataFrame(
        {
            "item": [f"p{n}" for n in nums],
            "aisle": [f"a{n // 10}" for n in nums],
            "price": 1.0 + nums * 7 % 50,
            "in_stock": nums % 5 > 0,
        }
    )


@cache
def log():
    rng, rows = np.random.default_rng(1), []
    for user, age in users()[:USERS].itertuples(index=False):
        country, first = rng.integers(2), rng.uniform(0, 38)
        liked = np.arange(int(age >= 48), 40, 2) + 40 * country
        for day in first + np.sort(rng.uniform(0, min(15, 39.9 - first), rng.integers(1, 5))):
            time, place = (START + pd.Timedelta(days=day)).floor("s"), ("DE", "US")[country]
            looks = rng.choice(liked, 3, replace=False)
            rows += [(user, f"p{n}", "view", time, place, None) for n in looks]
            bought = [looks[0], accessory(looks[0])][: 1 + (rng.random() < 0.8)]
            order, paid = f"o{len(rows)}", time + pd.Timedelta(minutes=2)
            rows += [(user, f"p{n}", "purchase", paid, place, order) for n in bought]
    return pd.DataFrame(rows, columns=["user", "item", "event", "time", "country", "order_id"])


def train(out=None, data=None, settings=None, **arguments):
    """With `from_`, only the tables are given again."""
    flags = {"items": items(), "users": users()}
    if "from_" not in arguments:
        flags |= {"item_features": "aisle", "user_features": "age", "context_columns": "country"}
    settings = {"members": MEMBERS, "repeats": True, "horizon": "5D"} | (settings or {})
    return train_briefly(log() if data is None else data, out, settings, **flags | arguments)
