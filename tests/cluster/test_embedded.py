"""The Ray that starts when there is no address."""

import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pytest

from bdecf.training.run_folder import RunFolder
from tests.support import ROOT, items_with_text, ratings, some_pairs, start, train, wait_for

needs_two_cores = pytest.mark.skipif((os.cpu_count() or 1) < 2, reason="needs two cores")


def alive(processes):
    return [p for p in processes if p.is_running() and p.status() != psutil.STATUS_ZOMBIE]


def test_two_workers_give_the_scores_of_none_and_leave_no_process(model):
    before = set(psutil.Process().children(recursive=True))
    on_ray = train(items=items_with_text(), workers=2)
    assert on_ray.predict(some_pairs()).equals(model.predict(some_pairs()))
    wait_for(lambda: not alive(set(psutil.Process().children(recursive=True)) - before), seconds=20)


@pytest.mark.slow
def test_lists_for_everyone_spread_over_ray_and_land_in_the_users_home(
    cli, run, model, tmp_path, monkeypatch
):
    monkeypatch.setenv("HOME", str(tmp_path))
    assert cli("recommend", run, "--all", "--workers", 1, "--out=~/lists.parquet").code == 0
    pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / "lists.parquet"), model.recommend())


@needs_two_cores
@pytest.mark.slow
def test_two_data_parallel_workers_match_one_with_the_same_batch(tmp_path):
    exact = {"members": {"solo": {"precision": "fp32", "batch_users": 12, "dropout": 0.1}}}
    one = train(settings=exact)
    two = train(out=tmp_path, settings=exact | {"gpus_per_member": 2}, workers=None)
    assert two.metrics["fits"][0]["worker"].endswith("and 1 more")
    np.testing.assert_allclose(*(m.predict(some_pairs())["score"] for m in (two, one)), atol=0.01)
    assert not list(tmp_path.glob("fits/*.checkpoint"))


@needs_two_cores
@pytest.mark.slow
def test_data_parallel_workers_learn_from_partitions_of_their_own(tmp_path, small_sample):
    ratings().to_parquet(data := tmp_path / "ratings.parquet", row_group_size=400)
    settings = {"partition_rows": 800, "stack.timed": 0}
    settings["members"] = {"solo": {"resample": "none"}}  # random weights would blur the loss
    together = train(data, None, settings | {"gpus_per_member": 2}, workers=None, test=False)
    alone = train(data, None, settings, test=False)
    (two,), (one,) = (model.metrics["fits"] for model in (together, alone))
    assert "and 1 more" in two["worker"] and len(two["curve"]) < len(one["curve"])
    last = [np.mean([epoch["loss"] for epoch in fit["curve"][-3:]]) for fit in (two, one)]
    assert last[0] == pytest.approx(last[1], rel=0.1) and last[0] < two["curve"][0]["loss"]
    scores = [model.predict(some_pairs())["score"] for model in (together, alone)]
    assert np.corrcoef(scores)[0, 1] > 0.7


def test_it_listens_on_loopback_and_ctrl_c_leaves_no_process(files, tmp_path):
    flags = ("--config", files.config, "--set", "learner.epochs=9999", "--workers", 1)
    driver = start(
        *("train", files.ratings, "--out", tmp_path, *flags),
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    try:
        wait_for((tmp_path / "tensorboard").exists, driver)
        family = psutil.Process(driver.pid).children(recursive=True)
        hosts = {
            end.ip
            for p in alive(family)
            for c in p.net_connections()
            for end in (c.laddr, c.raddr)
            if end
        }
    finally:
        driver.send_signal(signal.SIGINT)
    assert "Traceback" not in driver.communicate(timeout=60)[1]
    assert driver.returncode != 0
    assert hosts
    assert hosts <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}
    wait_for(lambda: not alive(family), seconds=20)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("number", "send"),
    [(signal.SIGTERM, os.kill), (signal.SIGTERM, os.killpg), (signal.SIGKILL, os.kill)],
    ids=["SIGTERM", "SIGTERM to the group", "SIGKILL"],
)
def test_a_signal_leaves_no_process_and_no_temporary_folder(files, tmp_path, number, send):
    flags = ("--config", files.config, "--set", "learner.epochs=9999", "--workers", 1)
    with tempfile.TemporaryDirectory() as temp:
        driver = start(
            *("train", files.ratings, "--out", tmp_path, *flags),
            env=os.environ | {"TMPDIR": temp},
            start_new_session=True,
        )
        try:
            wait_for((tmp_path / "tensorboard").exists, driver)
            family = psutil.Process(driver.pid).children(recursive=True)
            assert list(Path(temp).glob("bdecf-*"))
        finally:
            send(driver.pid, number)
        printed = driver.communicate(timeout=60)[1]
        wait_for(lambda: not alive(family), seconds=20)
        assert not list(Path(temp).glob("bdecf-*"))
    if number == signal.SIGTERM:
        assert driver.returncode == 143
        assert printed.splitlines()[-1].startswith("Stopped by SIGTERM")
        assert "Traceback" not in printed
        assert "PC: @" not in printed


@pytest.mark.slow
def test_the_submitted_script_runs_from_any_folder(files, tmp_path):
    script = tmp_path / "train_ensemble.py"
    script.write_text((ROOT / "scripts" / script.name).read_text())
    flags = ["--data", files.ratings, "--config", files.config, "--out", "out", "--workers", "0"]
    done = subprocess.run([sys.executable, script, *flags], cwd=tmp_path, capture_output=True)
    assert b"ray rsync-down" in done.stderr
    assert RunFolder(tmp_path / "out" / "ratings").is_finished
