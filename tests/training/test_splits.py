import numpy as np
import pandas as pd
import pytest

from bdecf import InputError, ReadOptions
from bdecf.training.read import prepare
from bdecf.training.sources import Sources
from tests.support import LAST_ITEM, items_with_text, ratings, rows_of, tiny_config, train


def pairs(inputs, rows, user_nums=None):
    users, places = rows.entries()
    users = users if user_nums is None else user_nums[users]
    ids = inputs.users.take(users).to_pylist(), inputs.items.take(rows.items[places]).to_pylist()
    return set(zip(*ids, strict=True))


def split(frame, settings=None, **sources):
    inputs = prepare(Sources(frame, **sources), tiny_config(settings))
    tested = pairs(inputs, inputs.test.holdout.hidden, inputs.test.user_nums)
    return pairs(inputs, inputs.train), tested


def as_pairs(frame):
    return set(zip(frame["user"], frame["item"], strict=True))


def test_each_users_latest_row_is_the_test():
    latest = ratings().sort_values("timestamp").groupby("user").tail(1)
    trained, tested = split(ratings(), {"split": "last-item"})
    assert trained == as_pairs(ratings()) - as_pairs(latest)
    assert tested == {pair for pair in as_pairs(latest) if pair[1] in {i for _, i in trained}}


def test_without_times_the_test_row_follows_neither_file_order_nor_id():
    frame = pd.DataFrame({"user": np.arange(400).repeat(4), "item": list("abcd") * 400})
    counts = pd.Series([item for _, item in split(frame)[1]]).value_counts()
    assert counts.between(70, 130).sum() == 4


def test_a_cut_off_date_tests_on_all_that_follows():
    later = ratings()["timestamp"] >= pd.Timestamp("2024-02-01", tz="UTC").timestamp()
    trained, tested = split(ratings(), test_after="2024-02-01")
    assert trained == as_pairs(ratings()[~later])
    assert set() < tested <= as_pairs(ratings()[later])


def test_a_test_files_pairs_are_kept_out_of_training():
    own = ratings().sample(300, random_state=0)
    trained, tested = split(ratings(), test_file=own)
    assert trained == as_pairs(ratings()) - as_pairs(own)
    assert len(tested) > 280
    assert tested <= as_pairs(own)
    assert train(test_file=own).metrics["test"]["cases"] == len(tested)


def test_two_kinds_of_test_are_refused():
    with pytest.raises(InputError, match="Choose one of"):
        split(ratings(), test_file=ratings(), test_after="2024-02-01")


def test_a_low_rating_is_never_a_target_and_stays_seen():
    low = as_pairs(ratings().query("rating < 4"))
    trained, tested = split(ratings(), LAST_ITEM | {"min_rating": 4})
    assert tested
    assert not tested & low
    assert trained & low
    assert not as_pairs(train(settings={"min_rating": 4}).recommend(k=50)) & low


def test_a_matrix_of_more_than_two_to_the_31_cells_overflows_nothing():
    ids = np.arange(60_000)
    frame = pd.DataFrame({"user": ids.repeat(3), "item": (ids[:, None] + [0, 1, 2]).ravel()})
    assert rows_of(frame).to_csr().shape == (60_000, 60_002)
    trained, tested = split(frame, test_file=frame.tail(3).head(1))
    assert tested == {("59999", "59999")}
    assert len(trained) == len(frame) - 1


def test_a_saved_model_has_not_read_the_test_file():
    own = ratings().groupby("user").head(1)
    assert as_pairs(train(test_file=own).recommend(k=1000)) >= as_pairs(own)


def test_a_cut_off_may_be_spelled_as_the_file_is_and_must_lie_within_it():
    days = pd.to_datetime(ratings()["timestamp"], unit="s").dt.strftime("%d/%m/%Y")
    frame, options = ratings().assign(timestamp=days), ReadOptions(date_format="%d/%m/%Y")
    spelled, iso = (
        split(frame, test_after=x, options=options) for x in ("01/02/2024", "2024-02-01")
    )
    assert spelled == iso
    with pytest.raises(InputError, match="not within the ratings' times, 2023-11"):
        split(ratings(), test_after="2024")


def test_rows_that_cannot_be_judged_are_counted():
    own = pd.concat([ratings().head(3), ratings().head(2).assign(user="stranger")])
    notes = prepare(Sources(ratings(), test_file=own), tiny_config()).summary["notes"]
    assert "Left 2 of 5 test rows unjudged" in " ".join(notes)


def test_the_item_columns_name_holds_for_the_items_file_too():
    frame, items = (x.rename(columns={"item": "ref"}) for x in (ratings(), items_with_text()))
    inputs = prepare(Sources(frame, items, options=ReadOptions(item_column="ref")), tiny_config())
    assert inputs.titles[int(inputs.items.nums(["i0"])[0])].as_py() == "Action 1"


def test_items_with_titles_alone_bring_no_content_member_and_say_so():
    inputs = prepare(Sources(ratings(), items_with_text().drop(columns="text")), tiny_config())
    assert "tfidf" not in inputs.config.members
    assert "content members are left out" in " ".join(inputs.summary["notes"])
