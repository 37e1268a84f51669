"""A refresh runs on whatever a night brings: deletions, corrections, or one more day."""

from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest

import bdecf
from bdecf.data.seeds import hash_ids
from bdecf.data.synthetic import FIRST_DAY
from bdecf.data.vocabulary import Vocabulary
from bdecf.model.storage import load_model
from tests.support import DAY, stored, train_briefly, visits

NAME = "somebody-who-left"
OLD = visits(before=60).replace({"user": {"u3": NAME}})


def refresh(data, earlier, out=None, **arguments):
    return bdecf.train(data, out, from_=earlier, workers=0, verbose=False, **arguments)


@pytest.fixture(scope="module")
def earlier(tmp_path_factory):
    train_briefly(OLD, run := tmp_path_factory.mktemp("earlier"), test=True)
    return run


def holds(folder, text):
    def content(file):
        return (
            pd.read_parquet(file).to_csv().encode()
            if file.suffix == ".parquet"
            else file.read_bytes()
        )

    return [x.name for x in folder.rglob("*") if x.is_file() and text.encode() in content(x)]


def test_deleted_users_and_items_are_gone(earlier, tmp_path):
    item = OLD["item"].mode()[0]
    left = OLD[(OLD["user"] != NAME) & (OLD["item"] != item)]
    model = refresh(left, earlier, tmp_path)
    assert holds(earlier, NAME)
    assert (holds(tmp_path, NAME), len(load_model(tmp_path).rows)) == ([], len(left))
    erased = hash_ids(Vocabulary(sorted({NAME, *OLD["user"][OLD["item"] == item]})), 0)
    had, has = (stored(run, "records.*")[0]["later.users"] for run in (earlier, tmp_path))
    assert np.isin(had, erased).any()
    np.testing.assert_equal(has, had[~np.isin(had, erased)])
    pairs = pd.DataFrame(
        {"user": [NAME, "u1", "u1"], "item": [left["item"].iloc[0], item, left["item"].iloc[0]]}
    )
    assert model.predict(pairs)["known"].tolist() == [False, False, True]
    assert item not in set(
        model.similar_items(left["item"].value_counts().index[:20], 500)["similar"]
    )
    assert item not in set(model.recommend(k=500)["item"])
    assert "earlier run" in (tmp_path / "report.html").read_text()


@patch("bdecf.report.write_report")
def test_a_corrected_rating_is_read(_, earlier, tmp_path):
    refresh(OLD.assign(rating=np.where(OLD["user"] == NAME, 1, OLD["rating"])), earlier, tmp_path)
    model = load_model(tmp_path)
    assert set(model.rows.select(model.users.nums([NAME])).compact().ratings) == {1}


@patch("bdecf.report.write_report")
def test_a_refresh_on_clean_data_forgets_a_bad_end(_, tmp_path):
    stray = OLD.head(1).assign(user="u1", item="dead", timestamp=2_122_867_355)
    keep = bdecf.ReadOptions(bad_times="keep")
    train_briefly(pd.concat([OLD, stray]), tmp_path / "old", options=keep)
    assert load_model(tmp_path / "old").ensemble.members.timeline.end == 2_122_867_355 * 10**6
    refresh(visits(before=66), tmp_path / "old", tmp_path / "new")
    end = load_model(tmp_path / "new").ensemble.members.timeline.end
    assert FIRST_DAY + 65 * DAY < end / 10**6 <= FIRST_DAY + 66 * DAY


def test_one_new_day_of_baskets_without_a_clock_is_learned_from_and_tested(tmp_path):
    rng = np.random.default_rng(0)
    rows = [
        (user, user % 30 + item, f"2024-05-{day:02}")
        for user in range(80)
        for day in (*rng.choice(19, 4, replace=False) + 1, 20)
        for item in rng.choice(6, 3, replace=False)
    ]
    every = pd.DataFrame(rows, columns=["user", "item", "date"])
    train_briefly(every[every["date"] < "2024-05-20"], tmp_path, test=True)
    metrics = refresh(every, tmp_path).metrics
    assert metrics["test"]["cases"] == 80 * 3
    assert metrics["validation"]["ensemble"]["HR@10"] > 0.5
