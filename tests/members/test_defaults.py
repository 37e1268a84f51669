"""A learner's lean defaults never silence a setting, and never change what a folder meant."""

import numpy as np
import pandas as pd
import pytest
import yaml

from bdecf.config.adapting import adapt
from bdecf.config.loading import load_config
from bdecf.config.space import Space, extremes, ready_for
from bdecf.data.population import Population
from bdecf.errors import InputError
from bdecf.members.kinds import carries_on
from bdecf.members.learner.defaults import defaults_for
from bdecf.members.learner.settings import LearnerSettings
from bdecf.members.shape import DataShape
from bdecf.training.output_folder import claimed
from bdecf.training.read import prepare
from bdecf.training.resuming import resumed
from bdecf.training.sources import Sources
from bdecf.tuning.sweep_folder import SweepFolder
from tests.support import ratings, rows_of


def adapted(length=150, ordered=True, objective="ranking", **given):
    learner, shape = (
        LearnerSettings(**given),
        DataShape(5000, 3000, 5000 * length, ordered, ordered),
    )
    return learner.with_defaults(**defaults_for(learner, shape, objective))


@pytest.mark.parametrize("ordered", [True, False])
def test_a_learner_has_a_head_only_where_it_pays_or_is_asked_for(ordered):
    lean = adapted(ordered=ordered)
    assert (lean.head, lean.temperature, lean.shared_negatives) == ("none", 0.1, True)
    asked = [{"skip": False}, {"attention": "batch"}, {"head_targets": 2}, {"objective": "rating"}]
    for given in asked:
        learner = adapted(ordered=ordered, **given)
        assert (learner.head, learner.temperature) == ("product", None), given


def test_a_given_count_of_negatives_is_for_each_user():
    assert not adapted(negatives=32).shared_negatives
    assert adapted(shared_negatives=False).negatives == 128
    assert adapted(negatives=32, shared_negatives=True).negatives == 32


def test_a_search_of_the_heads_settings_has_a_head_to_search():
    config = load_config()
    axes = Space(search={"gaussian-1": {"skip": [True, False]}}).axes(config)
    config, _ = adapt(ready_for(config, axes), Population(rows_of(ratings())), has_text=False)
    assert [x.learners["gaussian-1"].head for x in extremes(config, axes)] == ["product"] * 2
    assert config.learners["gaussian-2"].head == "none"


@pytest.mark.parametrize(("column", "width"), [(2, 16), (3.5, 32), (5, 64)])
def test_only_very_few_ratings_for_an_item_narrow_a_wide_catalogues_vectors(column, width):
    learner, shape = LearnerSettings(), DataShape(8000, 25_000, int(25_000 * column), False, False)
    assert learner.with_defaults(**defaults_for(learner, shape, "ranking")).width == width


@pytest.mark.parametrize("old", [16, 32])
def test_a_folder_keeps_the_width_that_its_wide_catalogue_was_given(tmp_path, old):
    cells = np.arange(21_000 * 6)
    sources = Sources(pd.DataFrame({"user": cells % 4001, "item": cells // 6}))

    def settled(**overrides):
        return prepare(sources, resumed(tmp_path, load_config(overrides=overrides))).config

    assert settled().learners["gaussian-1"].width == 64
    with claimed(
        tmp_path, "sweep", "rows", settled(learner={"width": old}).model_dump(mode="json")
    ):
        pass
    with claimed(tmp_path, "sweep", "rows", settled().model_dump(mode="json")):
        assert settled().learners["gaussian-1"].width == old
    assert settled(learner={"width": 48}).learners["gaussian-1"].width == 48


def test_a_sweep_from_before_the_protocol_was_a_choice_goes_on_against_sampled_negatives(tmp_path):
    def goes_on(**given):
        space = SweepFolder(tmp_path).with_own_choices(
            Space(search={"ease": {"l2": [1.0, 2.0]}}, **given)
        )
        with SweepFolder(tmp_path).claim(load_config(), space, "rows"):
            return space.protocol

    assert [goes_on(), goes_on()] == ["catalogue"] * 2
    stored = yaml.safe_load((tmp_path / "config.yaml").read_text())
    del stored["protocol"]
    (tmp_path / "config.yaml").write_text(yaml.safe_dump(stored))
    assert [goes_on(), goes_on(protocol="sampled")] == ["sampled"] * 2
    with pytest.raises(InputError, match="protocol was sampled, not catalogue"):
        goes_on(protocol="catalogue")


def test_a_learners_steps_grow_more_slowly_than_large_data_unless_epochs_are_given():
    def steps(users, **given):
        """Of 32 users each."""
        shape = DataShape(users, 20_000, 100 * users, True, True)
        own = LearnerSettings(**given)
        own = own.with_defaults(**defaults_for(own, shape, "ranking"))
        return own.max_steps and own.max_steps * own.batch_users / 32

    assert (
        steps(6000) is None and steps(10**6, epochs=3) is None and steps(10**6, deep=True) is None
    )
    assert 1500 < steps(10**5) < steps(10**6) < 3 * steps(10**5) < 3 * 10**5 / 32


def lean(shape, **given):
    own = LearnerSettings(**given)
    return own.with_defaults(**defaults_for(own, shape, "ranking"))


def test_short_rows_get_dropout_only_where_they_are_read_many_times():
    small, large = (lean(DataShape(n, 10_000, 8 * n, True, False)) for n in (20_000, 200_000))
    assert (small.epochs, small.input_dropout, small.temperature) == (6, 0.5, 0.1)
    assert (large.epochs, large.input_dropout, large.temperature) == (2, 0, 0.1)


def test_the_default_learners_read_and_predict_differently_and_all_carry_on_through_a_replay():
    shape = DataShape(6000, 3000, 10**6, True, True, period=0.02)
    ten = [lean(shape, **x.model_dump(exclude_unset=True)) for x in load_config().learners.values()]
    assert {(x.encoder, x.history) for x in ten} == {("recency", 32), ("recency", 64), ("row", 128)}
    assert len(ten) == 10 and all(map(carries_on, ten))
