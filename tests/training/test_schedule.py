"""Who is fitted at each cut of a replay, and for how long."""

import numpy as np
import pytest

import bdecf
from bdecf.config.loading import load_config
from bdecf.members.shape import DataShape
from bdecf.model.stack import blended
from bdecf.model.storage import load_model
from bdecf.training.schedule import BRIEF, FIRST, LAST, ON_THE_WAY, REFRESH, Schedule, Stop
from bdecf.training.workload import Workload
from tests.support import stored, train_briefly, visits

LEARNER = {"epochs": 4, "column": "none"}
MEMBERS = {"a": LEARNER, "b": LEARNER, "ease": {"kind": "ease"}, "trend": {"kind": "trend"}}
MEMBERS["tfidf"] = {"kind": "tfidf"}
CONFIG = load_config(None, None, {"members": MEMBERS, "split": "time"})
STOPS = (Stop.WEIGHED, Stop.TESTED, Stop.LATE, Stop.END)


def workload(users, config=CONFIG):
    return Workload(config, DataShape(users, 1000, 20 * users, True, True))


def weigh(schedule, **weights):
    sizes = np.array([weights.get(name, 0.0) for name in blended(CONFIG)])
    schedule.weigh(sizes / 2, np.full(len(sizes), 2))


def efforts(users=100_000, **weights):
    """Each member's at every stop."""
    schedule = Schedule(workload(users), is_refresh=False)
    stops = [schedule.efforts(Stop.FIRST, 0)]
    weigh(schedule, **weights)
    stops += [schedule.efforts(stop, 0.01) for stop in STOPS]
    return {name: [stop.get(name, 0) for stop in stops] for name in MEMBERS}


def test_learners_that_carry_the_lists_get_all_their_training_at_once():
    found = efforts(a=0.5, trend=0.5)
    assert found["a"] == found["b"]  # which has no weight of its own
    assert found["a"] == pytest.approx([0.05, FIRST - 0.05, ON_THE_WAY, ON_THE_WAY, LAST])


def test_members_that_add_nothing_rest_until_the_end_unless_cheap_or_needed_for_new_items():
    found = efforts(ease=0.02, trend=0.02, **{"share 1": 0.96})
    assert found["a"] == pytest.approx([0.05, 0, 0, 0, 0.05 * LAST / FIRST], abs=1e-4)
    assert found["ease"] == [BRIEF, 0, 0, 0, BRIEF]
    assert found["trend"] == [BRIEF, 0, BRIEF, BRIEF, 1]
    assert found["tfidf"] == [BRIEF, 0, BRIEF, 0, 1]


def test_a_costly_member_that_counts_is_fitted_for_the_test_and_in_full_at_the_end():
    assert efforts(ease=0.1, trend=0.9)["ease"] == [BRIEF, 0, BRIEF, 0, 1]


def test_on_a_small_log_learners_that_count_at_all_get_everything():
    assert efforts(200, a=0.11, trend=0.89)["a"] == [FIRST, 0, ON_THE_WAY, ON_THE_WAY, LAST]


def test_a_member_that_has_counted_in_either_stack_never_rests():
    schedule = Schedule(workload(1000), is_refresh=True)
    weigh(schedule, b=1)
    assert schedule.resting == ["ease"]
    weigh(schedule, ease=1)
    assert schedule.resting == []
    assert schedule.efforts(Stop.LATE, 0.03)["a"] == 0.03
    assert schedule.efforts(Stop.END, 0.01) == dict.fromkeys(MEMBERS, 1) | {
        "a": REFRESH,
        "b": REFRESH,
    }


def test_a_refresh_goes_by_the_shares_of_its_run(timed_run, tmp_path):
    bdecf.train(visits(before=113), tmp_path, from_=timed_run, workers=0, verbose=False)
    before, after = (load_model(run).ensemble.arrays["shares"] for run in (timed_run, tmp_path))
    assert before.tolist() == after.tolist() and 0 < before.sum() < 2
    schedule = Schedule(workload(200, load_model(timed_run).config), is_refresh=True)
    schedule.restore({"shares": np.array([0.5, 0, 0])})
    assert schedule.resting == ["als"]


def test_the_network_does_not_read_a_resting_member(tmp_path, monkeypatch):
    monkeypatch.setattr(Schedule, "_rests", lambda _, name: name == "als")
    fits = train_briefly(visits(before=108), tmp_path).metrics["fits"]
    assert [fit["fold"] for fit in fits if fit["member"] == "als"] == ["cut0", "fold0"]
    ensemble = load_model(tmp_path).ensemble
    for stack in ("stack", "later"):
        reach = np.abs(ensemble.arrays[f"{stack}.copies.0.layers.0.weight"]).sum(0)
        assert np.flatnonzero(reach == 0).tolist() == [ensemble.members.names.index("als")]


def test_members_that_differ_only_in_how_they_score_share_a_fit(tmp_path):
    near = {"kind": "neighbours"}
    members = {"near": near, "nearest": near | {"power": 4}, "few": near | {"neighbours": 3}}
    train_briefly(visits(before=108), tmp_path, settings={"members": members})
    assert {file.name.split("-")[0] for file in tmp_path.glob("fits/*")} == {"near", "few"}
    sizes = [len(own["items"]) for own in stored(tmp_path, "model/member-*")]
    assert len(sizes) == 3 and len(set(sizes)) == 2


def test_on_large_data_even_a_cheap_member_sits_out_the_late_cuts():
    assert efforts(10**5, trend=1)["trend"] == [BRIEF, 0, BRIEF, BRIEF, 1]
    assert efforts(10**8, trend=1)["trend"] == [BRIEF, 0, BRIEF, 0, 1]
