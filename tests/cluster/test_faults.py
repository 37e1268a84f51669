"""Placement and faults on three nodes. Every run must end with an undisturbed run's scores."""

import os
import time
from pathlib import Path

import psutil
import pytest
import ray
import torch

import bdecf
from bdecf.config.run import RunSettings
from bdecf.config.space import Range
from bdecf.distributed.capacity import Slots
from bdecf.distributed.jobs import Job, gather
from bdecf.distributed.search import run_searches
from bdecf.distributed.session import ray_session
from bdecf.distributed.start import open_workers
from bdecf.distributed.trials import Outcome, Search
from bdecf.recommender import Recommender
from bdecf.training.progress import Progress
from bdecf.training.run import launch
from bdecf.training.run_folder import RunFolder
from bdecf.training.sources import Sources
from tests.support import ratings, some_pairs, start, tiny_config, train, wait_for

LEARNERS = {"members": {f"learner-{n}": {"depth": n % 2, "epochs": 4 + 2 * n} for n in range(4)}}


def scores(model):
    return model.predict(some_pairs())["score"].tolist()


@pytest.fixture(scope="module")
def undisturbed():
    return scores(train(settings=LEARNERS))


class Saboteur(Progress):
    """Strikes once, as the longest fit reports its first epoch."""

    def __init__(self, strike):
        super().__init__()
        self.strike = strike

    def epoch(self, fit, done, epochs, figures):
        if fit == "learner-3 (cut0)" and self.strike:
            self.strike = self.strike() and None


def disturbed(cluster, folder, strike, workers=None):
    config, run = tiny_config(LEARNERS), RunFolder(folder)
    return Recommender(
        launch(Sources(ratings()), config, run, cluster.address, workers, Saboteur(strike))
    )


def two_on_a_gpu(cluster, jobs, threads, most_on_a_card=2, *_):
    """The nodes have too few CPUs for the real plan to share a GPU."""
    sharing = min(2, most_on_a_card)
    return Slots(4 * sharing, 0.25, 1 / sharing)


def busy_workers():
    descendants = psutil.Process().children(recursive=True)
    return [p for p in descendants if p.is_running() and "ray::Worker.run" in "".join(p.cmdline())]


@pytest.mark.slow
def test_each_learner_gets_its_own_gpu_on_a_ray_that_the_user_started(cluster, undisturbed):
    with ray_session(cluster.address):
        model = train(settings=LEARNERS, workers=None)
        assert ray.is_initialized()
    fits = model.metrics["fits"]
    for fold in ("cut0", "fold0"):
        workers = [fit["worker"].split("/") for fit in fits if fit["fold"] == fold]
        assert sorted(card for _, card, _ in workers) == ["gpu0", "gpu0", "gpu1", "gpu1"]
        assert len({process for _, _, process in workers}) == 4
    assert scores(model) == undisturbed


@pytest.mark.slow
def test_a_killed_worker_costs_only_its_fit(cluster, undisturbed, tmp_path, caplog):
    model = disturbed(cluster, tmp_path, lambda: busy_workers()[0].kill(), workers=1)
    assert caplog.text.count("Lost Member learner-3") == 1
    assert scores(model) == undisturbed


@pytest.mark.slow
def test_a_killed_driver_resumes_and_keeps_its_fits(cluster, undisturbed, files, tmp_path):
    flags = ("--config", files.config, "--set", f"members={LEARNERS['members']}", "--workers", 1)
    driver = start("train", files.ratings, "--out", tmp_path, "--address", cluster.address, *flags)
    wait_for(lambda: list(tmp_path.glob("fits/learner*")), driver)
    driver.kill()
    driver.communicate()
    finished = {file: file.stat().st_mtime_ns for file in tmp_path.glob("fits/learner*")}
    assert len(finished) < 4
    model = train(files.ratings, tmp_path, LEARNERS, address=cluster.address, workers=1)
    assert finished == {file: file.stat().st_mtime_ns for file in finished}
    assert scores(model) == undisturbed


