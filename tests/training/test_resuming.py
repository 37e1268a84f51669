"""Which settings a folder resumes with."""

import pytest
import yaml

from bdecf.config.loading import load_config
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


@pytest.mark.parametrize("setting", [{"learner.blocks": 1}, {"learner.gaps": True}], ids=str)
def test_a_setting_that_needs_order_applies_to_the_presets_row_learner_too(setting):
    assert load_config().members["mixture-0"].encoder == "row"
    assert "encoder" not in load_config(overrides=setting).members["mixture-0"].model_fields_set
