"""`train --from` carries a run on with new rows, users and items."""

import shutil
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest

import bdecf
from bdecf.data.events import Events
from bdecf.data.merging import appended
from bdecf.data.reading import open_log, raw_log, read_dataset, with_kinds
from bdecf.data.synthetic import FIRST_DAY, synthetic_items
from bdecf.io.reading import ReadOptions
from bdecf.model.storage import load_model
from bdecf.training.folds import make_plan
from bdecf.training.read import prepare
from bdecf.training.records import read_records
from bdecf.training.refresh import refresh_config
from bdecf.training.sources import Sources
from tests.support import DAY, LAST_ITEM, ROOT, pairs_of, stored, train_briefly, visits

RELEASED = ROOT / "tests" / "released" / "format-1" / "folders"
OLD = visits(before=108)
# The newcomer's id sorts before all others, so every user gets another number.
NEW = pd.concat([visits(before=114), visits(114, since=108).head(3).assign(user="a")])


@pytest.fixture(scope="module", autouse=True)
def no_report():
    with patch("bdecf.report.write_report"):
        yield


def refresh(data, earlier, out=None, **arguments):
    return bdecf.train(data, out, from_=earlier, **{"workers": 0, "verbose": False} | arguments)


def contents(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def recall(model, coming):
    coming = coming[coming["user"].isin(OLD["user"])]
    lists = model.recommend(coming["user"].unique(), when="later")
    return len(lists.merge(coming, on=["user", "item"])) / len(coming)


def assert_serves(model, data, old):
    """Every user gets a list of unseen items, and each new item a score of its own."""
    lists = model.recommend(data["user"].unique(), k=3)
    assert len(lists) == 3 * data["user"].nunique()
    assert lists.merge(data, on=["user", "item"]).empty
    items = sorted(set(data["item"]) - set(old["item"]))
    scores = model.predict(pd.DataFrame({"user": data["user"].iloc[0], "item": items}))
    assert len(items) > 0
    assert scores["known"].all()
    assert scores["score"].nunique() == len(items)
    assert np.isfinite(scores[["score", "uncertainty"]]).all(axis=None)


@pytest.fixture(scope="module")
def refreshed(timed_run, tmp_path_factory):
    folder, before = tmp_path_factory.mktemp("refreshed"), contents(timed_run)
    model = refresh(NEW, timed_run, folder)
    return SimpleNamespace(model=model, folder=folder, earlier_files=before)


def test_new_users_and_items_are_served_and_the_earlier_run_is_untouched(refreshed, timed_run):
    assert_serves(bdecf.load(refreshed.folder), NEW, OLD)
    assert contents(timed_run) == refreshed.earlier_files


def test_a_refresh_keeps_up_with_the_trend(refreshed, timed_model):
    coming = visits(since=114)
    assert recall(refreshed.model, coming) > 1.1 * recall(timed_model, coming)
    listed = set(refreshed.model.recommend(when="later")["item"])
    assert listed - set(OLD["item"])


def test_a_learner_carries_on_from_its_weights(refreshed, timed_run):
    new, old = (stored(run, "fits/gaussian-fold0-*")[0] for run in (refreshed.folder, timed_run))
    new, old = new["items.inputs"][: len(old["knows"])].ravel(), old["items.inputs"].ravel()
    assert 0.9 < np.corrcoef(new, old)[0, 1] < 1 - 1e-6


def test_a_refresh_can_be_refreshed_from_its_model_folder(refreshed):
    data = pd.concat([NEW, visits(since=114)])
    assert_serves(refresh(data, refreshed.folder / "model"), data, NEW)


def test_an_interrupted_refresh_resumes_and_only_from_the_same_run(refreshed, timed_run, tmp_path):
    folder = shutil.copytree(refreshed.folder, tmp_path / "run")
    shutil.rmtree(folder / "model")
    for file in (folder / "metrics.json", *folder.glob("fits/gaussian-*")):
        file.unlink()
    kept = {file: file.stat().st_mtime_ns for file in folder.glob("fits/*")}
    refresh(NEW, timed_run, folder)
    assert kept == {file: file.stat().st_mtime_ns for file in kept}
    pattern = "model/*.safetensors"
    np.testing.assert_equal(stored(folder, pattern), stored(refreshed.folder, pattern))

    bdecf.load(timed_run).pruned(0.5).save(tmp_path / "other")
    with pytest.raises(bdecf.InputError, match="Choose another --out"):
        refresh(NEW, tmp_path / "other", folder)


def test_by_folds_no_validation_or_test_row_is_one_that_the_earlier_run_had(tmp_path):
    train_briefly(OLD, tmp_path, LAST_ITEM)
    config = refresh_config(tmp_path, None, None, {"test": True})
    inputs = prepare(Sources(NEW, earlier=tmp_path), config)
    had = set(zip(inputs.users.nums(OLD["user"]), inputs.items.nums(OLD["item"]), strict=True))
    validations = make_plan(inputs).validations
    assert len(validations) >= 3
    for cases in (inputs.test, *(validation.cases for validation in validations)):
        asked = pairs_of(cases.holdout.hidden, cases.user_nums)
        assert asked
        assert not asked & had


@pytest.mark.parametrize(
    ("columns", "settings"),
    [
        (["user", "item"], {}),
        pytest.param(list(OLD), LAST_ITEM | {"folds": 2}, marks=pytest.mark.slow),
    ],
    ids=["no times", "two folds"],
)
def test_other_runs_can_be_refreshed(columns, settings, tmp_path):
    old, new = visits(before=30)[columns], visits(before=40)[columns]
    train_briefly(old, tmp_path, settings)
    model = refresh(new, tmp_path, test=True)
    assert_serves(model, new, old)
    assert model.metrics["test"]["cases"] > 0


@pytest.mark.parametrize("objective", ["ranking", "rating"])
def test_a_released_run_can_be_refreshed_with_the_command_that_made_it(objective, cli, tmp_path):
    old = pd.read_csv(RELEASED / "ratings.csv")
    twins = old.query("user < 'u3'").assign(user=lambda rows: rows["user"] + "b")
    novel = twins.groupby("user").head(1).assign(item="novel", timestamp=1_700_000_000)
    new = pd.concat([old, twins, novel])
    new.to_csv(tmp_path / "new.csv", index=False)
    before = contents(RELEASED / objective)
    done = cli(
        *("train", tmp_path / "new.csv", "--from", RELEASED / objective, "--out", tmp_path / "run"),
        *("--items", RELEASED / "items.csv", "--config", RELEASED / "settings.yaml"),
        *("--set", f"objective={objective}", "--workers", 0),
    )
    assert done.code == 0, done.err
    model = bdecf.load(tmp_path / "run")
    assert_serves(model, new, old)
    assert contents(RELEASED / objective) == before
    pairs = old[["user", "item"]].assign(item=old["item"].to_numpy()[::-1])
    scores = [own.predict(pairs)["score"] for own in (model, bdecf.load(RELEASED / objective))]
    assert scores[0].corr(scores[1]) > 0.7


def test_a_refresh_needs_the_text_again_and_ranks_new_items_by_it(tmp_path):
    items = synthetic_items(248).assign(text=lambda x: x["title"].str.split().str[0] + " film")
    members = {"ease": {"kind": "ease"}, "tfidf": {"kind": "tfidf"}}
    train_briefly(OLD, tmp_path, {"members": members}, items=items.head(240))
    with pytest.raises(bdecf.InputError, match="needs --items"):
        refresh(NEW, tmp_path)
    model = refresh(NEW, tmp_path, items=items[::-1])
    history = NEW[NEW["item"].isin(items["item"][items["text"] == "Drama film"])].head(4)
    best = model.recommend(history=history.assign(user="b"), k=1, candidates=items["item"].tail(8))
    assert best["title"].tolist() == ["Drama 31"]


@pytest.mark.parametrize(
    ("data", "arguments", "message"),
    [
        (NEW, {"settings": {"stack.depth": 1}}, "depth was 2, not 1"),
        (NEW, {"horizon": "1D"}, "horizon was .D, not 1D"),
        (NEW, {"settings": {"objective": "rating"}}, "objective"),
        (NEW, {"settings": {"members.gaussian.width": 8}}, "width was 16, not 8"),
        (NEW, {"settings": {"learner.width": 8}}, "width"),
        (NEW, {"preset": "quick"}, "keeps the settings"),
        (NEW.drop(columns="timestamp"), {}, "trained with times"),
        (NEW.drop(columns="rating"), {}, "trained with ratings"),
        (NEW, {"test_file": NEW.tail(5)}, "--set test=true"),
        (OLD, {}, "no row that the model of --from lacks"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_settings_or_data_that_disagree_are_refused(timed_run, tmp_path, data, arguments, message):
    with pytest.raises(bdecf.InputError, match=message):
        refresh(data, timed_run, tmp_path / "run", **arguments)
    assert not (tmp_path / "run").exists()


def test_the_seed_and_the_evaluation_may_change(timed_run):
    config = refresh_config(timed_run, None, None, {"seed": 5, "evaluation.negatives": 7})
    assert (config.seed, config.evaluation.negatives) == (5, 7)


def test_a_member_that_the_earlier_run_lacks_is_left_out_with_a_warning(timed_run, caplog):
    assert (
        "ease" not in refresh_config(timed_run, None, None, {"members.ease.kind": "ease"}).members
    )
    assert "Leaving out the member ease" in caplog.text


def test_a_refresh_needs_a_run_and_a_folder_outside_it(timed_run, tmp_path):
    for out in (timed_run, timed_run / "inside"):
        with pytest.raises(bdecf.InputError, match="must lie outside"):
            refresh(NEW, timed_run, out)
    with pytest.raises(bdecf.InputError, match="no trained model"):
        refresh(NEW, tmp_path)


def prepared(data, earlier):
    return prepare(Sources(data, earlier=earlier), refresh_config(earlier, None, None, {}))


@pytest.mark.parametrize("since", [108, 106], ids=["apart", "overlapping"])
def test_new_rows_alone_are_added_to_the_models(timed_run, since):
    found, expected = prepared(visits(since=since), timed_run), prepared(visits(), timed_run)
    assert "so it is added to them" in str(found.summary["notes"])
    assert (found.users, found.items, found.replayed) == (
        expected.users,
        expected.items,
        expected.replayed,
    )
    np.testing.assert_equal(found.train.to_arrays(), expected.train.to_arrays())


@pytest.mark.parametrize("shift", [3600, 400 * DAY])
def test_all_rows_under_corrected_times_replace_the_models(timed_run, shift):
    data = OLD.assign(timestamp=OLD["timestamp"] + shift).query("user != 'u0'")
    found = prepared(data, timed_run)
    assert len(found.rows) == len(data) and "u0" not in found.users.ids.to_pylist()


def test_new_rows_cannot_be_added_to_an_export_without_users(timed_run, tmp_path):
    bdecf.export(timed_run, tmp_path, users=False, verbose=False)
    with pytest.raises(bdecf.InputError, match="holds no rows to add to"):
        prepared(visits(since=108), tmp_path)


def test_a_rating_that_is_sent_again_takes_its_new_value():
    old, new = (
        read_dataset(pd.DataFrame({"user": ["a"], "item": ["x"], "rating": [x]})) for x in (5, 1)
    )
    assert appended(old, new).settled().ratings.tolist() == [1]


def test_a_return_that_is_sent_again_is_not_applied_twice():
    rows = [("x", 1, 1), ("x", 2, 1), ("x", 3, 1), ("x", 4, -1), ("y", 5, 1), ("x", 6, 1)]
    frame = pd.DataFrame(rows, columns=["item", "time", "quantity"]).assign(user="a")
    events, options = Events(repeats=True), ReadOptions(weight_column="quantity")
    old, new = (
        with_kinds(raw_log(open_log(x, options, events)), events) for x in (frame[:5], frame[3:])
    )
    found = appended(old.settled(), new).settled()
    assert sorted(found.times // 10**6) == [1, 2, 5, 6]


def test_a_day_that_is_sent_again_is_refused_and_a_window_is_taken_as_it_is(timed_run, caplog):
    with pytest.raises(bdecf.InputError, match="Give --from all rows, or only the new ones"):
        prepared(visits(108, since=105), timed_run)
    assert len(prepared(visits(since=65), timed_run).train) == len(visits(since=65))
    assert "will read no others" in caplog.text


def test_a_run_to_monday_and_a_refresh_agree_with_a_run_to_tuesday(refreshed):
    """The margins: 7 of 10 listed items, and a tenth of the hits and of the promise."""
    whole, coming = train_briefly(NEW), visits(since=114)
    lists = [model.recommend(OLD["user"].unique()) for model in (whole, refreshed.model)]
    assert len(lists[0].merge(lists[1], on=["user", "item"])) > 0.7 * len(lists[0])
    assert recall(refreshed.model, coming) == pytest.approx(recall(whole, coming), rel=0.1)
    assert lists[1]["probability"].sum() == pytest.approx(lists[0]["probability"].sum(), rel=0.1)


def test_a_refresh_adds_its_periods_to_the_stored_records(refreshed, timed_run):
    old, new = (stored(run, "records.*")[0] for run in (timed_run, refreshed.folder))
    count = len(old["later.users"])
    for name in ("users", "features", "traits", "periods"):
        np.testing.assert_equal(new[f"later.{name}"][:count], old[f"later.{name}"])
    assert new["later.periods"][count:].min() == old["later.periods"].max() + 1
    assert set(new["later.traits"][:, 0]) == {2}
    cut = pd.Timestamp(refreshed.model.metrics["later"]["cut"]).timestamp()
    assert cut == OLD["timestamp"].max()


ALS = {"members": {"als": {"kind": "als", "factors": 4, "epochs": 1}}, "stack.timed": 0}


def test_a_refresh_without_items_keeps_the_titles(tmp_path):
    items = OLD[["item"]].drop_duplicates().assign(title=lambda rows: "On " + rows["item"])
    train_briefly(OLD, tmp_path / "old", ALS, items=items)
    refresh(NEW, tmp_path / "old", tmp_path / "new")
    lists = bdecf.load(tmp_path / "new").recommend("u0", k=1000)
    old = lists["item"].isin(items["item"])
    assert 0 < old.mean() < 1
    assert lists["title"].tolist() == ("On " + lists["item"]).where(old, "").tolist()


def test_a_run_that_learned_logarithms_refuses_negative_ratings(tmp_path):
    train_briefly(OLD, tmp_path, ALS | {"objective": "rating", "log_ratings": True})
    with pytest.raises(bdecf.InputError, match="ratings below 0"):
        refresh(NEW.assign(rating=NEW["rating"] - 4), tmp_path)


def records_of(run):
    model = load_model(run)
    return read_records(run, model.ensemble, model.users)


def test_where_most_records_must_go_the_stack_keeps_what_it_knew(timed_run, tmp_path):
    refresh(visits(before=109, since=50), timed_run, tmp_path)
    before, after = (load_model(run).ensemble.arrays for run in (timed_run, tmp_path))
    for name in ("later.base", "later.share"):
        np.testing.assert_equal(before[name], after[name])
    assert after["visits.dispersion"] == pytest.approx(before["visits.dispersion"], rel=0.2)


def test_the_newest_records_count_most_after_rows_are_erased(timed_run, tmp_path):
    refresh(NEW[~NEW["user"].str.endswith(("1", "2", "3"))], timed_run, tmp_path)
    later = records_of(tmp_path)["later"]
    assert later.periods[later.recency.argmax()] > records_of(timed_run)["later"].periods.max()


def test_a_row_that_was_dated_ahead_hides_no_later_period(timed_run, tmp_path):
    ahead = OLD.tail(1).assign(user="ahead", timestamp=FIRST_DAY + 125 * DAY)
    refresh(pd.concat([OLD, ahead]), timed_run, tmp_path)
    later = refresh(pd.concat([NEW, ahead]), tmp_path).metrics["later"]
    assert pd.Timestamp(later["cut"]).timestamp() == OLD["timestamp"].max()
    assert later["segments"]["returning"]["users"] > 50