@pytest.mark.slow
def test_a_job_that_keeps_failing_is_named_once_the_others_finish(cluster, tmp_path):
    def fail(placement, log):
        with Path(log).open("a") as file:
            file.write("x")
        yield 1 / 0

    def succeed(placement):
        yield 7

    jobs = [Job("Member bad", fail, (tmp_path / "log",), 9), Job("good", succeed, ())]
    reports = []
    with open_workers(cluster.address, 2) as pool, pytest.raises(bdecf.TrainingError) as raised:
        for _, report in pool.run(jobs):
            reports.append(report)
    assert "Member bad failed 3 times. ZeroDivisionError" in str(raised.value)
    assert (reports, (tmp_path / "log").read_text()) == ([7], "xxx")


@pytest.mark.slow
def test_a_request_that_can_never_be_met_is_refused_with_the_numbers(cluster):
    with pytest.raises(bdecf.TrainingError, match=r"needs 8 GPUs.* room for 4"):
        train(settings={"gpus_per_member": 8}, address=cluster.address, workers=None)


@pytest.mark.slow
def test_jobs_that_fill_a_card_run_again_with_fewer_on_it(cluster, tmp_path, caplog, monkeypatch):
    def hungry(placement, folder, number):
        card = Path(folder, f"{os.getppid()}-{placement.card}")
        card.mkdir(exist_ok=True)
        (mine := card / str(number)).touch()
        time.sleep(2)
        crowded = len(list(card.iterdir())) > 1
        time.sleep(0.5)
        mine.unlink()
        if crowded:
            raise torch.OutOfMemoryError
        yield number

    monkeypatch.setattr("bdecf.distributed.pool.plan", two_on_a_gpu)
    with open_workers(cluster.address, None) as pool:
        jobs = [Job(f"Job {number}", hungry, (tmp_path, number)) for number in range(16)]
        assert gather(pool, jobs) == list(range(16))
    assert "at most 1 jobs on a GPU" in caplog.text


@pytest.mark.slow
def test_a_trial_that_fills_a_shared_gpu_is_not_recorded_as_failed(cluster, caplog, monkeypatch):
    def attempt(placement, trial_data, search, changes):
        if changes and ray.get_runtime_context().get_assigned_resources()["GPU"] < 1:
            raise RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate`")
        yield Outcome(1.0, b"")

    monkeypatch.setattr("bdecf.distributed.search.plan", two_on_a_gpu)
    search, trials = Search("a", {"x": Range(low=0.0, high=1.0)}, 0, 4, []), []
    with ray_session(cluster.address):
        run_searches([search], attempt, None, lambda x, _: trials.append(x), RunSettings(), 1, 600)
    assert [(trial.number, trial.state) for trial in trials] == [(n, "complete") for n in range(4)]
    assert caplog.text.count("At most 1 will now share a GPU") == 1


@pytest.mark.slow
def test_members_that_need_no_card_run_on_the_cpus_beside_it(cluster, tmp_path):
    def waiting(placement, flag):
        deadline = time.monotonic() + 120
        while not Path(flag).exists() and time.monotonic() < deadline:
            time.sleep(0.1)
        yield placement.card

    def raising(placement, flag):
        Path(flag).touch()
        yield placement.card

    node, flag = cluster.add_node(num_cpus=1, object_store_memory=100 << 20), tmp_path / "flag"
    jobs = [Job("learner", waiting, (flag,), 9) for _ in range(4)]
    try:
        with open_workers(cluster.address, None) as pool:
            *cards, other = gather(pool, [*jobs, Job("trend", raising, (flag,), wants_card=False)])
    finally:
        cluster.remove_node(node)
    assert (None in cards, other) == (False, None)


@pytest.mark.slow
def test_a_lost_node_costs_only_its_fits(cluster, undisturbed, tmp_path, caplog):
    def remove_its_node():
        raylet = busy_workers()[0].ppid()
        for node in list(cluster.worker_nodes):
            if node.all_processes["raylet"][0].process.pid == raylet:
                cluster.remove_node(node, allow_graceful=False)

    model = disturbed(cluster, tmp_path, remove_its_node, workers=1)
    assert len(cluster.worker_nodes) == 1
    assert caplog.text.count("Lost Member learner-3") == 1
    assert scores(model) == undisturbed
