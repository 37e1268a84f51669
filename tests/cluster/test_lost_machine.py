"""A machine with several workers vanishes, under Ray's own health checks.

Calls to it then fail for many seconds while it still counts as alive.
"""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest

from bdecf.config.run import RunSettings
from bdecf.config.space import Range
from bdecf.distributed.jobs import Job, gather
from bdecf.distributed.search import run_searches
from bdecf.distributed.session import ray_session
from bdecf.distributed.start import groups_of, open_mapper, open_workers
from bdecf.distributed.trials import Outcome, Search
from tests.cluster.nodes import SMALL, head_alone, pull_the_plug
from tests.support import wait_for

pytestmark = pytest.mark.slow
WORKERS = 4


@pytest.fixture(scope="module")
def cluster():
    with head_alone() as cluster:
        cluster.add_node(num_cpus=WORKERS, num_gpus=0, **SMALL)
        yield cluster


@pytest.fixture
def lose(cluster, tmp_path):
    """Ends the only node, leaves the file `lost` to say so, and starts another."""

    def strike():
        (node,) = cluster.worker_nodes
        pull_the_plug(cluster, node)
        (tmp_path / "lost").touch()
        cluster.add_node(wait=False, num_cpus=WORKERS, num_gpus=0, **SMALL)

    return strike


def test_a_job_is_not_run_again_on_the_lost_machines_idle_workers(cluster, lose, tmp_path, caplog):
    def meet(placement, number):
        (tmp_path / f"up-{number}").touch()
        while len(list(tmp_path.glob("up-*"))) < WORKERS:
            time.sleep(0.1)
        yield number

    def job(placement):
        if not (tmp_path / "lost").exists():
            yield "started"
            time.sleep(600)
        yield "done"

    reports = []
    with open_workers(cluster.address, None) as pool:
        gather(pool, [Job("Warming", meet, (number,)) for number in range(WORKERS)])
        for _, report in pool.run([Job("Member long", job, ())]):
            reports.append(report)
            if report == "started":
                lose()
    assert reports == ["started", "done"]
    assert caplog.text.count("Lost Member long") == 1


def test_it_is_no_failure_of_a_data_parallel_job(cluster, lose, tmp_path, monkeypatch):
    def job(placement):
        if not (tmp_path / "lost").exists():
            yield "started"
            time.sleep(600)
        yield "done"

    monkeypatch.setattr("bdecf.distributed.pool.ATTEMPTS", 1)
    reports = []
    with open_workers(cluster.address, None) as pool, closing(groups_of(pool, 2)) as groups:
        for _, report in groups.run([Job("Member wide", job, ())]):
            reports.append(report)
            if report == "started":
                lose()
    assert reports == ["started", "done"]


def test_its_reading_is_done_again(cluster, lose, tmp_path):
    def square(number):
        if number >= 2 and not (tmp_path / "lost").exists():
            (tmp_path / f"stalled-{number}").touch()
            time.sleep(600)
        return number**2

    # Ray adds a node only from the main thread.
    with open_mapper(cluster.address, None) as mapper, ThreadPoolExecutor(1) as background:
        done = background.submit(lambda: list(mapper(square, range(6))))
        wait_for(lambda: len(list(tmp_path.glob("stalled-*"))) > 1 or done.done(), seconds=300)
        lose()
        assert done.result() == [0, 1, 4, 9, 16, 25]


def test_it_is_no_failure_of_a_trial(cluster, lose, tmp_path, monkeypatch):
    """The first trial loses two machines, and may fail only once."""

    def attempt(placement, folder, search, changes):
        if not changes and len(list(Path(folder).glob("loss-*"))) < 2:
            Path(folder, "stalled").touch()
            time.sleep(600)
        yield Outcome(1.0, b"")

    def lose_twice(done):
        for loss in range(2):
            wait_for(lambda: (tmp_path / "stalled").exists() or done.done(), seconds=300)
            (tmp_path / "stalled").unlink(missing_ok=True)
            (tmp_path / f"loss-{loss}").touch()
            lose()

    monkeypatch.setattr("bdecf.distributed.search.RERUNS", 1)
    search, trials = Search("a", {"x": Range(low=0.0, high=1.0)}, 0, 3, []), []
    arguments = [search], attempt, tmp_path, lambda x, _: trials.append(x), RunSettings(), 2, None
    with ray_session(cluster.address), ThreadPoolExecutor(1) as background:
        lose_twice(done := background.submit(run_searches, *arguments))
        done.result()
    assert [trial.state for trial in trials] == ["complete"] * 3
