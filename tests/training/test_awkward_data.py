import numpy as np
import pandas as pd
import pytest

import bdecf
from tests.support import ratings, some_pairs, train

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
    train(folder / "ratings.csv", folder / "run", {"folds": 2})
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
