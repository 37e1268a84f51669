from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest
import torch

import bdecf
from tests.support import TINY, items_with_text, ratings, some_pairs, train

IDS = ["007", "7", "NA", "123e4567-e89b-12d3-a456-426614174000", str(2**63 + 1)]


@pytest.fixture(scope="module")
def frame():
    frame = ratings()
    for column, letter in (("user", "u"), ("item", "i")):
        frame[column] = frame[column].replace({f"{letter}{n}": id for n, id in enumerate(IDS)})
    extra = {"rating": 3.0, "timestamp": 1_700_000_000}
    everything = pd.DataFrame({"user": "all", "item": frame["item"].unique()} | extra)
    single = pd.DataFrame({"user": ["one"], "item": "7"} | extra)
    return pd.concat([frame, everything, single, frame.head(3)])


@pytest.fixture(scope="module")
def awkward(frame, tmp_path_factory):
    folder = tmp_path_factory.mktemp("awkward")
    frame.to_csv(folder / "ratings.csv", index=False)
    train(folder / "ratings.csv", folder / "run", {"split": "last-item", "folds": 2})
    return folder / "run"


def test_ids_stay_distinct_and_come_back_unchanged(awkward, cli, tmp_path):
    pairs = pd.DataFrame([(user, item) for user in IDS for item in IDS], columns=["user", "item"])
    pairs.to_csv(tmp_path / "pairs.csv", index=False)
    assert cli("predict", awkward, tmp_path / "pairs.csv", "--out", tmp_path / "out.csv").code == 0
    found = pd.read_csv(tmp_path / "out.csv", dtype=str, keep_default_na=False)
    assert found[["user", "item"]].to_numpy().tolist() == pairs.to_numpy().tolist()
    assert (found["known"] == "true").all()
    assert found["score"].nunique() == len(pairs)


def test_a_huge_k_lists_every_unseen_item_and_no_other(awkward, frame):
    lists = bdecf.load(awkward).recommend(["one", "all", "007"], k=10_000)
    for user in ("one", "all", "007"):
        unseen = set(frame["item"]) - set(frame["item"][frame["user"] == user])
        assert sorted(lists["item"][lists["user"] == user]) == sorted(unseen)


def test_a_user_who_rated_everything_gets_finite_scores(awkward):
    found = bdecf.load(awkward).predict(pd.DataFrame({"user": "all", "item": IDS}))
    assert np.isfinite(found[["score", "uncertainty", "weight_uncertainty"]]).all(axis=None)


@pytest.mark.parametrize(
    ("change", "options"),
    [
        pytest.param(lambda f: f[["user", "item"]], {}, id="clicks"),
        pytest.param(lambda f: f.assign(rating=30 ** (f["rating"] - 1)), {}, id="play counts"),
        pytest.param(lambda f: f.assign(rating=f["rating"] - 3), {}, id="negative and zero"),
        pytest.param(lambda f: f.replace({"rating": {3: -1}}), {"unrated": "-1"}, id="unrated"),
    ],
)
def test_other_kinds_of_feedback_train_sensibly(change, options):
    model = train(change(ratings()), options=bdecf.ReadOptions(**options))
    sampled = model.metrics["test"]["sampled"]
    for name in ("ensemble", "gaussian"):
        assert sampled[name]["NDCG@10"] > sampled["popularity"]["NDCG@10"] + 0.02
    assert np.isfinite(model.predict(some_pairs())["score"]).all()


def test_a_handful_of_ratings_trains_with_the_default_preset():
    frame = pd.DataFrame({"user": list("aaaabbbbccccdddd"), "item": list("wxyzvxyzuvwxuvyz")})
    lists = bdecf.train(frame, workers=0, verbose=False).recommend(["a"])
    assert sorted(lists["item"]) == ["u", "v"]


def test_too_few_ratings_get_a_message():
    with pytest.raises(bdecf.InputError, match="too few ratings"):
        train(pd.DataFrame({"user": ["a", "b"], "item": ["x", "y"]}), test=False)


def test_items_that_only_a_test_file_has_are_never_listed():
    unheard = pd.DataFrame({"user": [f"u{n}" for n in range(40)], "item": "only-tested"})
    model = train(
        ratings()[["user", "item"]][1:],
        test_file=pd.concat([unheard, ratings()[:1]])[["user", "item"]],
    )
    assert "only-tested" not in set(model.recommend(["u50"], k=1000)["item"])
    assert model.metrics["test"]["lists"]["segments"]["returning"]["unlistable"] == 40


def test_three_ratings_for_every_user_are_enough():
    model = train(ratings().groupby("user").head(3))
    assert len(model.recommend(["u0"])) == 10


def test_long_tailed_counts_are_learned_as_logarithms():
    frame = ratings().assign(rating=lambda rows: np.round(np.exp(2 * rows["rating"] - 2)))
    frame.loc[::50, "rating"] *= 300
    model = train(frame, settings={"objective": "rating"})
    errors = model.metrics["test"]["errors"]
    assert "logarithms" in " ".join(model.metrics["data"]["notes"])
    assert errors["ensemble"]["RMSE"] < 1.2 * errors["item-mean"]["RMSE"]
    assert errors["ensemble"]["MAE"] < errors["item-mean"]["MAE"]
    assert model.metrics["test"]["intervals"]["all"]["coverage"] > 0.8


def test_training_leaves_the_callers_random_numbers_alone():
    members = TINY["members"] | {"trend": {"kind": "trend"}, "cdl": {"kind": "cdl", "epochs": 1}}
    before = torch.random.get_rng_state()
    with patch("torch.cuda.manual_seed_all") as reseeded:
        train(settings={"members": members}, items=items_with_text(), test=False)
    assert torch.equal(torch.random.get_rng_state(), before)
    reseeded.assert_not_called()
