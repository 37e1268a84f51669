import errno
import json
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

import bdecf
from bdecf.model import storage
from tests.support import ROOT, some_pairs

RELEASED = sorted((ROOT / "tests" / "released").glob("format-*"))


@pytest.fixture
def folder(run, tmp_path):
    return shutil.copytree(run / "model", tmp_path / "model")


def scores(model):
    return model.predict(some_pairs())["score"].tolist()


def test_every_format_has_a_released_model():
    versions = {int(folder.name.split("-")[1]) for folder in RELEASED}
    assert versions == set(range(1, storage.FORMAT_VERSION + 1))


@pytest.mark.parametrize("released", RELEASED, ids=lambda folder: folder.name)
def test_a_released_model_opens_and_scores_as_it_did(released):
    expected, model = pd.read_csv(released / "expected.csv"), bdecf.load(released / "model")
    found = model.recommend(expected["user"].unique(), k=5)[list(expected)]
    pd.testing.assert_frame_equal(found, expected, check_dtype=False, atol=1e-3)


def test_the_model_folder_alone_serves_without_ray(folder, model):
    program = (
        "import bdecf, sys; print(*bdecf.load(sys.argv[1]).recommend(['u0'])['item']);"
        "assert 'ray' not in sys.modules"
    )
    printed = subprocess.check_output([sys.executable, "-c", program, folder], text=True)
    assert printed.split() == model.recommend(["u0"])["item"].tolist()


def test_whoever_may_read_the_manifest_may_read_the_whole_run(run):
    files = [*run.glob("model/*"), *run.rglob("*.safetensors")]
    assert {file.stat().st_mode for file in files} == {(run / "model/manifest.json").stat().st_mode}


def test_a_full_disk_leaves_the_last_model_whole(folder, model, monkeypatch):
    def full(content, path):
        Path(path).write_bytes(b"half")
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(storage, "save_arrays", full)
    with pytest.raises(bdecf.InputError, match="No space left"):
        model.pruned(0.5).save(folder)
    assert scores(bdecf.load(folder)) == scores(model)
    assert list(folder.parent.iterdir()) == [folder]


def test_a_kill_at_any_step_of_saving_leaves_the_old_model_or_the_new(folder, model, monkeypatch):
    new, replace, seen = model.pruned(0.5), Path.replace, []

    def watched(source, target):
        seen.append(scores(bdecf.load(folder)))
        return replace(source, target)

    monkeypatch.setattr(Path, "replace", watched)
    new.save(folder)
    assert len(seen) > 5
    assert all(found == scores(model) for found in seen)
    assert scores(bdecf.load(folder)) == scores(new) != scores(model)


@pytest.mark.parametrize("pattern", ["manifest.json", "member-ease*", "users*", "stack*"])
def test_a_damaged_model_gets_a_message(folder, pattern):
    file = next(folder.glob(pattern))
    file.write_bytes(file.read_bytes()[:-9])
    with pytest.raises(bdecf.InputError, match=f"damaged: {file.name}"):
        bdecf.load(folder)


def test_a_newer_model_gets_a_message(folder):
    (folder / "manifest.json").write_text(json.dumps({"format_version": 99}))
    with pytest.raises(bdecf.InputError, match="Upgrade bdecf"):
        bdecf.load(folder)
