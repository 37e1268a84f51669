import pytest
import ray
import yaml
from ray.autoscaler._private.util import prepare_config, validate_config

from bdecf.distributed.capacity import (
    Capacity,
    Node,
    Slots,
    capacity,
    plan,
    plan_group,
    with_growth,
)
from bdecf.errors import TrainingError
from tests.support import ROOT

HEAD = Node(cpus=8, gpus=0)


LAUNCHERS = ["aws", "own-machines"]


def launcher(name):
    return yaml.safe_load((ROOT / "cluster" / f"{name}.yaml").read_text())


@pytest.mark.parametrize("name", LAUNCHERS)
def test_a_cluster_file_is_valid_and_replaces_rays_defaults(name, monkeypatch):
    monkeypatch.chdir(ROOT)
    config = prepare_config(launcher(name))
    validate_config(config)
    commands = str([value for key, value in config.items() if key.endswith("commands")])
    assert "--dashboard-host=127.0.0.1" in commands
    assert "latest" not in commands
    assert "0.0.0.0" not in commands


@pytest.mark.parametrize(
    ("nodes", "jobs", "slots"),
    [
        ([HEAD], 12, Slots(8, 1, 0)),
        ([HEAD], 3, Slots(3, 1, 0)),
        ([HEAD, Node(32, 8), Node(32, 8)], 12, Slots(12, 1, 1)),
        ([HEAD, Node(16, 2)], 8, Slots(8, 1, 0.25)),
        ([HEAD, Node(16, 4)], 5, Slots(8, 1, 0.5)),  # five halves would leave a card idle
        ([Node(2, 4)], 4, Slots(4, 0.5, 1)),
    ],
)
def test_every_card_is_used_before_any_is_shared(nodes, jobs, slots):
    assert plan(Capacity(nodes), jobs, threads=1) == slots


def test_what_an_autoscaler_can_add_counts():
    cluster = with_growth([HEAD], launcher("aws"))
    assert plan(cluster, 10, 1) == Slots(10, 1, 0.2)  # two machines hold the ten learners
    with pytest.raises(TrainingError, match=r"needs 16 GPUs.* room for 2"):
        plan_group(cluster, 16, 1)


@pytest.mark.parametrize(("address", "cards"), [("192.0.2.10", 2), ("127.0.0.1", 0), ("::1", 0)])
def test_a_ray_on_loopback_cannot_grow_even_on_a_head(address, cards, tmp_path, monkeypatch):
    (tmp_path / "ray_bootstrap_config.yaml").write_text(yaml.safe_dump(launcher("aws")))
    monkeypatch.setenv("HOME", str(tmp_path))
    head = {"Alive": True, "NodeManagerAddress": address, "Resources": {"CPU": 8}}
    monkeypatch.setattr(ray, "nodes", lambda: [head])
    assert capacity().cards == cards


def test_machines_of_unknown_size_are_waited_for():
    config = prepare_config(launcher("own-machines"))
    assert with_growth([HEAD, HEAD], config).open_ended
    assert not with_growth([HEAD] * 3, config).open_ended


def test_more_threads_than_any_node_has_are_refused():
    with pytest.raises(TrainingError, match=r"needs 9 CPUs.* largest has 8"):
        plan(Capacity([HEAD, HEAD]), 1, 9)
