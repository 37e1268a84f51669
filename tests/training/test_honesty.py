"""Hidden rows reach nothing that is fitted, and nothing but the seed decides a score."""

import numpy as np
import pandas as pd
import pytest

from bdecf.data.synthetic import synthetic_ratings
from bdecf.training.folds import make_plan
from bdecf.training.read import prepare
from bdecf.training.run_folder import RunFolder
from bdecf.training.sources import Sources
from tests.support import (
    ITEMS,
    LAST_ITEM,
    items_with_text,
    pairs_of,
    ratings,
    some_pairs,
    stored,
    tiny_config,
    train,
)


def with_other_item(frame, from_end):
    """One user's n-th latest like gets another item and rating."""
    own = frame[frame["user"] == "u0"].sort_values("timestamp")
    other = next(
        item for item in frame["item"].value_counts().index if item not in set(own["item"])
    )
    changed = frame.copy()
    changed.loc[own.index[own["rating"] > 1][-from_end], ["item", "rating"]] = [other, 2.0]
    return changed


@pytest.fixture(scope="module")
def by_folds(tmp_path_factory):
    train(None, folder := tmp_path_factory.mktemp("folds"), LAST_ITEM, items=items_with_text())
    return folder


def test_a_test_row_changes_no_fit_and_no_stack(by_folds, tmp_path):
    train(with_other_item(ratings(), 1), tmp_path, LAST_ITEM, items=items_with_text())
    assert [len(stored(by_folds, f"fits/*-{x}-*")) for x in ("fold0", "cold")] == [6, 1]
    for pattern in ("fits/*", "model/stack.*"):
        np.testing.assert_equal(stored(tmp_path, pattern), stored(by_folds, pattern))


def test_a_folds_hidden_row_changes_the_stack_and_no_fit(by_folds, tmp_path):
    train(with_other_item(ratings(), 2), tmp_path, LAST_ITEM, items=items_with_text())
    np.testing.assert_equal(stored(tmp_path, "fits/*"), stored(by_folds, "fits/*"))
    with pytest.raises(AssertionError):
        np.testing.assert_equal(*(stored(x, "model/stack.*") for x in (tmp_path, by_folds)))


def test_folds_partition_the_users_and_one_more_part_is_hidden_from_all():
    inputs = prepare(
        Sources(ratings()), tiny_config({"folds": 3, "stack.newcomers": 0, "split": "last-item"})
    )
    plan = make_plan(inputs)
    hidden = np.stack([inputs.train.lengths - fold.rows.lengths for fold in plan.folds])
    parts = [validation for validation in plan.validations if validation.reported]
    assert [part.folds for part in parts] == [*([fold] for fold in plan.folds), plan.folds]
    assert (hidden.max(0) == 1).all()
    assert np.bincount(hidden.sum(0)).tolist() == [0, 150, 0, 50]
    for part in parts:
        by_fold = [fold in part.folds for fold in plan.folds]
        assert (by_fold == hidden[:, part.cases.user_nums].T).all()


@pytest.mark.parametrize("folds", [1, 3])
def test_no_fit_holds_a_row_that_it_is_asked_about(folds):
    config = tiny_config(LAST_ITEM | {"folds": folds})
    plan = make_plan(prepare(Sources(ratings(), items_with_text()), config))
    sorts = {(v.calibrates, v.cases.context.newcomers) for v in plan.validations}
    assert sorts == {(True, False), (True, True), (False, False)}
    for validation in plan.validations:
        cases = validation.cases
        asked = pairs_of(cases.holdout.hidden, cases.user_nums)
        assert not asked & pairs_of(cases.holdout.visible, cases.user_nums)
        for fold in validation.folds:
            assert not asked & pairs_of(fold.rows)
            assert len(fold.rows.items) == len(fold.rows)  # not even out of sight in its arrays


def test_newcomers_are_asked_for_the_row_after_their_first_few():
    inputs = prepare(Sources(ratings()), tiny_config(LAST_ITEM))
    (cases,) = (v.cases for v in make_plan(inputs).validations if v.cases.context.newcomers)
    rows, (visible, hidden) = inputs.train, (cases.holdout.visible, cases.holdout.hidden)
    assert {0, 1, 3} < set(visible.lengths)
    for n, user in enumerate(cases.user_nums):
        found = [x.items[x.starts[n] : x.stops[n]].tolist() for x in (visible, hidden)]
        whole = rows.items[rows.starts[user] : rows.stops[user]].tolist()
        assert found == [whole[: len(found[0])], [whole[len(found[0])]]]


@pytest.mark.parametrize("timed", [True, False])
def test_on_random_ratings_every_model_scores_at_chance(timed):
    rng, users = np.random.default_rng(0), 600
    items = rng.random((users, 150)).argsort(1)[:, :12]
    frame = pd.DataFrame({"user": np.arange(users).repeat(12), "item": items.ravel()})
    frame["rating"] = rng.integers(1, 6, len(frame))
    if timed:
        frame["timestamp"] = rng.integers(10**9, 2 * 10**9, len(frame))
    for name, metrics in train(frame).metrics["test"]["sampled"].items():
        assert metrics["HR@10"] == pytest.approx(10 / 101, abs=0.045), name


def test_row_order_changes_nothing_even_with_equal_times():
    frame = ratings().assign(timestamp=lambda rows: rows["timestamp"] // 200_000 * 200_000)
    first, second = train(frame), train(frame.sample(frac=1, random_state=1))
    pd.testing.assert_frame_equal(
        first.predict(some_pairs()), second.predict(some_pairs()), check_exact=True
    )
    assert first.metrics["test"] == second.metrics["test"]
    assert train(frame, seed=1).metrics["test"] != first.metrics["test"]


def test_the_ensemble_learns_and_its_probabilities_mean_something(tmp_path):
    # Enough users that the test's own noise lies well within the margin.
    train(synthetic_ratings(users=900, items=ITEMS, mean_length=20), run := tmp_path)
    test = RunFolder(run).read_metrics()["test"]
    for protocol in ("sampled", "catalogue"):
        assert test[protocol]["ensemble"]["HR@10"] > test[protocol]["popularity"]["HR@10"] + 0.1
    promised = pd.read_parquet(RunFolder(run).outcomes)["probability"].mean()
    assert promised == pytest.approx(test["catalogue"]["ensemble"]["HR@10"], abs=0.1)
