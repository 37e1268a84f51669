import json
import shutil
from dataclasses import replace

import pandas as pd
import pytest
import yaml
from filelock import FileLock

import bdecf
from bdecf.config import adapting
from bdecf.members.kinds import find_kind
from bdecf.training import fit_store
from bdecf.training.memory import GIB, check_memory
from bdecf.training.read import prepare
from bdecf.training.sources import Sources
from tests.support import (
    BRIEF,
    items_with_text,
    ratings,
    some_pairs,
    tiny_config,
    train,
    train_briefly,
)


@pytest.fixture
def copy(run, tmp_path):
    return shutil.copytree(run, tmp_path / "run")


def test_a_run_holds_what_it_promises_and_no_pickle(run):
    assert {"config.yaml", "metrics.json", "out_of_fold.parquet", "report.html"} <= {
        path.name for path in run.iterdir()
    }
    for fold in ("cut0", "fold0"):
        curve = fit_store.Fit.read(next(run.glob(f"fits/gaussian-{fold}-*"))).record.curve
        events = run.glob(f"tensorboard/gaussian-{fold}/*")
        assert sum(file.read_bytes().count(b"loss") for file in events) == len(curve) > 0
    assert {path.suffix for path in run.glob("model/[!.]*")} == {
        ".json",
        ".parquet",
        ".safetensors",
    }


def test_resuming_refits_only_what_is_missing_or_damaged(copy, model):
    (copy / "metrics.json").unlink()
    next(copy.glob("fits/laplace-*")).write_bytes(b"half a file")
    next(copy.glob("fits/ease-*")).unlink()
    kept = {file: file.stat().st_mtime_ns for file in copy.glob("fits/[agn]*")}
    resumed = train(out=copy, items=items_with_text())
    assert kept == {file: file.stat().st_mtime_ns for file in kept}
    pd.testing.assert_frame_equal(resumed.predict(some_pairs()), model.predict(some_pairs()))


def test_other_data_or_settings_are_refused(copy):
    with pytest.raises(bdecf.InputError, match="on other data"):
        train(ratings().iloc[1:], copy, items=items_with_text())
    with pytest.raises(bdecf.InputError, match="seed was 0, not 1"):
        train(out=copy, items=items_with_text(), seed=1)


def test_two_runs_on_one_folder_are_refused(copy):
    with FileLock(copy / ".lock"), pytest.raises(bdecf.InputError, match="Another run"):
        train(out=copy, items=items_with_text())


def test_a_folder_of_other_files_is_left_alone(tmp_path):
    (tmp_path / "config.yaml").write_text("mine")
    with pytest.raises(bdecf.InputError, match="holds other files"):
        train(out=tmp_path)
    assert (tmp_path / "config.yaml").read_text() == "mine"


def test_a_run_that_cannot_fit_names_the_setting():
    inputs = prepare(Sources(ratings()), tiny_config({"members.laplace.hidden": 10**6}))
    with pytest.raises(bdecf.InputError, match=r"lower members\.laplace\.hidden"):
        check_memory(inputs, True, 8 * GIB)
    assert 2 <= check_memory(prepare(Sources(ratings()), tiny_config()), True, 2 * GIB) <= 4


def test_a_fit_made_by_other_code_is_not_reused(copy, monkeypatch):
    (copy / "metrics.json").unlink()
    before = len(list(copy.glob("fits/ease-fold0-*")))
    version = fit_store.code_version
    monkeypatch.setattr(
        fit_store, "code_version", lambda kind: version(kind) + "!" * (kind == "ease")
    )
    train(out=copy, items=items_with_text())
    assert (before, len(list(copy.glob("fits/ease-fold0-*")))) == (1, 2)


def test_the_corrected_command_keeps_the_fits_that_a_divergence_left(tmp_path):
    def run(rate):
        members = {"als": BRIEF["members"]["als"], "wild": {"learning_rate": rate}}
        return train_briefly(ratings(), tmp_path, {"members": members, "stack.timed": 0})

    (tmp_path / "lost+found").mkdir()
    with pytest.raises(bdecf.TrainingError, match="wild diverged"):
        run(1e9)
    (kept,) = tmp_path.glob("fits/*")
    made = kept.stat().st_mtime_ns
    (old_curve := tmp_path / "tensorboard/wild-fold0/old").mkdir(parents=True)
    run(0.02)
    assert kept.stat().st_mtime_ns == made
    assert not old_curve.exists()
    assert list(tmp_path.glob("tensorboard/als-fold0/*"))
    saved = yaml.safe_load((tmp_path / "config.yaml").read_text())
    assert saved["members"]["wild"]["learning_rate"] == 0.02
    with pytest.raises(bdecf.InputError, match=r"learning_rate was 0\.02, not 0\.01"):
        run(0.01)


@pytest.mark.parametrize(
    "file", ["trainers/learner/losses.py", "model/objectives.py", "training/folds.py"]
)
def test_the_codes_version_covers_the_choice_of_hidden_rows(file, tmp_path, monkeypatch):
    monkeypatch.setattr(fit_store, "PACKAGE", tmp_path)
    before = fit_store.code_version.__wrapped__("als")
    (tmp_path / file).parent.mkdir(parents=True)
    (tmp_path / file).write_text("changed = True")
    assert fit_store.code_version.__wrapped__("als") != before


def test_an_unfinished_run_resumes_from_its_own_settings(copy, model, monkeypatch):
    """Though a default has changed since, and though the command gives no setting at all."""
    ease = replace(find_kind("ease"), defaults=lambda *_: {"l2": 12345.0})
    monkeypatch.setattr(adapting, "find_kind", lambda x: ease if x == "ease" else find_kind(x))
    stored, items = (copy / "config.yaml").read_text(), items_with_text()
    assert (
        train(out=copy, items=items).metrics["fits"]
        == json.loads((copy / "metrics.json").read_text())["fits"]
    )
    (copy / "metrics.json").unlink()
    resumed = bdecf.train(ratings(), copy, items=items, workers=0, verbose=False)
    assert (copy / "config.yaml").read_text() == stored
    pd.testing.assert_frame_equal(resumed.predict(some_pairs()), model.predict(some_pairs()))
