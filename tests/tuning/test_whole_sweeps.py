"""Sweeps from the file to a model. Their trials run in this process, one after another."""

import json
import socket

import numpy as np
import pandas as pd
import pytest
import yaml

import bdecf
from bdecf.config.loading import load_config
from bdecf.config.space import changed
from bdecf.distributed.jobs import Placement
from bdecf.distributed.routing import Study
from bdecf.distributed.start import open_workers
from bdecf.distributed.trials import Search
from bdecf.evaluation.bootstrap import Estimate
from bdecf.trainers.tensors import CPU
from bdecf.training.read import prepare
from bdecf.training.replay import first_tested
from bdecf.training.sources import Sources
from bdecf.tuning.confirming import Comparison, is_gain
from bdecf.tuning.default_space import default_search, portfolio
from bdecf.tuning.rounds import Rounds
from tests.support import BRIEF, LAST_ITEM, TINY, ratings, tiny_config, visits

CRIPPLED = {"members": {"als": {"kind": "als", "factors": 1, "l2": 5, "epochs": 2}}}


@pytest.fixture
def tune(cli, tmp_path, monkeypatch):
    """Gives the summary. `tune.read` collects the users whom the trials were given."""

    def run_searches(searches, attempt, data, record, *_):
        call.read |= {x for own in data.rounds for y in own.cases.values() for x in y.user_nums}
        for study in map(Study, searches):
            while study.begun < study.search.trials:
                trial, here = study.ask(), Placement(CPU, socket.gethostname())
                outcomes = list(attempt(here, data, trial.search, trial.changes))
                trial.scores, trial.state = [x.score for x in outcomes], "complete"
                trial.seconds = 1.0
                study.tell(trial)
                record(trial, outcomes[-1].kept)
        return 1

    def call(rows, settings, *flags, search=None):
        rows.to_csv(tmp_path / "rows.csv", index=False)
        (tmp_path / "config.yaml").write_text(yaml.safe_dump(TINY | BRIEF | settings))
        if search:
            (tmp_path / "space.yaml").write_text(yaml.safe_dump({"search": search}))
            flags += ("--space", tmp_path / "space.yaml")
        files = (tmp_path / "rows.csv", "--config", tmp_path / "config.yaml", "--out", call.out)
        done = cli("tune", *files, *flags)
        assert done.code == 0, done.err
        return json.loads((call.out / "sweep.json").read_text())

    monkeypatch.setattr("bdecf.distributed.search.run_searches", run_searches)
    monkeypatch.setattr("bdecf.tuning.sweep.open_workers", lambda *_: open_workers(None, 0))
    monkeypatch.setattr("bdecf.report.write_report", lambda folder: folder)
    call.out, call.read = tmp_path / "sweep", set()
    return call


def test_a_gain_is_confirmed_on_other_users_and_a_longer_sweep_replaces_the_model(tune, cli):
    def factors():
        best = load_config(file=tune.out / "best.yaml")
        assert best == load_config(file=tune.out / "run/config.yaml")
        return max(member.factors for member in best.members.values())

    arguments, search = (ratings(), CRIPPLED | LAST_ITEM, "--trials"), {"als": {"factors": [8]}}
    summary = tune(*arguments, 1, search=search)
    assert (summary["confirmed"], summary["held_back"]["next"]["gain"], factors()) == (
        False,
        [0] * 3,
        1,
    )
    before = bdecf.load(tune.out).metrics["test"]["catalogue"]["ensemble"]["NDCG@10"]

    summary = tune(*arguments, 2, search=search)
    assert summary["confirmed"] and summary["searches"]["als"]["after"] > 0.1 and factors() == 8
    held_back, users = summary["held_back"]["next"], ratings()["user"].nunique()
    assert held_back["likelihood"][1] > 0
    assert 0.4 * users < held_back["users"] <= users - len(tune.read) < 0.6 * users
    assert bdecf.load(tune.out).metrics["test"]["catalogue"]["ensemble"]["NDCG@10"] > 1.2 * before
    assert cli("recommend", tune.out, "--user", "u0").code == 0
    assert cli("evaluate", tune.out, "--workers", 0).code == 0


def test_a_longer_sweep_that_gains_nothing_keeps_what_the_shorter_one_confirmed(tune, monkeypatch):
    arguments, search = (ratings(), CRIPPLED | LAST_ITEM, "--trials"), {"als": {"factors": [8]}}
    assert tune(*arguments, 2, search=search)["confirmed"]
    best = (tune.out / "best.yaml").read_text()
    monkeypatch.setattr("bdecf.tuning.sweep.is_gain", lambda _: False)
    tune(*arguments, 3, search=search)
    assert (tune.out / "best.yaml").read_text() == best

    # Its minutes are spent, so more trials alone bring no search.
    last = json.loads((file := tune.out / "trials/als.2.json").read_text())
    file.write_text(json.dumps(last | {"elapsed": 600}))
    assert tune(*arguments, 4, "--minutes", 10, search=search)["searches"]["als"]["trials"] == 3


