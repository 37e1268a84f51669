import numpy as np
import pandas as pd
import pytest

import bdecf
from bdecf.model.ranker import Ranker
from tests.support import ITEMS, items_with_text, ratings, some_pairs, train

USERS = [f"u{n}" for n in range(200)]
COLD = [f"i{n}" for n in range(ITEMS, ITEMS + 8)]


def test_fresh_ratings_are_inputs_and_seen(model, tmp_path):
    top = model.recommend(["u0"])["item"][0]
    again = pd.DataFrame({"user": ["u0"], "item": top, "rating": 5, "timestamp": 1_790_000_000})
    twin = ratings().query("user == 'u3'").assign(user="twin")
    model.with_ratings(pd.concat([again, twin])).save(tmp_path / "model")
    updated = bdecf.load(tmp_path / "model")
    assert top not in set(updated.recommend(["u0"], k=500)["item"])
    assert updated.recommend(["twin"])["item"].tolist() == model.recommend(["u3"])["item"].tolist()
    assert model.recommend(["u0"])["item"][0] == top


def test_rows_of_unknown_items_are_left_out_and_counted(model, caplog):
    twin = ratings().query("user == 'u3'").assign(user="twin")
    novel = twin.head(2).assign(user=["twin", "stranger"], item="novel")
    updated = model.with_ratings(pd.concat([twin, novel]))
    assert f"Left out 2 rows of {len(twin) + 2}" in caplog.text
    assert "--from" in caplog.text
    assert updated.recommend(["twin"])["item"].tolist() == model.recommend(["u3"])["item"].tolist()
    with pytest.raises(bdecf.InputError, match="knows no user 'stranger'"):
        updated.recommend(["stranger"], unknown="error")


def test_ratings_of_unknown_items_alone_are_refused(model):
    with pytest.raises(bdecf.InputError, match=r"such as 'novel'.*--from"):
        model.with_ratings(ratings().head(1).assign(item="novel"))


def test_items_with_no_rating_are_ranked_by_their_text(model):
    best = model.recommend(USERS, k=1, candidates=COLD).set_index("user")["item"]
    genres = ratings()["item"].str[1:].astype(int) % 8
    favourite = genres.groupby(ratings()["user"]).agg(lambda own: own.mode()[0])
    assert (best.str[1:].astype(int) % 8 == favourite[best.index]).mean() > 0.6


def test_a_cold_item_is_more_uncertain_than_a_rated_one(model):
    cold, warm = (model.recommend(USERS[:20], candidates=some) for some in (COLD, None))
    for figure in ("uncertainty", "weight_uncertainty"):
        assert cold[figure].min() > warm.query("item not in @COLD")[figure].median()


def test_uncertainty_adds_the_learners_own_variance_to_their_disagreement(model):
    ensemble, rows = model._tables.model.ensemble, model._tables.model.rows.select(slice(1))
    ranker = Ranker(ensemble, rows)
    found = ranker.predict(rows.item_counts.nonzero()[0][None])
    columns, between = ranker.columns(found), found.members[ensemble.members.learners].var(0)
    within = np.expm1(columns["weight_uncertainty"] / 10) / 80
    np.testing.assert_allclose(columns["uncertainty"] ** 2, between + within / 2, 1e-3, 1e-4)


def test_a_new_item_scores_as_a_cold_one_with_its_text(model, tmp_path):
    novel = items_with_text().tail(1).assign(item="novel")
    model.with_items(novel).save(tmp_path / "model")
    found = bdecf.load(tmp_path / "model").recommend(["u0"], candidates=["novel", COLD[-1]])
    assert len(found) == 2
    assert found["title"].nunique() == 1
    np.testing.assert_allclose(found["score"][0], found["score"][1], atol=1e-4)


def test_a_model_without_text_says_why_it_takes_no_items():
    with pytest.raises(bdecf.InputError, match="trained without text"):
        train().with_items(items_with_text())


def test_pruning_more_moves_scores_more(model):
    before = model.predict(some_pairs())["score"]
    moves = [
        (model.pruned(s).predict(some_pairs())["score"] - before).abs().mean()
        for s in (0, 0.2, 0.9)
    ]
    assert 0 == moves[0] < moves[1] < moves[2]


def test_an_item_whose_only_rating_a_fold_hid_gets_the_most_doubt():
    latest = {"user": "u0", "item": ["rare"], "rating": 5, "timestamp": 1_790_000_000}
    model = train(pd.concat([ratings(), pd.DataFrame(latest)]), test=False)
    doubt = model.predict(pd.DataFrame({"user": "u1", "item": ["rare", "unheard of"]}))
    assert doubt["uncertainty"].nunique() == 1


def test_cdl_finds_a_cold_items_like():
    cdl = {"members.cdl": {"kind": "cdl", "factors": 8, "hidden": [16], "epochs": 3}}
    found = train(items=items_with_text(), settings=cdl).similar_items([COLD[0]], k=3)
    assert found["title"].str.startswith("Action").all()


@pytest.mark.cuda
def test_a_model_trained_on_cuda_scores_alike_on_either_device(tmp_path):
    train(out=tmp_path, items=items_with_text(), settings={"members.cdl.kind": "cdl"})
    on_cpu, on_gpu = (bdecf.load(tmp_path, device) for device in ("cpu", "cuda"))
    scores = [model.predict(some_pairs())["score"] for model in (on_cpu, on_gpu)]
    np.testing.assert_allclose(*scores, atol=0.01)
    assert len(on_gpu.recommend(USERS, explore=2)) == 10 * len(USERS)
