"""Rows in partitions follow the same rules as rows in memory. Ray's part is in tests/cluster."""

import shutil

import numpy as np
import pandas as pd
import pytest
from safetensors.numpy import load_file

import bdecf
from bdecf.data.interactions import Interactions
from bdecf.data.partitions import Partition
from bdecf.data.synthetic import synthetic_shop
from bdecf.errors import InputError
from bdecf.io.reading import ReadOptions
from bdecf.members.protocol import WorkerGroup
from bdecf.model.storage import load_model
from bdecf.trainers.learner.streaming import Rounds
from bdecf.training.read import Sources, prepare
from bdecf.training.read_log import read_log
from bdecf.training.streams import partition
from tests.support import LAST_ITEM, ratings, tiny_config, train_briefly, visits

SIZE = 1000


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
def test_the_fingerprint_the_messages_and_the_rows_are_a_small_files(frame, options, tmp_path):
    data, options = as_files(frame(), tmp_path / "data"), ReadOptions(**options)
    config = tiny_config({"partition_rows": SIZE})
    whole = read_log(data, options, config, None)
    log, (sample, partitions, _, summary) = partition(
        data, options, config, None, tmp_path / "rows", map
    )
    expected, sample = whole.rows.settled(), sample.settled()
    assert (summary, log.settings, log.options) == (expected.summary(), *whole[1:])
    rows = Interactions.from_dataset(sample, 0)
    found = by_id(sample.users, rows)
    assert len(partitions.parts) > 2 and len(sample) < 2 * SIZE
    for part in partitions.parts:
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


@pytest.mark.parametrize("test_after", [None, "2024-03-01"])
def test_the_split_is_a_small_files(test_after, tmp_path):
    sources = Sources(as_files(ratings(), tmp_path / "data"), test_after=test_after)
    expected = prepare(sources, tiny_config(LAST_ITEM))
    config = tiny_config(LAST_ITEM | {"partition_rows": SIZE})
    inputs = prepare(sources, config, (tmp_path / "rows", map))
    found = by_id(inputs.users, inputs.train)
    for number, part in enumerate(inputs.rest.rows.partitions.parts):
        found |= by_id(part.read(inputs.train).users, inputs.stream.load(number))
    assert found == by_id(expected.users, expected.train)
    assert inputs.fingerprint == expected.fingerprint
    counts = inputs.train.item_counts + inputs.stream.item_counts
    assert counts.tolist() == expected.train.item_counts.tolist()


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


def test_a_users_row_is_fetched_when_it_is_asked_for(run, whole, monkeypatch):
    model, asked, read = bdecf.load(run), [], Partition.read
    monkeypatch.setattr(Partition, "read", lambda *given: asked.append(given[2]) or read(*given))
    user = load_model(run).partitions.parts[1].first_user
    pd.testing.assert_frame_equal(model.recommend([user]), whole.recommend([user]))
    assert asked == [[user]]
    pairs = visits().sample(40, random_state=0)[["user", "item"]]
    pairs.iloc[0, 0] = "stranger"
    pd.testing.assert_frame_equal(model.predict(pairs), whole.predict(pairs))
    with pytest.raises(InputError, match="knows no user 'stranger'"):
        model.recommend([user, "stranger"], unknown="error")


def test_everyone_gets_a_list_and_an_update_travels_with_the_partitions(run, whole, tmp_path):
    user = load_model(run).partitions.parts[0].first_user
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
    assert len(fit["curve"]) > 6 and fit["curve"][-1]["loss"] < fit["curve"][0]["loss"]