def test_the_settings_stay_where_the_gain_is_not_confirmed(tune, monkeypatch):
    monkeypatch.setattr("bdecf.tuning.sweep.is_gain", lambda _: False)
    search = {"als": {"factors": [8]}}
    rows = ratings()
    users, items = (pd.factorize(rows[name])[0] for name in ("user", "item"))
    rows = rows.assign(rating=np.where(users % 3 == items % 3, 5, 1))
    summary = tune(rows, CRIPPLED | {"objective": "rating"}, "--trials", 2, search=search)
    assert summary["searches"]["als"]["after"] > 0
    assert summary["held_back"]["next"]["before"] < summary["held_back"]["next"]["after"] < 0
    assert load_config(file=tune.out / "best.yaml").members["als"].factors == 1


@pytest.mark.parametrize(
    ("later", "following", "expected"),
    [(0.015, -0.01, True), (0.005, 0.05, False), (-0.01, 0.05, False), (0.05, -0.03, False)],
)
def test_a_gain_is_one_for_later_with_no_clear_loss_for_the_next_row(later, following, expected):
    def gain(value):
        return Comparison(0.2, 0.2 + value, Estimate(value, value - 0.02, value + 0.02), 100)

    assert is_gain({"stack": gain(following), "later": gain(later)}) == expected


@pytest.mark.parametrize(
    ("ndcg", "nats", "expected"), [(0.005, 0.03, True), (0.005, 0.01, False), (-0.001, 0.1, False)]
)
def test_a_small_gain_counts_if_the_likelihood_clearly_rises(ndcg, nats, expected):
    gain, likelihood = (Estimate(x, x - 0.02, x + 0.02) for x in (ndcg, nats))
    assert is_gain({"later": Comparison(0.2, 0.2 + ndcg, gain, 100, likelihood)}) == expected


@pytest.mark.slow
def test_a_dated_log_needs_no_space_and_its_report_shows_the_gain_and_the_likeness(tune):
    from bdecf.report.page import render
    from bdecf.report.sweep import sweep_sections

    summary = tune(visits(before=108), {}, "--trials", 2)
    assert (set(summary["searches"]), set(summary["held_back"])) == (
        {"gaussian", "als"},
        {"next", "later"},
    )
    assert sorted(x.name for x in tune.out.glob("scores/*.1.*")) == [
        "als.1.safetensors",
        "gaussian.1.safetensors",
    ]
    assert pd.read_csv(tune.out / "trials.csv")["encoder"].count() == 1
    page = render("sweep", sweep_sections(tune.out))
    assert "Gain against compute" in page and "How alike the chosen members are" in page
    assert len(bdecf.load(tune.out).recommend(["u0"], k=5)) == 5


def test_no_tested_row_is_asked_about_and_no_asked_row_is_fitted():
    inputs = prepare(Sources(visits()), tiny_config(BRIEF))
    tested = inputs.replayed.periods[first_tested(inputs)].cut
    folds, rounds = Rounds.of(inputs, 10**6)
    asked = [(own.fold, cases.holdout.hidden) for own in rounds for cases in own.cases.values()]
    assert len(rounds) > 1 and max(hidden.times.max() for _, hidden in asked) <= tested
    assert all(folds[fold].rows.times.max() < hidden.times.min() for fold, hidden in asked)


def test_members_are_fitted_again_where_items_turn_over():
    def fits(rows):
        return len(Rounds.of(prepare(Sources(rows), tiny_config(BRIEF)), 10**6).folds)

    rows = visits()
    fortnight = (rows["timestamp"] // (14 * 86_400)).astype(str)
    assert fits(rows.assign(item=rows["item"].str[-2:])) == 1
    assert fits(rows.assign(item=rows["item"] + "-" + fortnight)) > 1


@pytest.mark.parametrize("settings", [{}, {"objective": "rating"}, {"repeats": True}], ids=str)
@pytest.mark.parametrize("dropped", [[], ["timestamp"]], ids=["dated", "undated"])
def test_any_draw_from_the_built_in_space_is_a_valid_config(settings, dropped):
    config = prepare(
        Sources(visits().drop(columns=dropped)), load_config(overrides=settings)
    ).config
    search, rng = default_search(config), np.random.default_rng(0)
    assert {*config.learners, "ease", "als"} <= set(search)
    for name, axes in search.items():
        for _ in range(4):
            ends = {key: x if isinstance(x, list) else [x.low, x.high] for key, x in axes.items()}
            draw = {key: own[rng.integers(len(own))] for key, own in ends.items()}
            member = changed(config, name, draw).members[name]
            assert member.model_dump(include=set(draw)) == draw
            assert draw.get("encoder") != "attention" or member.blocks == 1


@pytest.mark.parametrize("settings", [{}, LAST_ITEM], ids=["replayed", "last-item"])
def test_a_learners_first_trials_train_longer_change_nothing_else_and_are_not_stopped(settings):
    config = prepare(Sources(visits()), load_config(overrides=settings)).config
    name, own = next(iter(config.learners.items()))
    study = Study(Search(name, default_search(config)[name], 0, 9, [], portfolio(config, name)))
    trials = [study.ask() for _ in range(3)]
    longer, second = (changed(config, name, x.changes).members[name] for x in trials[1:3])
    assert longer.model_dump() == own.model_dump() | {"epochs": 3 * own.epochs}
    assert (second.learning_rate == own.learning_rate and second.horizon == 32) == (not settings)
    for trial in trials:
        trial.scores = [-trial.number]
    assert all(study.passes(x, 0) for x in trials[: 2 if settings else 3])
