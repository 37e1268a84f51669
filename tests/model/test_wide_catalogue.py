"""Lists from a pool of items, with an index or without, beside those from every item."""

import importlib
import sys
import tracemalloc
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import bdecf
from bdecf.data.synthetic import synthetic_ratings
from bdecf.members.forms import Best, Eligible
from bdecf.model import export, indexing, pool, retrieval
from bdecf.model.candidates import top_and_rest
from bdecf.model.index import read_cells
from bdecf.model.scores import MemberScores
from bdecf.model.storage import save_model
from bdecf.recommender import Recommender
from tests import support

ITEMS = 10_000
USERS = [str(number) for number in range(1600, 1632)]  # who had no part in building the index


def changed(model, **changes):
    members = replace(model.ensemble.members, **changes)
    return replace(model, ensemble=replace(model.ensemble, members=members))


@pytest.fixture(scope="module")
def catalogue():
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(support.ROOT / "benchmarks")
        return importlib.import_module("catalogue")


@pytest.fixture(scope="module")
def models(catalogue):
    """Every tenth item may not be listed."""
    searched = catalogue.synthetic_model(ITEMS)
    searched.ensemble.members.item_counts[::10] = 0
    searched = changed(searched)
    ensemble, figures = indexing.with_indexes(searched.ensemble, searched.rows.select(slice(256)))
    assert figures["recall"] >= indexing.TARGET_RECALL and figures["probes"] < figures["cells"]
    return {
        "searched": searched,
        "indexed": replace(searched, ensemble=ensemble),
        "exact": changed(searched, exact=True),
    }


def lists(models, name, *arguments, **rules):
    return Recommender(models[name]).recommend(*arguments, **rules)


@pytest.mark.parametrize("name", ["searched", "indexed"])
def test_lists_are_nearly_the_exact_ones(models, name):
    ours, exact = (lists(models, x, USERS) for x in (name, "exact"))
    shared = ours.merge(exact, on=["user", "item"])
    assert len(shared) >= 0.95 * len(exact)
    assert (shared["probability_x"] / shared["probability_y"] - 1).abs().mean() < 0.08


def test_memory_does_not_grow_with_users_times_items(catalogue):
    peaks = []
    for items in (20_000, 100_000):
        recommender = Recommender(catalogue.synthetic_model(items))
        recommender.recommend("0")
        tracemalloc.start()
        recommender.recommend(list(map(str, range(64))))
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] - peaks[0] < 64 * 80_000 / 2  # half a byte for each further pair


