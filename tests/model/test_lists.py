import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import bdecf
from tests.support import ratings, some_pairs, train

USERS = [f"u{n}" for n in range(30)]
FIGURES = ["score", "uncertainty", "weight_uncertainty"]


def test_a_pairs_score_does_not_depend_on_the_rest_of_the_batch(model):
    pairs = some_pairs().sample(frac=1, random_state=0, ignore_index=True)
    together = model.predict(pairs)
    assert list(together) == ["user", "item", *FIGURES, "known"]
    assert together[["user", "item"]].to_numpy().tolist() == pairs.to_numpy().tolist()
    for row in (0, 77, 599):
        alone = model.predict(pairs.iloc[[row]])
        np.testing.assert_allclose(alone[FIGURES], together[FIGURES].iloc[[row]], atol=1e-4)


def test_strangers_get_popularitys_order_and_unknown_items_rank_last(model):
    hit, flop = ratings()["item"].value_counts().index[[0, -1]]
    pairs = pd.DataFrame({"user": ["?", "?", "?", "u0"], "item": [hit, flop, "?", "?"]})
    found = model.predict(pairs)
    assert not found["known"].any()
    assert found["score"][0] > found["score"][1] > found["score"][2] == found["score"][3]
    assert found["score"][3] < model.predict(some_pairs())["score"].min()


def test_lists_are_unseen_ordered_and_agree_with_predict(model):
    lists = model.recommend(USERS)
    assert list(lists) == [
        "user",
        "rank",
        "item",
        *FIGURES,
        "probability",
        "visit_probability",
        "title",
        "trending",
    ]
    assert lists.merge(ratings()).empty
    assert (lists.groupby("user")["score"].diff().dropna() <= 0).all()
    np.testing.assert_allclose(model.predict(lists)[FIGURES], lists[FIGURES], atol=1e-4)


def test_retrieval_finds_the_exhaustive_top_ten(model):
    scores = model.predict(model.recommend(k=1000)[["user", "item"]])
    best = scores.sort_values("score", ascending=False).groupby("user").head(10)[["user", "item"]]
    assert len(best.merge(model.recommend(k=10))) >= 0.92 * len(best)  # from a shortlist of 40
    assert len(best.merge(model.recommend(k=20))) >= 0.99 * len(best)  # and one of 80


@pytest.mark.parametrize("when", ["next", "later"])
def test_each_users_probabilities_sum_to_all_that_is_not_set_aside(run, model, when):
    set_aside = json.loads((run / "metrics.json").read_text())["set_aside"][when]
    sums = model.recommend(k=1000, when=when).groupby("user")["probability"].sum()
    np.testing.assert_allclose(sums, 1 - set_aside, atol=0.01)


@pytest.mark.parametrize("policy", [{}, {"caution": 2}, {"exclude": ["i1", "i9"]}])
def test_a_shorter_list_is_the_start_of_a_longer_one(model, policy):
    longest = model.recommend(USERS, k=1000, **policy)
    assert not longest.duplicated(["user", "item"]).any()
    for k in (1, 10, 11, 37):
        start = longest.query(f"rank <= {k}").reset_index(drop=True)
        pd.testing.assert_frame_equal(model.recommend(USERS, k=k, **policy), start, atol=1e-5)


def test_items_may_be_given_as_a_table_or_a_file(model, tmp_path):
    first = model.recommend(["u0"], candidates=ratings()["item"])["item"].head(3)
    first.to_csv(tmp_path / "items.csv", index=False)
    forms = [first, first.to_frame(), pa.table({"item": first}), pa.chunked_array([first])]
    for given in (*forms, tmp_path / "items.csv", str(tmp_path / "items.csv")):
        assert model.recommend(["u0"], candidates=given)["item"].tolist() == first.tolist()
        assert not model.recommend(["u0"], exclude=given)["item"].isin(first).any()
        assert model.similar_items(given, k=1)["item"].tolist() == first.tolist()


def test_ids_come_back_as_text_or_as_they_were_given(tmp_path):
    frame = ratings().assign(
        user=lambda rows: rows["user"].str[1:].astype(int), item=lambda rows: rows["item"].str[1:]
    )
    train(frame, settings={"members": {"ease": {"kind": "ease"}}}, test=False).save(tmp_path)
    model = bdecf.load(tmp_path)
    assert model.recommend([7], k=1, ids="text")["user"].tolist() == ["7"]
    for found in (model.recommend([7], ids="original"), model.predict(frame)):
        assert found["user"].dtype == frame["user"].dtype
        assert isinstance(found["item"][0], str)  # digits, but they were given as text
    assert len(model.predict(frame).merge(frame)) == len(frame)


def test_filters_leave_probabilities_as_they_are(model):
    whole = model.recommend(["u0"], k=30).set_index("item")["probability"]
    chosen = model.recommend(
        ["u0"], candidates=[*whole.index[20:24], "?"], exclude=whole.index[[21]]
    )
    assert chosen["item"].tolist() == whole.index[[20, 22, 23]].tolist()
    np.testing.assert_allclose(chosen["probability"], whole[chosen["item"]], rtol=1e-4)
    assert model.recommend(["u0"], candidates=[]).empty


def test_a_history_gives_the_list_of_the_user_who_has_it(model):
    history = ratings().query("user == 'u3'").drop(columns="user")
    found, known = model.recommend(history=history), model.recommend(["u3"], when="next")
    own = ["user", "probability", "visit_probability"]  # a history is calibrated on newcomers
    pd.testing.assert_frame_equal(found.drop(columns=own), known.drop(columns=own))
    assert not np.allclose(found["probability"], known["probability"], rtol=1e-3)
    assert found["probability"].is_monotonic_decreasing
    assert 0 < found["probability"].sum() < 1


def test_caution_trades_score_for_certainty(model):
    doubt = [model.recommend(USERS, caution=c)["uncertainty"].mean() for c in (2, 0, -2)]
    assert doubt[0] < doubt[1] < doubt[2]


def test_unsure_lists_are_withheld_whole(model):
    chances = model.recommend(USERS, when="next").groupby("user")["probability"].sum()
    served = model.recommend(USERS, when="next", min_confidence=chances.median())
    assert set(served["user"]) == set(chances.index[chances >= chances.median()])
    assert len(served) == 150


def test_similar_items_share_the_planted_genre(model):
    found = model.similar_items(ratings()["item"].value_counts().index[:20], k=3)
    assert (found["item"] != found["similar"]).all()
    own, other = (found[column].str[1:].astype(int) % 8 for column in ("item", "similar"))
    assert (own == other).mean() > 0.6


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"users": ["nobody"], "unknown": "error"}, "knows no user 'nobody'"),
        ({"k": 0}, "k must be"),
        ({"k": 10**9}, "k must be"),
        ({"min_confidence": 2}, "from 0 to 1"),
        ({"exclude": {"item": ["i1"]}}, "exclude takes a list of ids, not a dict"),
        ({"candidates": np.array([["i1"]])}, "candidates takes a list of ids"),
        ({"exclude": "sold-out.csv"}, "sold-out.csv"),
        ({"users": pd.DataFrame({"u0": [1]})}, "not a table"),
        ({"caution": "1"}, "finite number"),
        ({"ids": "int"}, '"text" or "original"'),
        ({"options": {"encoding": "latin-1"}}, "ReadOptions"),
        ({"history": pd.DataFrame({"item": ["?"]}), "unknown": "error"}, "none of the items"),
    ],
)
def test_a_bad_request_is_refused(model, arguments, message):
    with pytest.raises(bdecf.InputError, match=message):
        model.recommend(**arguments)
