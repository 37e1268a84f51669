"""Nodes reach the driver's object store, and say so when they lack its folders."""

import os
import shutil
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest
import ray

from bdecf.config.run import RunSettings
from bdecf.distributed import capacity, shared_storage
from bdecf.distributed.environment import store_variables
from bdecf.distributed.jobs import Job, gather
from bdecf.distributed.search import run_searches
from bdecf.distributed.shared_storage import on_shared_storage
from bdecf.distributed.start import groups_of, open_mapper, open_workers
from bdecf.distributed.trials import Outcome, Search
from bdecf.errors import InputError
from tests.cluster.simulated import Simulated
from tests.support import ratings

ENDPOINT = "https://user:sesame@store.invalid"  # never connected to


def test_no_credential_is_passed_on(no_cloud, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", ENDPOINT)
    monkeypatch.setenv("AWS_SESSION_TOKEN", "testing")
    passed = store_variables()
    assert (passed["AWS_ENDPOINT_URL"], passed["AWS_DEFAULT_REGION"]) == (ENDPOINT, "us-west-2")
    assert "testing" not in passed.values()


@pytest.mark.slow
def test_the_stores_address_reaches_every_kind_of_worker_and_no_log(cluster, monkeypatch):
    def endpoint(*_):
        return os.environ.get("AWS_ENDPOINT_URL")

    def reporting(placement):
        yield [endpoint()]

    def attempt(placement, *_):
        yield Outcome(float(endpoint() == ENDPOINT), b"")

    monkeypatch.setenv("AWS_ENDPOINT_URL", ENDPOINT)
    jobs, trials = [Job("Reporting", reporting, ())], []
    with open_mapper(cluster.address, 1) as mapper, open_workers(cluster.address, 1) as pool:
        assert list(mapper(endpoint, [0])) == [ENDPOINT]
        assert gather(pool, jobs) == [[ENDPOINT]]
        with closing(groups_of(pool, 1)) as groups:
            groups.group = groups.group._replace(gpus=0, memory=10**8)  # NCCL takes no pretend GPU
            assert gather(groups, jobs) == [[ENDPOINT]]
        search = Search("a", {}, 0, 1, [])
        run_searches(
            [search], attempt, None, lambda x, _: trials.append(x), RunSettings(), 1, None, 10**8
        )
        assert "sesame" not in str(ray.get_runtime_context().runtime_env)
    assert trials[0].scores == [1.0]
    logs = [x for x in Path(cluster.head_node.get_logs_dir_path()).rglob("*") if x.is_file()]
    assert logs and not [file.name for file in logs if b"sesame" in file.read_bytes()]


def here(function, values):
    return map(function, values)


def test_a_node_that_lacks_the_data_is_found_before_any_task(tmp_path, monkeypatch):
    monkeypatch.setattr(shared_storage, "_on_workers_nodes", lambda function: [function()])
    with pytest.raises(InputError, match=r"does not share .*ratings\.parquet with the driver"):
        on_shared_storage(here, tmp_path / ".rows", tmp_path / "ratings.parquet")


def test_a_node_that_joins_later_with_a_folder_of_its_own_says_so(tmp_path, monkeypatch):
    monkeypatch.setattr(shared_storage, "_on_workers_nodes", lambda function: [function()])
    mapper = on_shared_storage(here, folder := tmp_path / "run" / ".rows", None)
    assert list(mapper(abs, [-1])) == [1]
    shutil.rmtree(folder)
    folder.mkdir()
    with pytest.raises(InputError, match=r"does not share .*run with the driver"):
        list(mapper(abs, [-1]))


def test_a_head_alone_asks_for_a_gpus_node_to_check(tmp_path, monkeypatch):
    cluster = Simulated({"head": {"CPU": 8}}, machines={"gpu": {"CPU": 8, "GPU": 1}})
    cluster.install(monkeypatch)
    grown = capacity.Capacity([capacity.Node(8, 0), capacity.Node(8, 1)])
    monkeypatch.setattr(capacity, "capacity", lambda: grown)
    with pytest.raises(InputError, match="does not share"):
        on_shared_storage(here, tmp_path / ".rows", tmp_path / "only-on-the-head.parquet")


@pytest.mark.slow
def test_a_run_on_the_drivers_own_disk_is_refused_before_it_reads(cluster, tmp_path):
    if not shutil.which("unshare") or subprocess.run(["unshare", "-rm", "true"]).returncode:
        pytest.skip("the driver needs a mount namespace")
    (disk := tmp_path / "disk").mkdir()
    ratings().assign(timestamp="never").to_parquet(data := tmp_path / "unreadable.parquet")
    own_disk = ["unshare", "-rm", "sh", "-c", 'mount -t tmpfs none "$0" && exec "$@"', disk]
    train = [sys.executable, "-m", "bdecf", "train", data, "--out", disk / "run"]
    flags = ["--address", cluster.address, "--set", "partition_rows=800"]
    done = subprocess.run([*own_disk, *train, *flags], capture_output=True, text=True)
    assert f"does not share {disk / 'run'} with the driver" in done.stderr
    assert done.returncode and not list(disk.iterdir())
