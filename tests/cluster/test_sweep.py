from types import SimpleNamespace

import numpy as np
import pandas as pd
import psutil
import pytest
import yaml
from ray.tune.schedulers import ASHAScheduler

from bdecf.config.loading import load_config
from bdecf.config.space import Range
from bdecf.distributed.routing import RoutingSearcher, Study
from bdecf.distributed.trials import RUNGS, Search, Trial
from tests.support import start, wait_for

SPACE = {
    "trials": 7,
    "search": {
        "learner": {
            "learning_rate": {"low": 1e-4, "high": 0.05, "log": True},
            "half_lives": [[1], [2, 8]],
        },
        "stack": {"depth": [0, 1]},
    },
}


@pytest.mark.slow
def test_a_sweep_survives_a_kill_and_writes_a_config_for_train(cli, files, tmp_path):
    out, space = tmp_path / "sweep", tmp_path / "space.yaml"
    space.write_text(yaml.safe_dump(SPACE))
    command = ("tune", files.ratings, "--config", files.config, "--space", space, "--out", out)
    driver = start(*command, "--workers", 1)
    wait_for(lambda: len(list(out.glob("trials/*.json"))) >= 4, driver)
    for process in [driver, *psutil.Process(driver.pid).children(recursive=True)]:
        process.kill()
    driver.communicate()
    finished = {file: file.stat().st_mtime_ns for file in out.glob("trials/*.json")}
    assert len(finished) < 14

    assert cli(*command, "--workers", 1).code == 0
    assert finished == {file: file.stat().st_mtime_ns for file in finished}
    trials = pd.read_csv(out / "trials.csv")
    assert trials.groupby("search").size().to_dict() == {"gaussian": 7, "laplace": 7, "stack": 7}
    assert set(trials["state"]) == {"complete", "stopped"}
    assert not trials["learning_rate"].dropna().duplicated().any()
    page = (out / "report.html").read_text("utf-8")
    assert "Best score so far" in page
    assert "NDCG@10 (catalogue)" in page

    assert "Gain against compute" in page
    complete = trials[(trials["state"] == "complete") & (trials["search"] != "stack")]
    kept = {f"{x.search}.{x.trial}" for x in complete.itertuples() if x.trial}
    assert {file.stem for file in out.glob("scores/*.*.safetensors")} == kept

    best = load_config(file=out / "best.yaml")
    assert best == load_config(file=out / "run/config.yaml")
    for name, learner in best.learners.items():
        search = name.partition("-")[0]
        rates = complete["learning_rate"][complete["search"] == search].fillna(0.02)
        assert (rates - learner.learning_rate).abs().min() < 1e-9
        assert (learner.prior, learner.depth) == (search, int(search == "gaussian"))
    flags = ("--config", out / "best.yaml", "--workers", 0, "--out", tmp_path / "run")
    assert cli("train", files.ratings, *flags).code == 0


def test_each_search_has_its_own_rungs_which_a_resumed_sweep_remembers():
    def study(level):
        done = [Trial("a", n, {"x": 0.5}, "complete", [level] * 3) for n in (1, 2, 3)]
        return Study(Search("a", {"x": Range(low=0.0, high=1.0)}, 0, 9, done))

    middling = Trial("a", 4, {"x": 0.1}, scores=[0.5, 0.5])
    for rung in (0, 1):
        assert study(0.2).passes(middling, rung)
        assert not study(0.8).passes(middling, rung)


@pytest.mark.parametrize("resumed", [False, True])
def test_trials_stop_where_tunes_asha_would_stop_them(resumed):
    rng, axes = np.random.default_rng(0), {"x": Range(low=0.0, high=1.0)}
    asha = ASHAScheduler("rung", "score", "max", max_t=RUNGS[-1], reduction_factor=3)
    study, finished = Study(Search("a", axes, 0, 40, [])), []
    for number in range(1, 40):
        if resumed:
            study = Study(Search("a", axes, 0, 40, finished))
        trial, theirs = Trial("a", number, {"x": 0.5}, "complete"), SimpleNamespace(trial_id=number)
        asha.on_trial_add(None, theirs)
        for rung, score in enumerate(rng.integers(8, size=2) / 8):  # coarse, so that some tie
            trial.scores.append(score)
            decision = asha.on_trial_result(None, theirs, {"rung": RUNGS[rung], "score": score})
            assert study.passes(trial, rung) == (decision == asha.CONTINUE)
            if decision == asha.STOP:
                trial.state = "stopped"
                break
        finished.append(trial)
    assert {len(trial.scores) for trial in finished} == {1, 2}


def test_a_slow_encoder_is_compared_only_with_its_like():
    quick = [Trial("a", n, {"encoder": "recency"}, "complete", [0.9] * 3) for n in (1, 2, 3)]
    study = Study(Search("a", {"encoder": ["recency", "attention"]}, 0, 9, quick))
    assert not study.passes(Trial("a", 4, {"encoder": "recency"}, scores=[0.5]), 0)
    assert study.passes(Trial("a", 5, {"encoder": "attention"}, scores=[0.2]), 0)
    assert not study.passes(Trial("a", 6, {"encoder": "attention"}, scores=[0.1]), 0)


def test_searches_that_are_cheap_or_have_found_something_get_more_trials():
    def search(name, seconds, score):
        done = [Trial(name, 0, {}, "complete", [score], seconds)]
        return Search(name, {"x": Range(low=0.0, high=1.0)}, 0, 100, done)

    searcher = RoutingSearcher(
        [search("plain", 15, 0), search("cheap", 3, 0), search("good", 15, 0.1)]
    )
    for number in range(37):
        searcher.suggest(str(number))
    begun = {name: study.begun for name, study in searcher.studies.items()}
    assert begun == {"plain": 5, "cheap": 10, "good": 25}


def test_trial_0_and_a_rerun_pass_whatever_has_come_since():
    study = Study(Search("a", {"x": Range(low=0.0, high=1.0)}, 0, 9, []))
    rerun = Trial("a", 1, {}, scores=[0.2])
    assert study.passes(rerun, 0)
    assert study.passes(Trial("a", 2, {}, scores=[0.9]), 0)
    assert not study.passes(Trial("a", 3, {}, scores=[0.2]), 0)
    assert study.passes(rerun, 0)
    assert study.passes(Trial("a", 0, {}, scores=[0.1]), 0)
