"""Hidden rows reach nothing that is fitted, and nothing but the seed decides a score."""

import numpy as np
import pandas as pd
import pytest
from safetensors.numpy import load_file

from bdecf.training.folds import make_folds
from bdecf.training.read import Sources, prepare
from bdecf.training.run_folder import RunFolder
from tests.support import items_with_text, ratings, some_pairs, tiny_config, train


def with_other_item(frame, from_end):
    """One user's n-th latest row gets another item and rating."""
    own = frame[frame["user"] == "u0"].sort_values("timestamp")
    other = next(
        item for item in frame["item"].value_counts().index if item not in set(own["item"])
    )
    changed = frame.copy()
    changed.loc[own.index[-from_end], ["item", "rating"]] = [other, 1.0]
    return changed


def stored(folder, pattern):
    return [load_file(file) for file in sorted(folder.glob(pattern))]


def test_a_test_row_changes_no_fit_and_no_stack(run, tmp_path):
    train(with_other_item(ratings(), 1), tmp_path, items=items_with_text())
    assert len(stored(run, "fits/*")) == 7
    for pattern in ("fits/*", "model/stack.*"):
        np.testing.assert_equal(stored(tmp_path, pattern), stored(run, pattern))


def test_a_folds_hidden_row_changes_the_stack_and_no_fit(run, tmp_path):
    train(with_other_item(ratings(), 2), tmp_path, items=items_with_text())
    np.testing.assert_equal(stored(tmp_path, "fits/*"), stored(run, "fits/*"))
    with pytest.raises(AssertionError):
        np.testing.assert_equal(stored(tmp_path, "model/stack.*"), stored(run, "model/stack.*"))


def test_folds_partition_the_users_and_hide_only_their_own():
    inputs = prepare(Sources(ratings()), tiny_config({"folds": 3}))
    folds = make_folds(inputs.train, inputs.config)
    hidden = np.stack([inputs.train.lengths - fold.rows.lengths for fold in folds])
    assert (hidden.sum(0) == 1).all()
    for fold, own in zip(folds, hidden, strict=True):
        assert own[fold.cases.user_nums].all()
        assert len(fold.rows.items) == len(fold.rows)  # not even out of sight in its arrays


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


def test_the_ensemble_learns_and_its_probabilities_mean_something(run):
    test = RunFolder(run).read_metrics()["test"]
    for protocol in ("sampled", "catalogue"):
        assert test[protocol]["ensemble"]["HR@10"] > test[protocol]["popularity"]["HR@10"] + 0.1
    promised = pd.read_parquet(RunFolder(run).outcomes)["probability"].mean()
    assert promised == pytest.approx(test["catalogue"]["ensemble"]["HR@10"], abs=0.1)
