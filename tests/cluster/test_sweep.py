import pandas as pd
import psutil
import yaml

from bdecf.config.loading import load_config
from bdecf.config.space import Range
from bdecf.distributed.routing import Study
from bdecf.distributed.trials import Search, Trial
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
    assert "Best score so far" in (out / "report.html").read_text("utf-8")

    best = load_config(file=out / "best.yaml")
    assert [(m.prior, m.depth) for m in best.learners.values()] == [("gaussian", 1), ("laplace", 0)]
    complete = trials[trials["state"] == "complete"].fillna({"learning_rate": 0.02})
    for name, learner in best.learners.items():
        own = complete[complete["search"] == name]
        assert abs(learner.learning_rate - own["learning_rate"][own["score"].idxmax()]) < 1e-9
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
