"""Rows in partitions follow the same rules as rows in memory. Ray's part is in tests/cluster."""

import shutil
from dataclasses import replace
from unittest.mock import Mock, patch

import numpy as np
import pandas as pd
import pytest
from safetensors.numpy import load_file

import bdecf
from bdecf.data.interactions import Interactions
from bdecf.data.partitions import Partition
from bdecf.data.population import Population
from bdecf.data.synthetic import synthetic_shop
from bdecf.data.vocabulary import Vocabulary
from bdecf.distributed.shared_storage import not_shared
from bdecf.errors import InputError
from bdecf.io.reading import ReadOptions
from bdecf.members.protocol import WorkerGroup
from bdecf.model.run_files import IDENTITY
from bdecf.model.storage import load_model
from bdecf.trainers.learner.streaming import Rounds
from bdecf.training import partitioning
from bdecf.training.partitioning import Shared, read_partitions, room_for_partitions
from bdecf.training.read import prepare
from bdecf.training.read_log import read_log
from bdecf.training.refresh import refresh_config
from bdecf.training.sources import Sources
from tests.support import DAY, LAST_ITEM, ratings, tiny_config, train_briefly, visits

SIZE = 1000
pytestmark = pytest.mark.usefixtures("small_sample")


def as_files(frame, folder):
    folder.mkdir()
    shuffled = frame.sample(frac=1, random_state=0)
    for number, rows in enumerate(np.array_split(np.arange(len(frame)), 3)):
        shuffled.iloc[rows].to_parquet(
            folder / f"{number}.parquet", index=False, row_group_size=500
        )
    return folder


def by_id(users, rows):
    columns = [x for name, x in rows.to_arrays().items() if name not in ("starts", "stops")]
    spans = zip(users.ids.to_pylist(), rows.starts, rows.stops, strict=True)
    return {user: [x[start:stop].tobytes() for x in columns] for user, start, stop in spans}


def untidy():
    frame = ratings()
    frame = pd.concat([frame, frame.head(150).assign(timestamp=lambda x: x["timestamp"] + 1)])
    frame = frame.reset_index(drop=True).assign(
        colour="red", timestamp=lambda x: x["timestamp"] * 1000
    )
    frame.loc[5:40:7, "rating"], frame.loc[100:2000:90, "user"] = (-1, 0, 0, 0, -2, 0), None
    return frame


def with_returns():
    frame = synthetic_shop(100).assign(quantity=2)
    back = frame[frame["event"] == "purchase"].sample(60, random_state=0)
    return pd.concat([frame, back.assign(quantity=-np.arange(60) % 2 - 2)])


@pytest.mark.parametrize(
    ("frame", "options"),
    [
        (untidy, {"skip_missing_ids": True, "unrated": 0}),
        (lambda: ratings()[["user", "item"]], {}),
        (with_returns, {}),
    ],
    ids=["untidy", "pairs", "events"],
)
def test_the_messages_and_the_rows_are_a_small_files(frame, options, tmp_path):
    data, options = as_files(frame(), tmp_path / "data"), ReadOptions(**options)
    config = tiny_config({"partition_rows": SIZE})
    whole = read_log(data, options, config, None)
    sources = Sources(data, options=options)
    read = read_partitions(sources, options, config, None, None, Shared(tmp_path, map))
    expected, sample = whole.rows.settled(), read.log.rows.settled()
    summary = read.summary | {"fingerprint": expected.fingerprint}
    assert (summary, *read.log[1:]) == (expected.summary(), *whole[1:])
    rows = Interactions.from_dataset(sample, 0)
    found = by_id(sample.users, rows)
    assert len(read.others.rows) > 2 and len(sample) < 2 * SIZE
    for part in read.others.rows:
        found |= by_id(*part.read(rows))
    assert found == by_id(expected.users, Interactions.from_dataset(expected, 0))


def test_a_mistake_is_told_in_the_same_words(tmp_path):
    frame = ratings().astype({"rating": str})
    frame.loc[2500, "rating"] = "good"
    data, told = as_files(frame, tmp_path / "data"), []
    for settings in ({}, {"partition_rows": SIZE}):
        with pytest.raises(InputError, match="'good' is not a number") as error:
            train_briefly(data, tmp_path / "run", settings)
        told.append(str(error.value))
    assert told[0] == told[1]


def test_times_of_two_units_are_refused_even_if_no_piece_mixes_them(tmp_path):
    ratings().to_parquet(tmp_path / "a.parquet")
    ratings().assign(timestamp=lambda x: x["timestamp"] * 1000).to_parquet(tmp_path / "b.parquet")
    with pytest.raises(InputError, match=r"two forms.*--date-format"):
        train_briefly(tmp_path, settings={"partition_rows": SIZE})


