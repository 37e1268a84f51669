"""Settings that are too large, and YAML that is."""

import re
import sys
from dataclasses import dataclass, replace

import pytest

from bdecf.config.loading import PRESETS, load_config, parse_overrides
from bdecf.config.safe_yaml import MOST_DEPTH, parse_yaml
from bdecf.config.space import extremes
from bdecf.errors import InputError
from bdecf.members.shape import DataShape
from bdecf.training.fit import fit_all
from bdecf.training.memory import GIB, Estimator, check_memory, machine_memory, reserve_memory
from bdecf.training.read import prepare
from bdecf.training.sources import Sources
from tests.support import TINY, items_with_text, ratings, tiny_config

EVERY_KIND = {
    "members": TINY["members"] | {kind: {"kind": kind} for kind in ("cdl", "lda", "trend")}
}
# These stop at the data's own size, so a huge value only means "all".
CAPS = {"max_rows", "retrieved", "shortlist", "timed", "newcomers", "catalogue_rows", "max_steps"}
CAPS |= {"batch_users", "max_side", "neighbours", "batch_items", "checkpoints"}


def whole_number_settings():
    values = tiny_config(EVERY_KIND).model_dump(exclude={"seed"})
    groups = {f"{name}.": values.pop(name) for name in ("stack", "evaluation")}
    groups |= {f"members.{name}.": own for name, own in values.pop("members").items()}
    return [
        prefix + key
        for prefix, own in (groups | {"": values}).items()
        for key, value in own.items()
        if (type(value) is int or key == "max_steps") and prefix != "members.laplace."
    ]


@pytest.fixture(scope="module")
def inputs():
    return prepare(Sources(ratings(), items_with_text()), tiny_config(EVERY_KIND))


def check(inputs, settings):
    return check_memory(replace(inputs, config=tiny_config(EVERY_KIND | settings)), True, 3 * GIB)


@pytest.mark.parametrize("setting", whole_number_settings())
def test_ten_million_is_refused_by_name_unless_the_setting_is_a_cap(inputs, setting):
    key = setting.rpartition(".")[2]
    if key in CAPS:
        assert check(inputs, {setting: 10**7}) >= 1
    with pytest.raises(InputError, match=f"Bad setting .*{key}"):
        check(inputs, {setting: 10**30 if key in CAPS else 10**7})


@pytest.mark.parametrize(
    ("setting", "value"),
    [
        ("stack.hidden", 20_000),
        ("stack.depth", 1000),
        ("stack.sampled", 100_000),
        ("evaluation.negatives", 1_000_000),
        ("folds", 1000),
        ("learner.hidden", 20_000),
        ("members.gaussian.width", 20_000),
        ("members.gaussian.views", 100_000),
        ("members.gaussian.negatives", 1_000_000),
        ("members.gaussian.head_targets", 100_000),
        ("members.gaussian.head_negatives", 100_000),
        ("members.als.factors", 20_000),
        ("members.lda.factors", 20_000),
        ("members.cdl.factors", 20_000),
        ("members.cdl.hidden", [100_000]),
        ("members.cdl.hidden", [2000] * 100),
    ],
)
def test_a_size_that_cannot_fit_is_the_one_named(inputs, setting, value):
    with pytest.raises(InputError, match=rf"To fit, lower {re.escape(setting)}\.$"):
        check(inputs, {setting: value})


@pytest.mark.parametrize("preset", PRESETS)
def test_every_preset_fits_small_data(inputs, preset):
    assert check_memory(replace(inputs, config=load_config(preset)), True, 3 * GIB) >= 1


@dataclass
class Nodes:
    memory: int
    reserved: int = 0

    def most_memory(self):
        return self.memory

    def reserve(self, memory):
        self.reserved = memory


def test_a_clusters_workers_are_checked_before_any_fit_and_reserve_their_need(inputs, tmp_path):
    usual = reserve_memory(inputs, nodes := Nodes(3 * GIB))
    assert 0.4 * GIB < usual == nodes.reserved < GIB
    variants = extremes(inputs.config, {"stack": {"hidden": [8, 1000]}})
    assert reserve_memory(inputs, nodes, variants) == nodes.reserved > usual
    large = replace(inputs, config=tiny_config(EVERY_KIND | {"members.als.factors": 20_000}))
    with pytest.raises(InputError, match=r"largest node has 3\.0.* lower members\.als\.factors"):
        fit_all(large, None, tmp_path, tmp_path, nodes, None)


