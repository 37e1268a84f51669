"""An item that a refresh's data no longer has keeps its number, and is unknown all the same."""

import pandas as pd
import pytest

import bdecf
from bdecf.server.live import LiveModel
from tests.support import train_briefly, visits

GONE = "i0"  # the first of the catalogue, with which a server warms up


@pytest.fixture(scope="module")
def folder(timed_run, tmp_path_factory):
    folder = tmp_path_factory.mktemp("deleted")
    assert bdecf.load(timed_run).predict(pd.DataFrame({"user": ["u1"], "item": GONE}))["known"][0]
    train_briefly(visits().query("item != @GONE"), folder / "run", from_=timed_run)
    return folder


def assert_is_unknown(model):
    scored = model.predict(pd.DataFrame({"user": "u1", "item": [GONE, "never", "i1"]}))
    assert scored["known"].tolist() == [False, False, True]
    assert scored["score"][0] == scored["score"][1]
    similar = model.similar_items(["i1"], k=1000)
    assert set(similar["similar"]) == set(visits()["item"]) - {GONE, "i1"}
    assert model.similar_items([GONE])["trending"].all()
    for ask in (
        lambda: model.similar_items([GONE], unknown="error"),
        lambda: model.explain(["u1"], [GONE]),
    ):
        with pytest.raises(bdecf.InputError, match=f"knows no item '{GONE}'"):
            ask()
    with pytest.raises(bdecf.InputError, match="knows none of the items"):
        model.recommend(history=pd.DataFrame({"item": [GONE]}), unknown="error")


def test_a_run_does_not_know_it(folder):
    assert_is_unknown(bdecf.load(folder / "run"))


@pytest.mark.slow
def test_an_export_does_not_know_it(folder):
    bdecf.export(folder / "run", folder / "export", vectors=folder / "vectors", verbose=False)
    assert_is_unknown(bdecf.Recommender(LiveModel(folder / "export").current.engine))
    assert GONE not in set(pd.read_parquet(folder / "vectors/items.parquet")["item"])
