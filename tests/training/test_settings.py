import pytest
import torch
import yaml

from bdecf.config.adapting import adapt
from bdecf.config.loading import PRESETS, load_config, to_yaml
from bdecf.config.space import Space, load_space
from bdecf.data.population import Population
from bdecf.errors import InputError
from bdecf.training import fit_jobs
from tests.support import ROOT, ratings, rows_of, some_pairs, train, train_briefly


@pytest.mark.parametrize("preset", PRESETS)
def test_a_preset_has_its_learners_of_three_priors_and_survives_its_file(preset, tmp_path):
    config, _ = adapt(load_config(preset), Population(rows_of(ratings())), has_text=False)
    assert len(config.learners) == (4 if preset == "deep" else 10)
    assert len({learner.prior for learner in config.learners.values()}) == 3
    (tmp_path / "config.yaml").write_text(to_yaml(config))
    assert load_config(file=tmp_path / "config.yaml").model_dump() == config.model_dump()


@pytest.mark.parametrize("file", sorted((ROOT / "tune_configs").iterdir()), ids=lambda f: f.name)
def test_every_shipped_space_searches_every_learner(file):
    config = load_config()
    assert set(load_space(file).axes(config)) >= set(config.learners)


@pytest.mark.parametrize(
    ("search", "message"),
    [
        ({"learner": {"depth": [1, 2]}}, "cannot be searched"),
        ({"learner": {"dropout": {"low": 0.0, "high": 2.0}}}, "dropout"),
        ({"lerner": {"dropout": [0.1]}}, "names 'lerner'"),
    ],
)
def test_a_bad_space_is_refused(tmp_path, search, message):
    (tmp_path / "space.yaml").write_text(yaml.safe_dump({"search": search}))
    with pytest.raises(InputError, match=message):
        load_space(tmp_path / "space.yaml").axes(load_config())


def test_an_axis_is_checked_beside_the_settings_that_every_trial_has():
    def axes(*encoders):
        search = {"laplace-1": {"blocks": [1, 2], "encoder": list(encoders)}}
        return Space(search=search).axes(load_config())

    assert list(axes("attention")) == ["laplace-1"]
    with pytest.raises(InputError, match="blocks is for encoder=attention"):
        axes("attention", "recency")


def test_a_space_for_ratings_may_not_name_a_protocol():
    config, search = load_config(overrides={"objective": "rating"}), {"ease": {"l2": [1.0]}}
    assert list(Space(search=search).axes(config)) == ["ease"]
    with pytest.raises(InputError, match="protocol is for rankings"):
        Space(search=search, protocol="catalogue").axes(config)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"learner.epocs": 3}, "did you mean epochs"),
        ({"epochs": 3}, "did you mean learner.epochs"),
        ({"members.eas.l2": 3}, "no member 'eas'"),
        ({"learner.learning_rate": float("nan")}, "finite"),
        ({"folds": 0}, "folds"),
    ],
)
def test_a_bad_setting_is_named(overrides, message):
    with pytest.raises(InputError, match=message):
        load_config(overrides=overrides)


@pytest.mark.parametrize(("objective", "dropped"), [("ranking", ["timestamp"]), ("rating", [])])
def test_gaps_are_refused_where_the_rules_choose_an_encoder_without_order(objective, dropped):
    config = load_config(overrides={"learner.gaps": True, "objective": objective})
    with pytest.raises(InputError, match="gaps needs an encoder that reads order"):
        adapt(config, Population(rows_of(ratings().drop(columns=dropped))), has_text=False)


def test_rules_follow_the_data_and_leave_what_is_set():
    config = load_config(overrides={"members.laplace-1.epochs": 77})
    timed, _ = adapt(config, Population(rows_of(ratings())), has_text=False)
    untimed, _ = adapt(
        config, Population(rows_of(ratings().drop(columns="timestamp"))), has_text=True
    )
    assert sorted(x.encoder for x in timed.learners.values()) == ["recency"] * 9 + ["row"]
    assert {learner.encoder for learner in untimed.learners.values()} == {"row"}
    assert timed.members["laplace-1"].epochs == untimed.members["laplace-1"].epochs == 77
    assert set(untimed.members) - set(timed.members) == {"cdl", "tfidf"}


def test_settings_of_a_member_that_cannot_use_the_data_get_a_note():
    config = load_config(overrides={"members.trend.horizon": 0.5})
    _, notes = adapt(
        config, Population(rows_of(ratings().drop(columns="timestamp"))), has_text=False
    )
    assert notes == ["Left out trend and its settings: its kind cannot use this data."]


def test_a_step_that_cannot_be_captured_falls_back_with_a_warning(caplog):
    train_briefly(ratings(), settings={"learner.step": "captured"})
    assert "gaussian ran without a captured step: only a CUDA device" in caplog.text


def test_deterministic_reaches_every_fit_and_no_further(monkeypatch):
    seen, make = [], fit_jobs.make_trainer

    def watched(*arguments):
        seen.append(torch.are_deterministic_algorithms_enabled())
        return make(*arguments)

    monkeypatch.setattr(fit_jobs, "make_trainer", watched)
    train_briefly(ratings(), settings={"deterministic": True})
    assert seen and all(seen) and not torch.are_deterministic_algorithms_enabled()


@pytest.mark.cuda
def test_a_deterministic_run_repeats_exactly_on_cuda():
    first, second = (train(settings={"deterministic": True}).predict(some_pairs()) for _ in "12")
    assert first.equals(second)
