import json
from itertools import pairwise

import pytest

from bdecf.config.loading import load_config
from bdecf.evaluation.bootstrap import Estimate
from bdecf.paper.claims import _direction
from bdecf.paper.experiments import variants
from bdecf.paper.reproduction import reproduce
from bdecf.report.reproduction import findings

KEPT = ("gaussian-1", "laplace-2")
SMALL = {f"members.{name}": None for name in load_config("paper").members if name not in KEPT} | {
    "learner": {"width": 8, "hidden": 8, "history": 8, "views": 2, "head_targets": 2},
    "learner.max_steps": 2,
    "stack": {"steps": 2, "sampled": 4},
}


@pytest.fixture(scope="module")
def folder(files, tmp_path_factory):
    folder = tmp_path_factory.mktemp("paper")
    reproduce(folder, [str(files.ratings)], None, 2, SMALL, None, 0)
    return folder


def test_the_switches_lead_from_paper_to_default_and_each_changes_something():
    configs = [variant.config({}, 0) for variant in variants("switches")]
    assert all(a.model_dump() != b.model_dump() for a, b in pairwise(configs))
    default = load_config()
    assert configs[0].members == load_config("paper").members
    assert (configs[-1].members, configs[-1].stack) == (default.members, default.stack)
    assert configs[-4].members == default.learners


@pytest.mark.slow
def test_every_experiment_is_reported_from_its_runs(folder):
    sections = {section.title.removesuffix(", ratings"): section for section in findings(folder)}
    assert list(sections) == [
        "Claims",
        "Table II",
        "Ablations",
        "From paper to default",
        "Less data",
        "Uncertainty",
        "Pruning",
    ]
    runs = [json.loads(file.read_text()) for file in folder.glob("*/paper-seed*/metrics.json")]
    hits = [run["test"]["sampled"]["popularity"]["HR@10"] * run["test"]["cases"] for run in runs]
    table = sections["Table II"].tables[0].set_index("model")
    assert len(runs) == 2
    assert table["HR@10"]["popularity"] == pytest.approx(
        sum(hits) / sum(run["test"]["cases"] for run in runs)
    )


@pytest.mark.slow
def test_runs_that_differ_only_in_the_stack_share_their_fits(folder):
    def fits(variant):
        return json.loads((folder / "ratings" / variant / "metrics.json").read_text())["fits"]

    assert fits("meta-depth-4-seed0") == fits("paper-seed0") != fits("cosine-seed0")


@pytest.mark.slow
def test_the_command_resumes_without_work_and_writes_a_report(folder, files, cli):
    before = {file: file.stat().st_mtime_ns for file in folder.rglob("*.parquet")}
    settings = [f"--set={key}={json.dumps(value)}" for key, value in SMALL.items()]
    flags = ("--data", files.ratings, "--experiment", "pruning", "--workers", 0)
    done = cli("reproduce", "--out", folder, *flags, *settings)
    assert "Pruning 20% loses little" in done.out
    assert "Table II" in (folder / "report.html").read_text("utf-8")
    assert before == {file: file.stat().st_mtime_ns for file in folder.rglob("*.parquet")}


def test_a_claim_holds_only_if_its_whole_interval_does():
    found = [_direction(Estimate(0, *ends), 0) for ends in ((1, 2), (-1, 2), (-2, -1))]
    assert found == ["yes", "unclear", "reversed"]
