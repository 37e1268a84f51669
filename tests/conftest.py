import logging
import os
from types import SimpleNamespace

import pytest
import torch
import yaml

import bdecf
from bdecf.cli.main import main
from tests import support


@pytest.fixture(autouse=True, scope="session")
def one_thread():
    torch.set_num_threads(1)


@pytest.fixture(scope="session")
def run(tmp_path_factory):
    """A finished run, which tests only read."""
    folder = tmp_path_factory.mktemp("shared") / "run"
    support.train(out=folder, items=support.items_with_text())
    return folder


@pytest.fixture(scope="session")
def model(run):
    return bdecf.load(run)


@pytest.fixture(scope="session")
def timed_run(tmp_path_factory):
    """A finished run on the first 108 days of `support.visits`, which tests only read."""
    folder = tmp_path_factory.mktemp("timed") / "run"
    support.train_briefly(support.visits(before=108), folder)
    return folder


@pytest.fixture(scope="session")
def timed_model(timed_run):
    return bdecf.load(timed_run)


@pytest.fixture(scope="session")
def exported(timed_run, tmp_path_factory):
    """The folder of `timed_run`'s export, which tests only read. Its `vectors` lie beside it."""
    folder = tmp_path_factory.mktemp("exported") / "export"
    bdecf.export(timed_run, folder, vectors=folder.with_name("vectors"), verbose=False)
    return folder


@pytest.fixture(scope="session")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("files")
    support.ratings().to_csv(folder / "ratings.csv", index=False)
    (folder / "tiny.yaml").write_text(yaml.safe_dump(support.TINY, sort_keys=False))
    return SimpleNamespace(ratings=folder / "ratings.csv", config=folder / "tiny.yaml")


@pytest.fixture
def cli(capsys):
    """Runs a command in this process, and gives its exit code and what it printed."""

    def call(*arguments):
        try:
            main([str(argument) for argument in arguments])
            code = 0
        except SystemExit as ending:
            code = ending.code
        printed = capsys.readouterr()
        return SimpleNamespace(code=code, out=printed.out, err=printed.err)

    yield call
    log = logging.getLogger("bdecf")
    log.handlers, log.propagate = [], True
    log.setLevel(logging.NOTSET)


@pytest.fixture
def small_sample(monkeypatch):
    """The driver holds one partition, as it does of large data, and not all of a test's rows."""
    monkeypatch.setattr("bdecf.training.partitioning.SAMPLE_ROWS", 0)


@pytest.fixture
def no_cloud(monkeypatch):
    """Made-up credentials, so that no client looks for real ones or asks a metadata address."""
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    variables = {
        "AWS_ACCESS_KEY_ID": "testing",
        "AWS_SECRET_ACCESS_KEY": "testing",
        "AWS_DEFAULT_REGION": "us-west-2",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    }
    for name, value in variables.items():
        monkeypatch.setenv(name, value)


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("no GPU")
