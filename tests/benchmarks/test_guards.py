"""A benchmark must not time a resumed run, or data that was only half written."""

from importlib import import_module

import pandas as pd
import pytest

from tests.support import ROOT


@pytest.fixture
def script(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    return import_module


def test_an_earlier_run_is_refused_before_any_work_and_kept(script, tmp_path):
    for name in ("run-2m", "workers-1"):
        (tmp_path / name / "fits").mkdir(parents=True)
    before = set(tmp_path.rglob("*"))
    with pytest.raises(SystemExit, match="run-2m is not empty"):
        script("scale").partitions(tmp_path, [1, 2])
    with pytest.raises(SystemExit, match="workers-1 is not empty"):
        script("speed").ensemble(tmp_path / "split", tmp_path / "python", tmp_path)
    assert set(tmp_path.rglob("*")) == before


def test_interrupted_data_is_not_taken_for_whole(script, tmp_path, monkeypatch):
    scale, data = script("scale"), tmp_path / "data"
    monkeypatch.setattr(scale, "USERS_IN_A_FILE", 500)

    def interrupt(table, path):
        path.write_bytes(b"PAR1")
        raise KeyboardInterrupt

    with monkeypatch.context() as patched, pytest.raises(KeyboardInterrupt):
        patched.setattr(scale.pq, "write_table", interrupt)
        scale.write_ratings(data, 100_000)
    assert not data.exists()
    scale.write_ratings(data, 100_000)
    assert pd.read_parquet(data)["user"].nunique() == 1000
    assert list(tmp_path.iterdir()) == [data]
