"""`visit_probability` foretells what is taken in a visit, and a list's chance of any hit."""

import numpy as np
import pandas as pd
import pytest

from bdecf.data.moments import Situation
from bdecf.data.synthetic import FIRST_DAY
from bdecf.model.visits import Visits, visit_habits
from tests.support import DAY, rows_of, train_briefly, visits

LATER = np.array([Situation.LATER])


def baskets():
    """Each user takes each of their six staples with a chance of their own, in weekly baskets."""
    rng, rows = np.random.default_rng(0), []
    for user in range(400):
        staples, chance = rng.choice(60, 6, False), rng.choice([0.15, 0.8])
        for week in range(16):
            taken = {*staples[rng.random(6) < chance], 60 + rng.integers(300)}
            rows += [(user, item, FIRST_DAY + (7 * week + user % 7) * DAY) for item in taken]
    return pd.DataFrame(rows, columns=["user", "item", "timestamp"])


@pytest.fixture(scope="module")
def shop():
    log, members = baskets(), {"repeat": {"kind": "repeat", "steps": 60}}
    last = log["timestamp"] >= FIRST_DAY + 15 * 7 * DAY
    settings = {"members": members, "stack.periods": 2}
    return train_briefly(log[~last], settings=settings, horizon="7D"), log[last]


@pytest.mark.parametrize("when", ["later", "next"])
def test_a_baskets_chances_add_up_to_what_is_bought(shop, when):
    model, coming = shop
    lists = model.recommend(when=when).merge(coming, "left")
    lists["bought"] = lists["timestamp"].notna()
    by_user = lists.groupby("user")[["probability", "visit_probability", "bought"]].sum()
    assert by_user["probability"].sum() < by_user["bought"].sum() / 3
    for _, half in by_user.groupby(by_user["visit_probability"] > 2.5):
        assert half["visit_probability"].mean() == pytest.approx(half["bought"].mean(), rel=0.15)
    assert (lists["probability"] <= lists["visit_probability"]).all()
    assert lists["visit_probability"].max() < 1


def test_min_confidence_reads_the_chance_of_any_hit_in_the_visit(shop):
    model, coming = shop
    hit = model.recommend().merge(coming)["user"].unique()
    assert model.recommend().groupby("user")["probability"].sum().max() < 0.95
    sure = model.recommend(min_confidence=0.95)["user"].unique()
    assert 150 < len(sure) < 250
    assert (
        np.isin(sure, hit).mean() > 0.95 > 0.8 > np.isin(np.setdiff1d(range(400), sure), hit).mean()
    )


def test_without_baskets_the_two_are_equal_for_the_next_row(timed_model):
    lists = timed_model.recommend(when="next")
    assert lists["visit_probability"].equals(lists["probability"])
    later = timed_model.recommend()
    assert (later["visit_probability"] > 1.5 * later["probability"]).mean() > 0.9


def test_a_pause_of_thirty_minutes_ends_a_visit():
    minutes = np.array([0, 30, 60, 91, 92, 600])
    rows = rows_of(visits().head(6).assign(user="u", timestamp=FIRST_DAY + 60 * minutes))
    typical = np.average(np.log([3, 2, 1]), weights=[1 / 3, 1 / 2, 1])
    assert visit_habits(rows, LATER)[0].tolist() == pytest.approx([3, 3, typical, 0])


def test_a_model_that_never_fitted_them_goes_by_the_users_own_visits():
    minutes = np.array([0, 1, 2, 600, 601, 602])
    rows = rows_of(visits().head(6).assign(user="u", timestamp=FIRST_DAY + 60 * minutes))
    chances = np.float32([[0.1, 0.05, 0]])
    by_item, any_hit = Visits.unfitted().of_lists(chances, rows, LATER)
    assert by_item[0] == pytest.approx(1 - (1 - chances[0]) * np.exp(-2 * chances[0]), rel=1e-5)
    assert any_hit[0] == pytest.approx(1 - 0.85 / 1.3, rel=1e-5)