@pytest.mark.parametrize("name", ["searched", "indexed"])
@pytest.mark.parametrize(
    "rules",
    [
        {"k": 300},
        {"where": "group=1,3"},
        {"cap": "group=1"},
        {"exclude": [str(item) for item in range(ITEMS // 2)]},
        {"candidates": {x: list(range(n, ITEMS, 7 + 400 * n)) for n, x in enumerate(USERS[:4])}},
        {"seen": "include"},
        {"seen": "include", "candidates": list(range(1, ITEMS, 40))},
        {"seen": "only", "k": 100},
    ],
    ids=lambda rules: "-".join(rules),
)
def test_rules_hold_and_lists_stay_full(models, monkeypatch, rules, name):
    monkeypatch.setattr(retrieval, "POPULAR_ITEMS", 64)
    ours, exact = (lists(models, x, USERS[:4], **rules) for x in (name, "exact"))
    assert list(ours["user"]) == list(exact["user"])
    assert len(ours.merge(exact, on=["user", "item"])) >= 0.9 * len(exact)
    assert not ours.duplicated(["user", "item"]).any()
    wider = {name: rule for name, rule in rules.items() if name not in ("k", "cap")}
    allowed = lists(models, "exact", USERS[:4], ITEMS, **wider)
    assert len(ours.merge(allowed, on=["user", "item"])) == len(ours)


@pytest.mark.parametrize("name", ["searched", "indexed"])
def test_a_list_can_hold_every_item_or_none_and_starts_as_a_short_one(models, name):
    ours, exact = (lists(models, x, USERS[:1], ITEMS) for x in (name, "exact"))
    assert sorted(ours["item"]) == sorted(exact["item"])
    for k in (10, 120):
        assert list(lists(models, name, USERS[:1], k)["item"]) == list(ours["item"][:k])
    assert lists(models, name, USERS[:2], candidates=["0", "10"]).empty


@pytest.mark.parametrize("name", ["searched", "indexed"])
def test_a_pairs_figures_depend_neither_on_its_batch_nor_on_the_rules(models, name):
    model = Recommender(models[name])
    together, alone = (
        model.recommend(USERS),
        pd.concat(map(model.recommend, USERS), ignore_index=True),
    )
    pd.testing.assert_frame_equal(together, alone, rtol=1e-4)
    pairs = model.predict(alone[["user", "item"]])
    np.testing.assert_allclose(pairs["score"], alone["score"], atol=1e-4)
    ruled = model.recommend(USERS, where="group!=0").merge(alone, on=["user", "item"])
    np.testing.assert_allclose(ruled["probability_x"], ruled["probability_y"], rtol=1e-4)


def test_weighted_sums_over_the_samples_are_unbiased(models, monkeypatch):
    rng, model = np.random.default_rng(0), models["searched"]
    scored = MemberScores(model.ensemble.members, model.rows.select(slice(50)))
    best, rest = top_and_rest(scored, scored.pool.weights.copy(), 50, 100, uniform=0.5)
    assert (best + rest).weights.sum(1).mean() == pytest.approx(0.9 * ITEMS, rel=0.05)

    monkeypatch.setattr(pool, "SAMPLE_ITEMS", 20)
    importance, values = 1 / np.arange(1, 201), rng.random(200)
    samples = (pool.ItemSample.draw(importance, 1 - rng.random(200)) for _ in range(2000))
    sums = [values[sample.items] @ sample.weights for sample in samples]
    assert np.mean(sums) == pytest.approx(values.sum(), rel=0.03)


def test_weighted_candidates_estimate_a_sum_over_the_catalogue():
    keys = np.tile(np.random.default_rng(0).standard_normal(500, np.float32), (200, 1))
    allowed = np.tile(np.arange(500) % 7 > 0, (200, 1))
    scored = SimpleNamespace(
        pool=pool.Pool(allowed),
        keys=keys,
        phases=np.linspace(0, 1, 200, endpoint=False, dtype=np.float32),
        members=SimpleNamespace(exact=False, lots=pool.item_lots(500, "rest")),
    )
    best, rest = top_and_rest(scored, allowed.astype(np.float32), 20, 30, uniform=0.5)
    items, weights = best + rest
    totals = (np.exp(keys[0, items]) * weights).sum(1)
    assert totals.mean() == pytest.approx(np.exp(keys[0, allowed[0]]).sum(), rel=0.01)


def test_a_search_keeps_the_best_of_the_eligible_items():
    rng = np.random.default_rng(0)
    scores, known, allowed = (
        rng.random((2, 90), "f4"),
        rng.random(90) > 0.2,
        rng.random((2, 90)) > 0.3,
    )
    blocked = np.arange(0, 90, 3, dtype="i4")
    best = Best(7, Eligible(known, allowed, np.array([0, 0, 30]), blocked))
    for items in np.split(np.arange(90, dtype="i4"), 3):
        best.offer(scores[:, items], items)
    allowed[1, blocked] = False
    expected = np.argsort(np.where(known & allowed, -scores, 1))[:, :7]
    assert np.sort(best.items).tolist() == np.sort(expected).tolist()


def test_every_kind_trains_and_lists_from_a_pool_as_well_as_from_all_items(monkeypatch):
    log = synthetic_ratings(users=900, items=support.ITEMS, mean_length=20)  # for enough test rows

    def run():
        settings = {
            "members": support.TINY["members"]
            | {"trend": {"kind": "trend"}, "lift": {"kind": "lift"}}
        }
        model = support.train_briefly(
            log, settings=settings, items=support.items_with_text(), test=True
        )
        return model.metrics["test"]["catalogue"]["ensemble"]["NDCG@10"], model

    narrow, _ = run()
    for name in ("model.members", "members.forms"):
        monkeypatch.setattr(f"bdecf.{name}.NARROW_CATALOGUE", 0)
    monkeypatch.setattr(pool, "SAMPLE_ITEMS", 40)
    monkeypatch.setattr(retrieval, "LEARNERS_TOP", 20)
    monkeypatch.setattr(retrieval, "MEMBERS_TOP", 10)
    wide, model = run()
    assert wide > 0.9 * narrow
    grown = model.with_items(pd.DataFrame({"item": ["new"], "text": ["Action film"]}))
    assert len(grown.recommend("u1", candidates=["new", "i165"])) == 2


def test_the_folder_keeps_the_index(models, tmp_path, monkeypatch):
    save_model(models["indexed"], tmp_path)
    pd.testing.assert_frame_equal(
        bdecf.load(tmp_path).recommend(USERS), lists(models, "indexed", USERS)
    )
    with pytest.raises(bdecf.InputError, match="cannot read the export's index"):
        read_cells(np.frombuffer(b"from a later FAISS", np.uint8))
    monkeypatch.setitem(sys.modules, "faiss", None)
    with pytest.raises(bdecf.InputError, match="Install faiss-cpu"):
        bdecf.load(tmp_path).recommend(USERS)


def test_a_large_catalogue_gets_the_same_index_unasked_as_on_request(
    timed_run, exported, tmp_path, cli, monkeypatch
):
    def index_files(folder):
        return sorted(file.name for file in folder.glob("index-*"))

    asked, unasked = tmp_path / "asked", tmp_path / "unasked"
    assert "finds 100.0% of the top 10" in cli("export", timed_run, "--out", asked, "--index").out
    assert len(index_files(asked)) == 2 and not index_files(exported)
    # The sample holds all of so few items, so nothing is approximate.
    ours, exact = (bdecf.load(x).recommend(["u1", "u2"], when="later") for x in (asked, exported))
    pd.testing.assert_frame_equal(ours, exact, rtol=1e-4)

    monkeypatch.setattr(export, "LARGE_CATALOGUE", 100)
    assert bdecf.export(timed_run, unasked, verbose=False)["index"]["recall"] == 1
    assert index_files(unasked) == index_files(asked)
    assert cli("export", timed_run, "--out", unasked, "--no-index").code == 0
    assert not index_files(unasked)
    with pytest.raises(bdecf.InputError, match="index must be True, False or None"):
        bdecf.export(timed_run, tmp_path / "x", index="no")