def in_partitions(sources, folder, settings=None):
    config = tiny_config({"partition_rows": SIZE} | (settings or {}))
    return prepare(sources, config, Shared(folder, map))


def everyones(population):
    """Each user's rows, whoever the user is."""
    parts = population.partitions.map(lambda x: by_id(Vocabulary(np.arange(x.n_users)), x))
    return sorted(row for part in parts for row in part.values() if row[0])


@pytest.mark.parametrize("split", ["last", "date", "file"])
def test_the_split_is_a_small_files(split, tmp_path):
    frame, settings = (
        ratings(),
        LAST_ITEM | {"evaluation.max_rows": 40, "evaluation.catalogue_rows": 40},
    )
    sources = Sources(as_files(frame, tmp_path / "data"))
    if split == "date":
        sources = replace(sources, test_after="2024-03-01")
    elif split == "file":
        sources = replace(sources, test_file=as_files(frame[::9], tmp_path / "test"))
    expected, inputs = (
        prepare(sources, tiny_config(settings)),
        in_partitions(sources, tmp_path, settings),
    )
    assert everyones(inputs.population) == everyones(expected.population)
    assert inputs.population.item_counts.tolist() == expected.population.item_counts.tolist()
    assert [x for x in inputs.summary["notes"] if "Kept" in x] == [
        x for x in expected.summary["notes"] if "Kept" in x
    ]
    assert len(inputs.users) < 120


def test_a_test_file_of_a_few_users_is_judged_whole_wherever_they_lie(tmp_path):
    last = ratings().groupby("user").tail(1)[:12].drop(columns="timestamp")
    strangers = last.assign(user=[f"new{n}" for n in range(12)])
    settings = LAST_ITEM | {"partition_rows": SIZE, "min_rating": 1}
    model = train_briefly(
        ratings(), tmp_path, settings, test=True, test_file=pd.concat([last, strangers])
    )
    assert set(pd.read_parquet(tmp_path / "outcomes.parquet")["user"]) == set(last["user"])
    assert load_model(tmp_path).ensemble.members.item_counts.sum() == len(ratings()) - 12
    assert bdecf.evaluate(tmp_path, workers=0)["sampled"] == model.metrics["test"]["sampled"]
    assert model.recommend(k=1)["user"].is_unique and "212 users" in repr(model)


@pytest.mark.parametrize(
    "frame", [lambda: pd.concat([visits(), later(visits()[::7])]), with_returns]
)
def test_at_each_cut_the_rows_are_as_they_stood_then(frame, tmp_path):
    frame, settings = frame(), {"repeats": frame is with_returns, "partition_rows": 2500}
    inputs = in_partitions(Sources(frame), tmp_path, settings)
    assert inputs.replayed and inputs.rest.loaders
    for cut in frame["timestamp"].quantile([0.5, 0.9]).astype(int):
        log = read_log(frame, ReadOptions(), tiny_config(settings), None).rows
        then = Interactions.from_dataset(log.before(cut * 10**6 + 1).settled(), 0)
        assert everyones(inputs.up_to(cut * 10**6)) == everyones(Population(then))


def later(frame):
    return frame.assign(timestamp=frame["timestamp"] + 20 * DAY)


def test_the_fingerprint_follows_the_rows_and_not_their_files(tmp_path):
    def fingerprint(data, size=SIZE):
        config = tiny_config({"partition_rows": size})
        return prepare(Sources(data), config, Shared(tmp_path / "rows", map)).fingerprint

    changed = ratings()
    changed.loc[3000, "timestamp"] += 1
    same = fingerprint(as_files(ratings(), tmp_path / "data"), 700)
    assert fingerprint(ratings()) == same != fingerprint(changed)


def test_a_finished_run_of_format_2_is_known_by_its_sizes(tmp_path):
    settings = LAST_ITEM | {"partition_rows": SIZE}
    first = train_briefly(ratings(), tmp_path, settings)
    (tmp_path / IDENTITY).write_text('{"kind": "run", "fingerprint": "0", "format": 2}')
    assert train_briefly(ratings(), tmp_path, settings).metrics == first.metrics
    with pytest.raises(InputError, match="on other data"):
        train_briefly(ratings()[1:], tmp_path, settings)


