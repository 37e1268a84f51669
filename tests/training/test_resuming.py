"""Which settings a folder resumes with."""

import pytest
import yaml

from bdecf.config.loading import load_config
from bdecf.config.space import Space, ready_for
from bdecf.errors import InputError
from bdecf.training.resuming import resumed

EARLIER = {"members.mixture-0.encoder": "recency", "members.gaussian-2.half_lives": [1, 8, 1000]}


@pytest.fixture
def released(tmp_path):
    """A folder of format 2, which was begun with that release's default preset."""
    stored = load_config(overrides=EARLIER).model_dump(mode="json", exclude={"split", "horizon"})
    (tmp_path / "config.yaml").write_text(yaml.safe_dump(stored))
    (tmp_path / "identity.json").write_text("{}")
    return tmp_path


def test_a_released_folder_keeps_the_learners_of_its_own_default_preset(released):
    members = resumed(released, load_config()).members
    assert members["mixture-0"].encoder == "recency"
    assert members["gaussian-2"].half_lives == [1, 8, 1000]


def test_a_setting_that_the_user_changed_is_not_taken_for_the_presets(released):
    asked = load_config(overrides={"members.gaussian-2.half_lives": [3]})
    assert resumed(released, asked) == asked


@pytest.mark.parametrize(
    "setting", [{"learner.blocks": 1}, {"members.mixture-0.gaps": True}], ids=str
)
def test_a_setting_that_needs_order_applies_to_the_presets_row_learner_too(setting):
    assert load_config().members["mixture-0"].encoder == "row"
    assert "encoder" not in load_config(overrides=setting).members["mixture-0"].model_fields_set


def test_an_encoder_that_all_learners_were_given_is_never_dropped():
    with pytest.raises(InputError, match="gaps needs an encoder that reads order"):
        load_config(overrides={"learner.encoder": "row", "learner.gaps": True})


def test_a_search_of_gaps_is_for_the_learners_that_read_order():
    space = Space(search={"learner": {"gaps": [True, False], "width": [32]}})
    axes = space.axes(load_config())
    assert (list(axes["mixture-0"]), list(axes["mixture-1"])) == (["width"], ["gaps", "width"])


def test_a_search_of_the_pointwise_stack_holds_out_last_items():
    axes = {"stack": {"loss": ["listwise", "mse"]}}
    assert ready_for(load_config(), axes).split == "last-item"
