"""Seeded, made-up ratings with planted tastes, for the demo, tests and benchmarks."""

import numpy as np
import pandas as pd

GENRES = ("Action", "Comedy", "Drama", "Horror", "Musical", "Romance", "Sci-Fi", "Western")
FIRST_DAY = 1_700_000_000


def synthetic_ratings(
    users: int = 600, items: int = 400, mean_length: int = 40, seed: int = 0
) -> pd.DataFrame:
    """Ratings with three patterns to find: popularity, favourite genres, and series.

    Item i has genre i mod 8 and is followed by item i + 8, which users often watch next.
    """
    rng = np.random.default_rng(seed)
    genre = np.arange(items) % len(GENRES)
    appeal = rng.normal(size=items)
    rows = []
    for user in range(users):
        taste = rng.normal(size=len(GENRES))[genre]
        length = int(np.clip(rng.lognormal(np.log(mean_length) - 0.2, 0.6), 4, items // 2))
        wish_list = np.argsort(-(1.5 * taste + appeal + rng.gumbel(size=items)))
        watched: dict[int, None] = {}
        for item in wish_list:
            while item < items and item not in watched and len(watched) < length:
                watched[int(item)] = None
                item = item + len(GENRES) if rng.random() < 0.35 else items
        seen = np.array(list(watched))
        stars = 2.6 + 0.6 * taste[seen] + 0.4 * appeal[seen] + rng.normal(0, 0.7, length)
        times = FIRST_DAY + rng.integers(10**7) + np.cumsum(rng.integers(60, 10**5, length))
        rows.append(
            pd.DataFrame(
                {
                    "user": f"u{user}",
                    "item": [f"i{item}" for item in seen],
                    "rating": stars.round().clip(1, 5),
                    "timestamp": times,
                }
            )
        )
    return pd.concat(rows, ignore_index=True)


def synthetic_items(items: int = 400) -> pd.DataFrame:
    """Titles for `synthetic_ratings`, which spell out each item's genre and place in its series."""
    titles = [f"{GENRES[i % len(GENRES)]} {i // len(GENRES) + 1}" for i in range(items)]
    return pd.DataFrame({"item": [f"i{i}" for i in range(items)], "title": titles})


def synthetic_visits(
    users: int = 300, items: int = 240, mean_visits: float = 6, days: int = 120, seed: int = 0
) -> pd.DataFrame:
    """Ratings with two patterns in time: a trend, and tastes that differ between visits.

    Items come out in the order of their numbers, rise for a tenth of the `days`, and then fade.
    A visit lasts minutes and keeps to one genre (i mod 8): half of the time the user's favourite,
    and otherwise one that suits a passing mood.
    """
    rng = np.random.default_rng(seed)
    genre, appeal = np.arange(items) % len(GENRES), rng.normal(0, 0.5, items)
    release = np.linspace(-0.3, 1, items)  # as a share of the days
    rows = []
    for user in range(users):
        favourite, unseen = rng.integers(len(GENRES)), np.ones(items, bool)
        for moment in np.sort(rng.random(2 + rng.poisson(max(0, mean_visits - 2)))):
            mood = favourite if rng.random() < 0.5 else rng.integers(len(GENRES))
            shelf = np.flatnonzero(unseen & (genre == mood) & (release < moment))
            age = (moment - release[shelf]) / 0.1
            wish = appeal[shelf] + 2 * (np.log(age) - age) + rng.gumbel(size=len(shelf))
            time = FIRST_DAY + int(moment * days * 86_400)
            for item in shelf[np.argsort(-wish)][: rng.integers(2, 5)]:
                unseen[item], time = False, time + int(rng.integers(20, 300))
                stars = rng.normal(3 + (mood == favourite) + appeal[item], 0.7)
                rows.append((f"u{user}", f"i{item}", float(np.clip(round(stars), 1, 5)), time))
    return pd.DataFrame(rows, columns=["user", "item", "rating", "timestamp"])


def synthetic_shop(
    users: int = 400, items: int = 160, mean_visits: float = 8, days: int = 120, seed: int = 0
) -> pd.DataFrame:
    """A shop's events, with two patterns to find: staples, and looking before buying.

    At each visit a user buys a basket: some of their three staples, and perhaps an item from the
    aisle (i mod 8) that they browsed on the visit before. Then they view items of a new aisle.
    """
    rng = np.random.default_rng(seed)
    aisle, appeal = np.arange(items) % len(GENRES), np.exp(rng.normal(0, 0.7, items))
    rows = []

    def draw(count: int, among: np.ndarray | bool = True) -> list[int]:
        return rng.choice(items, count, False, appeal * among / (appeal * among).sum()).tolist()

    for user in range(users):
        staples, wishes = draw(3), draw(1)
        for moment in np.sort(rng.random(2 + rng.poisson(max(0, mean_visits - 2)))):
            time = FIRST_DAY + int(moment * days * 86_400)
            basket = {item for item in staples if rng.random() < 0.5} | {int(rng.choice(wishes))}
            rows += [(user, item, "purchase", time) for item in sorted(basket)]
            wishes = draw(5, aisle == rng.integers(len(GENRES)))
            rows += [(user, item, "view", time + 60 * n) for n, item in enumerate(wishes[:3], 1)]
    frame = pd.DataFrame(rows, columns=["user", "item", "event", "timestamp"])
    return frame.assign(user="u" + frame["user"].astype(str), item="i" + frame["item"].astype(str))
