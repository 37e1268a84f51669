"""Every way of asking a run gets the same lists."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from fastapi.testclient import TestClient

import bdecf
from bdecf.data.interactions import Interactions
from bdecf.data.splits import Cases, Holdout
from bdecf.data.timeline import Context
from bdecf.evaluation.served import serve
from bdecf.model.examples import make_examples
from bdecf.model.storage import load_model
from bdecf.server.app import make_app
from bdecf.server.live import LiveModel

USERS, K = ["u1", "u2", "u3", "u5"], 10


@pytest.mark.parametrize("when", ["next", "later"])
def test_commands_http_explain_evaluation_and_stacking_agree(cli, timed_run, tmp_path, when):
    recommender, model = bdecf.load(timed_run), load_model(timed_run)
    lists = recommender.recommend(USERS, K, when=when)
    items, chances = (lists[name].to_numpy().reshape(-1, K) for name in ("item", "probability"))

    out = tmp_path / "lists.parquet"
    assert cli("recommend", timed_run, "--user", *USERS, "--when", when, "--out", out).code == 0
    pd.testing.assert_frame_equal(pd.read_parquet(out), lists)

    client = TestClient(make_app(LiveModel(timed_run)))
    for user, own, promised in zip(USERS, items, chances, strict=True):
        reply = client.post("/recommend", json={"user": user, "k": K, "when": when}).json()
        assert [row["item"] for row in reply["items"]] == list(own)
        assert [row["probability"] for row in reply["items"]] == pytest.approx(promised, rel=1e-3)
        assert set(recommender.explain(user, when=when)["item"]) == {own[0]}

    users, nums = model.users.nums(USERS), model.items.nums(items.ravel()).reshape(-1, K)
    rows, places = model.rows.select(users), np.arange(len(USERS))
    firsts = Interactions(places, places + 1, nums[:, 0], None, None, rows.n_items)
    cases = Cases(users, Holdout(rows, firsts), Context(later=when == "later"))
    evaluated = serve(model.ensemble, model.baseline, cases, K)
    np.testing.assert_array_equal(evaluated.items["ensemble"], nums)
    np.testing.assert_allclose(evaluated.probability, chances, rtol=1e-3)

    members = model.ensemble.members
    by_folds = replace(members, config=members.config.model_copy(update={"split": "last-item"}))
    rounded, examples = (make_examples(x, cases, members.listable) for x in (members, by_folds))
    np.testing.assert_array_equal(rounded.features[:, 0], examples.features[:, 0].astype("f2"))
    ((stack, _),) = model.ensemble.stacks_for(examples.traits)
    np.testing.assert_allclose(stack(examples.features[:, 0].T)[0], lists["score"][::K], atol=1e-4)
