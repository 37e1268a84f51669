import pytest

import bdecf
from bdecf.data.synthetic import synthetic_ratings
from tests.support import ITEMS, ratings, some_pairs, train

RATING = {"objective": "rating"}


@pytest.fixture(scope="module")
def rater(tmp_path_factory):
    return train(synthetic_ratings(400, ITEMS), tmp_path_factory.mktemp("rating"), RATING)


def test_it_beats_item_means_and_its_intervals_cover(rater):
    test = rater.metrics["test"]
    assert test["errors"]["ensemble"]["RMSE"] < test["errors"]["item-mean"]["RMSE"] - 0.03
    assert test["intervals"]["all"]["coverage"] == pytest.approx(0.9, abs=0.04)
    assert test["intervals"]["all"]["width_deviation"] > 0.05


def test_scores_and_bounds_are_in_rating_units(rater):
    pairs = some_pairs().replace({"u0": "stranger", "i1": "unheard of"})
    for found in (rater.predict(pairs), rater.recommend(["u1"])):
        assert found.eval("1 <= low <= score <= high <= 5").all()


def test_it_needs_ratings():
    with pytest.raises(bdecf.InputError, match="needs ratings"):
        train(ratings()[["user", "item"]], settings=RATING)