@pytest.mark.parametrize("frame", [visits, with_returns])
def test_a_refresh_takes_all_rows_or_only_the_new_ones(frame, tmp_path):
    frame = frame()
    is_new = frame["timestamp"] > frame["timestamp"].quantile(0.93)
    train_briefly(frame[~is_new], tmp_path / "old", {"partition_rows": 2 * SIZE})

    def refreshed(data, name):
        with patch("bdecf.report.write_report"):
            bdecf.train(data, tmp_path / name, from_=tmp_path / "old", workers=0, verbose=False)
        return load_model(tmp_path / name)

    models = refreshed(frame, "all"), refreshed(as_files(frame[is_new], tmp_path / "day"), "new")
    assert all(model.partitions.n_users > len(frame["user"].unique()) / 3 for model in models)
    assert everyones(models[0].population) == everyones(models[1].population)
    counts = [model.ensemble.members.item_counts for model in models]
    assert counts[0].tolist() == counts[1].tolist() == models[0].population.item_counts.tolist()
    assert models[1].ensemble.members.timeline.end == frame["timestamp"].max() * 10**6
    with pytest.raises(InputError, match="no change"):
        refreshed(frame[~is_new], "same")


def test_a_refresh_by_folds_learns_every_new_row_outside_the_sample(tmp_path):
    new = ratings().groupby("user").tail(1)
    train_briefly(
        ratings().drop(new.index), tmp_path, LAST_ITEM | {"partition_rows": SIZE}, test=True
    )
    config = refresh_config(tmp_path, None, None, {})
    inputs = prepare(Sources(new, earlier=tmp_path), config, Shared(tmp_path / "rows", map))
    assert len(inputs.population) - len(inputs.train) == len(ratings()) - len(inputs.rows)


def test_a_model_that_has_grown_large_is_refreshed_in_partitions(timed_run, tmp_path, monkeypatch):
    monkeypatch.setattr(partitioning, "MOST_IN_ONE", SIZE)
    sources = Sources(visits(since=118), earlier=timed_run)
    with room_for_partitions(sources, tiny_config(), tmp_path, None, 0) as shared:
        assert shared is not None


def test_guests_with_long_rows_do_not_bring_all_rows_to_the_driver(tmp_path, monkeypatch):
    monkeypatch.setattr("bdecf.training.sorting.GUEST_ROWS", SIZE)
    sources = Sources(ratings(), test_file=ratings().groupby("user").tail(1))
    assert len(in_partitions(sources, tmp_path, LAST_ITEM).rows) < 2.2 * SIZE


def test_a_refresh_forgets_a_user_outside_the_sample(tmp_path):
    train_briefly(visits(), tmp_path / "old", {"partition_rows": 2 * SIZE})
    user = stored_user(tmp_path / "old", 0)
    rest = visits().query("user != @user")
    model = bdecf.train(rest, from_=tmp_path / "old", workers=0, verbose=False)
    with pytest.raises(InputError, match="knows no user"):
        model.recommend([user], unknown="error")


def stored_user(run, number):
    model = load_model(run)
    return model.partitions.parts[number].read(model.rows).users.ids[0].as_py()


def test_each_worker_meets_its_own_partitions_and_all_are_met_in_each_pass():
    def rounds(rank):
        return Rounds([5, 6, 0, 5, 7], 23, 0, WorkerGroup(rank, 2), load=lambda number: number)

    first, second = rounds(0), rounds(1)
    assert first.steps == second.steps and sum(first.steps) == 23
    passes = [first.partitions[at : at + 2] + second.partitions[at : at + 2] for at in (0, 2)]
    assert [sorted(own) for own in passes] == [[0, 1, 3, 4]] * 2 and passes[0] != passes[1]
    assert [first.rows(epoch) for epoch in range(len(first.steps))] == first.partitions


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("partitioned")
    data = as_files(visits(), folder / "data")
    with patch("bdecf.training.partitioning.SAMPLE_ROWS", 0):
        train_briefly(data, folder / "run", LAST_ITEM | {"partition_rows": 1500}, test=True)
    return folder / "run"


@pytest.fixture(scope="module")
def whole(run):
    return bdecf.Recommender(load_model(run).whole())


def test_in_a_replay_the_learner_reads_every_users_rows_up_to_the_cut(tmp_path):
    frame, run = visits(), tmp_path / "run"
    model = train_briefly(as_files(frame, tmp_path / "data"), run, {"partition_rows": 1500})
    periods = model.metrics["later"]["segments"]["returning"]["by_period"]
    cuts = [pd.Timestamp(cut).timestamp() for cut in periods]
    read = sorted(load_file(file)["counts"].sum() for file in run.glob("fits/gaussian-*"))
    assert read[-1 - len(cuts) :] == [(frame["timestamp"] <= x).sum() for x in (*cuts, np.inf)]


