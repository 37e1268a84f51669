"""`uncertainty` is as wide as the moves that other users' data would give a score."""

import numpy as np
import pandas as pd
import pytest

from bdecf.data.synthetic import synthetic_visits
from bdecf.model.ensemble import OF_UNCERTAINTY
from bdecf.model.storage import load_model
from bdecf.training.halves import covering_weights
from tests.support import TINY, train_briefly

SETTINGS = {"members": {x: TINY["members"][x] for x in ("gaussian", "laplace", "ease")}}


@pytest.mark.parametrize("weights", [(0.2, 0.2), (0.5, 4)])
def test_the_weights_are_those_that_made_the_moves(weights):
    rng = np.random.default_rng(0)
    variances = rng.exponential(1, (2, 20_000)) ** 2
    moves = rng.normal(0, np.sqrt(weights @ variances))
    assert covering_weights(moves, *variances) == pytest.approx(weights, rel=0.05)


def test_it_is_above_zero_where_no_score_moves_or_no_pair_is_left_to_score():
    assert covering_weights(np.zeros(9), np.ones(9), np.ones(9)).min() > 0
    full = pd.MultiIndex.from_product([range(300), range(25)], names=["user", "item"]).to_frame()
    full["rating"] = np.random.default_rng(0).integers(1, 6, len(full))
    model = train_briefly(full.reset_index(drop=True), None, SETTINGS | {"objective": "rating"})
    assert (model.predict(full[:50].reset_index(drop=True))["uncertainty"] > 0).all()


def test_it_covers_nine_moves_in_ten_and_a_refresh_keeps_its_scale(tmp_path):
    log = synthetic_visits(users=1000)
    numbers = log["user"].str[1:].astype(int)
    halves = [log[(numbers >= 100) & (numbers % 2 == side)] for side in (0, 1)]
    shared = pd.Series(np.intersect1d(*(half["item"] for half in halves)), name="item")
    asked = log[(numbers < 100) & log["item"].isin(shared)]
    pairs = pd.merge(asked["user"].drop_duplicates(), shared, "cross")
    models = [
        train_briefly(half, tmp_path / str(side), SETTINGS).with_ratings(asked)
        for side, half in enumerate(halves)
    ]
    for when in ("next", "later"):
        first, second = (model.predict(pairs, when=when) for model in models)
        moves = first["score"] - second["score"]
        moves -= moves.groupby(first["user"]).transform("mean")
        covered = np.mean([moves.abs() <= 1.645 * x["uncertainty"] for x in (first, second)])
        assert covered == pytest.approx(0.9, abs=0.045)

    train_briefly(pd.concat([halves[0], asked]), tmp_path / "next", SETTINGS, from_=tmp_path / "0")
    old, new = (load_model(tmp_path / x).ensemble.arrays[OF_UNCERTAINTY] for x in ("0", "next"))
    np.testing.assert_equal(new, old)
