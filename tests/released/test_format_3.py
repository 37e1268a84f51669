"""A shop's run of format 3 and its export keep their lists. `make` stored them."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

import bdecf
from bdecf.cli.main import main
from tests.support import assert_same_lists, stored

STORED = Path(__file__).parent / "format-3"
INPUTS = STORED.with_name("format-2")
USERS = ["u0", "u1", "u2", "a stranger"]


def training(out):
    files = {"--config": "shop.yaml", "--items": "products.csv"}
    flags = [str(x) for flag, file in files.items() for x in (flag, INPUTS / file)]
    more = ["--item-features", "aisle", "--workers", "0", "--out", str(out)]
    more += [f"--set=stack.{x}" for x in ("periods=2", "timed=40", "max_rows=120", "newcomers=40")]
    return ["train", str(INPUTS / "events.csv"), *flags, *more]


def make():
    main(training(STORED / "shop"))
    for folder in ("fits", "tensorboard"):
        shutil.rmtree(STORED / "shop" / folder)
    bdecf.export(STORED / "shop", STORED / "model", index=True)
    shop, export = bdecf.load(STORED / "shop"), bdecf.load(STORED / "model")
    export.recommend(USERS[:3], 5, when="next").to_csv(STORED / "expected.csv", index=False)
    for when in ("next", "later"):
        shop.recommend(USERS, when=when).to_csv(STORED / f"{when}.csv", index=False)


@pytest.mark.parametrize("when", ["next", "later"])
def test_it_gives_the_stored_lists(when):
    found = bdecf.load(STORED / "shop").recommend(USERS, when=when)
    assert_same_lists(found, pd.read_csv(STORED / f"{when}.csv"), 1e-4)


def test_every_command_takes_the_folder(cli, tmp_path):
    run = shutil.copytree(STORED / "shop", tmp_path / "shop")
    assert "already finished" in cli(*training(run)).err
    assert cli("report", run).code == 0
    tested = json.loads((run / "metrics.json").read_text())["test"]["catalogue"]["ensemble"]
    for folder in (run, STORED / "model"):
        found = bdecf.evaluate(folder, workers=0)["catalogue"]["ensemble"]
        assert found == pytest.approx(tested, abs=1e-3)


def test_a_refresh_adds_to_its_records(tmp_path):
    log = pd.read_csv(INPUTS / "events.csv")
    again = log.tail(200).assign(timestamp=log["timestamp"].max() + 86_400)
    arguments = {"items": INPUTS / "products.csv", "workers": 0, "verbose": False}
    bdecf.train(pd.concat([log, again]), tmp_path, from_=STORED / "shop", **arguments)
    old, new = (stored(run, "records.*")[0]["later.periods"] for run in (STORED / "shop", tmp_path))
    assert set(new) == {*old, old.max() + 1}