def test_the_learner_learns_from_every_user_and_the_model_holds_few(run):
    model, frame = load_model(run), visits()
    assert len(model.users) < frame["user"].nunique() / 2
    assert "300 users" in repr(bdecf.load(run)) and not (run / ".rows").exists()
    (fit,) = run.glob("fits/gaussian-fold0-*")
    assert 0.85 * len(frame) < load_file(fit)["counts"].sum() <= len(frame) - 300
    lists = bdecf.evaluate(run, workers=0)["sampled"]
    assert lists["gaussian"]["NDCG@10"] > lists["popularity"]["NDCG@10"] + 0.03


def test_fresh_rows_are_judged_against_everyones_counts(run, whole, tmp_path):
    fresh = later(visits()[::20]).assign(item=lambda x: x["item"].to_numpy()[::-1])
    whole.save(tmp_path / "whole")
    found, expected = (
        bdecf.evaluate(x, on=fresh, workers=0)["lists"]["segments"]["returning"]["intervals"]
        for x in (run, tmp_path / "whole")
    )
    for name in ("ensemble", "popularity"):
        assert found[name]["value"] == pytest.approx(expected[name]["value"])


def test_a_users_row_is_fetched_when_it_is_asked_for(run, whole, monkeypatch):
    model, asked, read = bdecf.load(run), [], Partition.read
    user = stored_user(run, 1)
    monkeypatch.setattr(Partition, "read", lambda *given: asked.append(given[2]) or read(*given))
    pd.testing.assert_frame_equal(model.recommend([user]), whole.recommend([user]))
    assert asked == [[user]]
    pairs = visits().sample(40, random_state=0)[["user", "item"]]
    pairs.iloc[0, 0] = "stranger"
    pd.testing.assert_frame_equal(model.predict(pairs), whole.predict(pairs))
    with pytest.raises(InputError, match="knows no user 'stranger'"):
        model.recommend([user, "stranger"], unknown="error")


def test_everyone_gets_a_list_and_an_update_travels_with_the_partitions(run, whole, tmp_path):
    user = stored_user(run, 0)
    fresh = pd.DataFrame({"user": [user, "newcomer"], "item": whole.recommend([user], 2)["item"]})
    fresh["timestamp"] = visits()["timestamp"].max() + 1
    shutil.copytree(run, tmp_path / "copy")
    bdecf.load(tmp_path / "copy").with_ratings(fresh).save(tmp_path / "updated")
    shutil.rmtree(tmp_path / "copy")
    found, expected = (
        model.recommend(k=2).sort_values(["user", "rank"], ignore_index=True)
        for model in (bdecf.load(tmp_path / "updated"), whole.with_ratings(fresh))
    )
    assert "301 users" in repr(bdecf.load(tmp_path / "updated"))
    pd.testing.assert_frame_equal(found, expected, atol=1e-4)


@pytest.mark.parametrize(
    "settings",
    [{"objective": "rating"}, {"learner.resample": "bootstrap", "learner.step": "captured"}],
    ids=["rating", "bootstrap"],
)
def test_other_runs_stream_too(settings):
    frame = ratings().drop(columns="timestamp")
    model = train_briefly(frame, settings=settings | {"partition_rows": SIZE})
    assert model.recommend(k=1)["user"].nunique() == 200
    (fit,) = (fit for fit in model.metrics["fits"] if fit["member"] == "gaussian")
    losses = np.array([epoch["loss"] for epoch in fit["curve"]])  # each of another partition
    assert (
        len(losses) > 6 and losses[-len(losses) // 3 :].mean() < losses[: len(losses) // 3].mean()
    )


def test_a_run_says_how_many_users_a_capped_learner_met(caplog):
    with caplog.at_level("INFO", "bdecf"):
        train_briefly(
            ratings(), settings=LAST_ITEM | {"learner.max_steps": 5, "learner.batch_users": 10}
        )
    assert "Each learner met about 25% of the users" in caplog.text


def test_large_parquet_is_partitioned_unasked_unless_the_nodes_share_no_folder(
    tmp_path, monkeypatch, caplog
):
    monkeypatch.setattr(partitioning, "MOST_IN_ONE", SIZE)
    sources = Sources(as_files(ratings(), tmp_path / "data"))

    def is_partitioned(data=sources, **settings):
        with room_for_partitions(data, tiny_config(settings), tmp_path / "run", None, 0) as shared:
            return shared is not None

    assert is_partitioned() and not is_partitioned(Sources(ratings()))
    monkeypatch.setattr(partitioning, "on_shared_storage", Mock(side_effect=not_shared(tmp_path)))
    assert not is_partitioned() and "The driver will hold all rows" in caplog.text
    with pytest.raises(InputError, match="does not share"):
        is_partitioned(partition_rows=SIZE)
