"""What a trial adds to a blend, and the ensemble that is chosen from many, on made-up scores."""

import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import log_softmax

from bdecf.config.loading import load_config
from bdecf.distributed.trials import Trial
from bdecf.tuning.library import Library, Standing
from tests.support import examples_with

USERS, CANDIDATES = 3000, 20
CLASSICAL = {name: {"kind": "ease"} for name in ("useful", "useless", "other")}


def noise(seed):
    return np.random.default_rng(seed).normal(size=(USERS, CANDIDATES)).astype("f4")


@pytest.fixture(scope="module")
def tastes():
    """Two things that decide what a user takes, which is each row's first candidate."""
    strong, weak = noise(1), noise(2)
    utility = 1.5 * strong + 0.5 * weak + np.random.default_rng(3).gumbel(size=strong.shape)
    return [np.take_along_axis(x, np.argsort(-utility, 1), 1) for x in (strong, weak)]


def standing_of(columns, members=CLASSICAL, **settings):
    config = load_config(overrides={"members": members} | settings)
    examples = examples_with(
        USERS,
        features=np.stack(columns, 2),
        weights=np.ones((USERS, CANDIDATES), "f4"),
        targets=np.ones((USERS, 1), "f4"),
        traits=np.zeros((USERS, 4)),
    )
    return config, Standing.of(config, {"stack": examples})


def library_of(columns, trials, members=CLASSICAL):
    kept = [
        (Trial(search, number, {"l2": number}, "complete", spent=number), {"stack": scores})
        for number, (search, scores) in enumerate(trials, 1)
    ]
    return Library.of(*standing_of(columns, members), kept)


def test_a_weak_partner_adds_what_a_refit_would_show_and_a_strong_twin_adds_nothing(tastes):
    strong, weak = tastes

    def likelihood(*columns):
        table = np.stack(columns, 2).astype(float)
        return -minimize(
            lambda w: -log_softmax(table @ w, 1)[:, 0].mean(), [0.0] * len(columns)
        ).fun

    standing = standing_of([strong, noise(4), noise(5)])[1]
    expected = likelihood(strong, weak) - likelihood(strong)
    assert standing.added_by({"stack": weak}) == pytest.approx(expected, rel=0.1)
    assert standing.added_by({"stack": -weak}) == pytest.approx(-expected, rel=0.1)
    assert abs(standing.added_by({"stack": 2 * strong + 1})) < 0.01 * expected


def test_for_ratings_it_adds_half_the_share_of_the_error_that_it_explains():
    known, new, luck = (noise(seed)[:, :1] for seed in (1, 2, 3))
    config = load_config(overrides={"members": {"ease": {"kind": "ease"}}, "objective": "rating"})
    ratings = (3 + known + 0.5 * new + luck)[:, 0]
    examples = examples_with(
        USERS, features=known[..., None], weights=0 * known + 1, ratings=ratings
    )
    added = Standing.of(config, {"stack": examples}).added_by({"stack": new})
    assert added == pytest.approx(0.25 / 1.25 / 2, rel=0.15)


def test_the_choice_takes_one_of_alike_partners_and_drops_what_adds_nothing(tastes):
    strong, weak = tastes
    partners = [("useful", weak + 0.01 * noise(seed)) for seed in range(10, 16)]
    library = library_of([strong, noise(4), noise(5)], [("other", noise(6)), *partners])
    members = library.ensemble(chosen := library.choose()).members
    first, second = members
    assert first == "useful" and members[first].l2 == 300
    assert second == f"useful-t{members[second].l2:.0f}" and members[second].l2 > 1
    assert library.likeness(chosen).to_numpy() == pytest.approx(np.eye(2), abs=0.1)


def test_a_better_trial_takes_its_members_place_and_name(tastes):
    strong, weak = tastes
    library = library_of([strong + noise(7), weak, noise(5)], [("useful", strong)])
    members = library.ensemble(library.choose()).members
    assert {name: member.l2 for name, member in members.items()} == {"useful": 1, "useless": 300}


def test_the_gain_comes_when_the_partner_was_found_and_luck_brings_none(tastes):
    strong, weak = tastes
    trials = [("other", noise(seed)) for seed in range(10, 50)] + [("other", weak)] * 3
    library = library_of([strong, noise(4), noise(5)], trials)
    assert library.bagged(spent=40).gain < 0.002
    assert library.bagged(spent=43).gain > 0.04


def test_members_for_uncertainty_new_items_and_strangers_stay(tastes):
    members = {"useful": {"kind": "ease"}, "text": {"kind": "tfidf"}, "trend": {"kind": "trend"}}
    members |= {f"learner-{number}": {} for number in range(5)}
    library = library_of([tastes[0], *map(noise, range(10, 17))], [("useful", noise(4))], members)
    tuned = library.ensemble(library.choose())
    assert {"useful", "text", "trend"} <= set(tuned.members)
    assert len(tuned.learners) == 3
