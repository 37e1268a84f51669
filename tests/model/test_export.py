"""An export is a copy of its model, which every command takes."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest

import bdecf
from tests.support import LAST_ITEM, ROOT, ratings, train_briefly, visits

STORED = ROOT / "tests/released"


@pytest.mark.parametrize("when", ["next", "later", "2024-04-01"])
def test_it_gives_its_models_lists(exported, timed_model, when):
    pd.testing.assert_frame_equal(
        bdecf.load(exported).recommend(when=when), timed_model.recommend(when=when)
    )


def test_it_is_evaluated_as_its_run_is(run, tmp_path):
    bdecf.export(run, tmp_path, verbose=False)
    assert bdecf.evaluate(tmp_path, workers=0) == bdecf.evaluate(run, workers=0)


def test_it_can_be_updated_and_exported_again(cli, exported, tmp_path):
    assert cli("update", exported, "--prune", 0.5, "--out", tmp_path / "pruned").code == 0
    assert cli("export", exported, "--out", tmp_path / "again").code == 0
    folders = exported, tmp_path / "again", tmp_path / "pruned"
    first, again, pruned = (bdecf.load(x)._engine.known.model_id for x in folders)
    assert first == again != pruned


def test_without_users_no_file_holds_one_and_it_serves_a_history(cli, run, model, tmp_path):
    done = cli("export", run, "--out", tmp_path, "--no-users", "--vectors", tmp_path / "v")
    assert "--no-users" in done.err
    assert cli("export", run, "--out", tmp_path).code == 0
    assert cli("export", run, "--out", tmp_path, "--no-users").code == 0
    export = bdecf.load(tmp_path)
    assert (len(export._engine.known.users), len(export._engine.known.rows.items)) == (0, 0)
    assert not list(tmp_path.glob("test*"))
    history = ["i1", "i9"]
    pd.testing.assert_frame_equal(
        export.recommend(history=history), model.recommend(history=history)
    )
    assert export.recommend([]).empty and export.recommend("u1")["trending"].all()
    for users in ("u1", None):
        with pytest.raises(bdecf.InputError, match="history"):
            export.recommend(users, unknown="error")


def test_without_users_fresh_rows_are_those_of_new_users(timed_run, tmp_path):
    bdecf.export(timed_run, tmp_path, users=False, verbose=False)
    figures = bdecf.evaluate(tmp_path, on=visits(since=108), workers=0)
    assert figures["lists"]["segments"].keys() == {"new", "new_with_history"}


def test_vectors_rank_much_as_the_model_does(exported, timed_model):
    folder = exported.with_name("vectors")
    users, items = (pd.read_parquet(folder / f"{x}.parquet") for x in ("users", "items"))
    for column, when in (("vector", "next"), ("vector_later", "later")):
        own = users.set_index("user")[column]["u1"]
        dots = pd.Series(np.stack(items["vector"]) @ own, items["item"])
        lists = timed_model.recommend("u1", 1000, when=when).set_index("item")
        assert dots[lists.index].corr(lists["score"]) > 0.7


@pytest.mark.parametrize("folder", ["format-1/folders/rating", "format-2/shop"])
def test_a_stored_run_is_exported_with_the_same_scores(folder, tmp_path):
    bdecf.export(STORED / folder, tmp_path, verbose=False)
    pd.testing.assert_frame_equal(*(bdecf.load(x).recommend() for x in (tmp_path, STORED / folder)))


def test_it_replaces_a_distilled_export_whole(timed_run, exported, tmp_path):
    folder = shutil.copytree(STORED / "format-2/shop-export-2", tmp_path / "export")
    for command in (bdecf.evaluate, lambda x: bdecf.load(x).pruned()):
        with pytest.raises(bdecf.InputError, match="distilled export"):
            command(folder)
    bdecf.export(timed_run, folder, verbose=False)
    names = [{file.name for file in x.glob("[!.]*")} for x in (folder, exported)]
    assert names[0] == names[1]
    assert json.loads((folder / "manifest.json").read_text())["format_version"] == 3


def test_it_replaces_nothing_but_an_export(timed_run, model, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    model.save(tmp_path / "other")
    for out, message in (
        (tmp_path, "holds other files"),
        (timed_run / "model", "another folder"),
        (tmp_path / "other", "no export"),
    ):
        with pytest.raises(bdecf.InputError, match=message):
            bdecf.export(timed_run, out, users=False, verbose=False)
    assert repr(bdecf.load(tmp_path / "other")) == repr(model)


def test_without_users_it_still_knows_an_item_whose_rows_were_all_held_out(tmp_path):
    last = ratings().nlargest(1, "timestamp").assign(item="rare", rating=5.0)
    data = pd.concat([ratings(), last.assign(timestamp=last["timestamp"] + 60)])
    model = train_briefly(data, tmp_path / "run", LAST_ITEM, test=True)
    assert "rare" not in set(model.recommend("u0", 1000)["item"])
    bdecf.export(tmp_path / "run", tmp_path / "export", users=False)
    found, history = bdecf.load(tmp_path / "export"), ["i1", "rare"]
    pd.testing.assert_frame_equal(
        found.recommend(history=history), model.recommend(history=history)
    )
    with pytest.raises(bdecf.InputError, match="has no users"):
        bdecf.export(tmp_path / "export", tmp_path / "again", vectors=tmp_path / "vectors")
