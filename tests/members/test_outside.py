"""The example package's member goes through every stage, with no edit to bdecf."""

import json
import os
import shutil
import subprocess
import sys

import pandas as pd
import pytest
import yaml

import bdecf
from tests.support import ROOT, ratings

EXAMPLE = ROOT / "examples" / "outside-member"
SETTINGS = {
    "members": {"als": {"kind": "als", "factors": 4, "epochs": 1}, "popular": {"kind": "count"}},
    "stack": {"steps": 10, "retrieved": 8, "sampled": 16, "shortlist": 20},
}


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    """Runs Python with the example installed, in a folder that holds ratings and settings."""
    folder = tmp_path_factory.mktemp("outside")
    source = shutil.copytree(EXAMPLE, folder / "source")
    install = ["pip", "install", "--no-index", "--no-build-isolation", "--target", "site", source]
    subprocess.run([sys.executable, "-m", *install], cwd=folder, check=True, capture_output=True)
    ratings().to_csv(folder / "ratings.csv", index=False)
    (folder / "settings.yaml").write_text(yaml.safe_dump(SETTINGS))
    (folder / "space.yaml").write_text("search: {popular: {smoothing: [0.5, 2.0]}}\ntrials: 2")
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, [folder / "site", ROOT]))}

    def call(*arguments):
        command = [sys.executable, *arguments]
        done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr

    call.folder = folder
    return call


def commands(*lines):
    return "-c", "from bdecf.cli.main import main\n" + "\n".join(
        f"main({x.split()})" for x in lines
    )


def test_it_passes_the_contract_in_under_sixty_lines(python):
    python("-m", "pytest", "source/test_count.py")
    assert len((EXAMPLE / "bdecf_count.py").read_text().splitlines()) < 60


def test_it_is_stacked_saved_and_served_and_named_when_it_is_missing(python):
    python(
        *commands(
            "train ratings.csv --config settings.yaml --workers 0 --out run",
            "recommend run --user u0 --out lists.csv",
        )
    )
    figures = json.loads((python.folder / "run/metrics.json").read_text())["test"]["sampled"]
    assert figures["popular"]["HR@10"] == pytest.approx(figures["popularity"]["HR@10"], abs=0.03)
    assert len(pd.read_csv(python.folder / "lists.csv")) == 10

    (python.folder / "run/model/bdecf_count.py").write_text("raise SystemExit")
    with pytest.raises(bdecf.InputError, match=r"'count'\. Install the package 'bdecf-count'"):
        bdecf.load(python.folder / "run")


@pytest.mark.slow
def test_it_is_tuned_and_trained_on_ray(python):
    python(
        *commands(
            "tune ratings.csv --config settings.yaml --space space.yaml --workers 1 --out sweep",
            "train ratings.csv --config sweep/best.yaml --workers 1 --out tuned",
        )
    )
    assert pd.read_csv(python.folder / "sweep/trials.csv")["score"].notna().sum() == 2
    fits = json.loads((python.folder / "tuned/metrics.json").read_text())["fits"]
    assert not next(fit for fit in fits if fit["member"] == "popular")["worker"].endswith("/0")