def test_a_worker_that_streams_partitions_needs_room_for_them():
    held = Estimator(DataShape(10**4, 1000, 10**6, True, True), 10**8)
    need = held.need(tiny_config())
    assert replace(held, streams=True).worker(need) - held.worker(need) == 3 * 10**8


def test_the_ends_of_a_search_are_checked(inputs):
    variants = extremes(inputs.config, {"als": {"factors": [8, 50_000]}})
    with pytest.raises(InputError, match=r"lower members\.als\.factors"):
        check_memory(inputs, True, 3 * GIB, variants)


@pytest.mark.parametrize("setting", ["stack.timed", "stack.newcomers"])
def test_the_extra_cases_count_on_large_data(setting):
    estimator = Estimator(DataShape(10**6, 1000, 10**7, True, True), 10**8)
    usual, large = (tiny_config({"split": "time"} | x) for x in ({}, {setting: 10**7}))
    need = estimator.need(large)
    assert need.total > estimator.need(usual).total + 4 * GIB
    assert estimator.advice(large, need.held) == f"lower {setting}"


def test_a_replay_holds_twice_the_fits_and_the_rows_of_three_cuts():
    estimator = Estimator(DataShape(10**6, 1000, 10**7, True, True), 10**8)
    (rows, fits, *_), (more_rows, more_fits, *_) = (
        estimator.need(tiny_config({"stack.cold_share": 0, "split": split})).held
        for split in ("last-item", "time")
    )
    assert (rows.size, more_rows.size, more_fits.size) == (3e8, 7e8, 2 * fits.size)


@pytest.mark.skipif(sys.platform != "linux", reason="other systems do not hold to this limit")
def test_a_limit_on_the_address_space_counts_as_the_machines_memory(monkeypatch):
    monkeypatch.setattr("psutil.Process.rlimit", lambda process, resource: (12345, -1))
    assert machine_memory() == 12345


def aliases(levels, each):
    lines = [f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * each)}]" for n in range(1, levels)]
    return "\n".join(["a0: &a0 [x]", *lines])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        pytest.param(aliases(10, 10), "more than 50,000 values", id="aliases"),
        pytest.param(aliases(30, 1), "nested more than 20 deep", id="deep by aliases"),
        pytest.param("[" * 100_000, "nested more than 20 deep", id="deep"),
        pytest.param("1" + ":1" * 1000, "more than 1,000 characters", id="long value"),
        pytest.param("#" * 2**20 + "\n1", "larger than 1 MiB", id="large"),
        ("&a [*a]", "within its own anchor"),
        ("2024-13-45", "month must be in"),
        ("*missing", "not valid YAML"),
        ("!!bool maybe", "not valid YAML"),
        ("!!timestamp x", "not valid YAML"),
        ("!!int ''", "not valid YAML"),
    ],
)
def test_bad_yaml_gets_a_message_in_a_file_and_in_a_flag(tmp_path, text, message):
    (tmp_path / "settings.yaml").write_text(text)
    with pytest.raises(InputError, match=rf"settings\.yaml .*{message}"):
        load_config(file=tmp_path / "settings.yaml")
    with pytest.raises(InputError, match=f"--set seed .*{message}"):
        parse_overrides([f"seed={text}"])


def test_yaml_within_the_limits_is_read():
    merged = parse_yaml("a: &deep {depth: 3}\nb: {<<: *deep, width: 8}", "It")
    assert merged["b"] == {"depth": 3, "width": 8}
    deepest = "[" * MOST_DEPTH + "]" * MOST_DEPTH
    assert str(parse_yaml(deepest, "It")) == deepest


def test_a_key_of_endless_dots_gets_a_message():
    with pytest.raises(InputError, match="no setting"):
        load_config(overrides={"a." * 5000: 1})
