"""A program written against the first release's docs/usage.md keeps working.

The names here are frozen. Later releases may add to them, but not take away, reorder or rename.
"""

import inspect
import json
import runpy
import shlex
import sys
from pathlib import Path

import pandas as pd
import pytest
import typer
import yaml

import bdecf
from bdecf.cli import submit
from bdecf.cli.main import app
from bdecf.config.loading import load_config
from tests.support import ROOT, items_with_text, ratings

COLUMN_FLAGS = (
    "--user-column --item-column --rating-column --time-column --date-format --encoding --unrated"
)
SETTING_FLAGS = "--preset --config --set --seed"
TRAIN_FLAGS = (
    f"--out {SETTING_FLAGS} --no-test --test-file --test-after --items --address --workers"
    f" {COLUMN_FLAGS}"
)
FLAGS = {
    "inspect": f"--json {COLUMN_FLAGS}",
    "train": TRAIN_FLAGS,
    "evaluate": "--json --address --workers",
    "predict": f"--out --device=cpu {COLUMN_FLAGS}",
    "recommend": "--user --history --all -k=10 --exclude --candidates --caution=0.0"
    f" --min-confidence=0.0 --out --device=cpu --address --workers {COLUMN_FLAGS}",
    "similar": "-k=10 --out",
    "update": f"--out --ratings --items --prune {COLUMN_FLAGS}",
    "tune": f"--space --trials --minutes {TRAIN_FLAGS}",
    "reproduce": "--out=runs/paper --data --experiment --seeds=1 --set --address --workers",
    "train_ensemble.py": f"--data --out=bdecf-runs --tune {SETTING_FLAGS} --workers",
}

OPTIONS = bdecf.ReadOptions()

SCORES = ["user", "item", "score", "uncertainty", "weight_uncertainty", "known"]
LISTS = ["user", "rank", "item", "score", "uncertainty", "weight_uncertainty", "probability"]
SIMILAR = ["item", "rank", "similar", "similarity"]

CHEAP = {"members": {"ease": {"kind": "ease"}}, "stack": {"steps": 2, "sampled": 4}}
# Headings that no reader would guess, a format for the dates, and 0 for "seen, not rated".
ODD = {
    "user_column": "qui",
    "item_column": "quoi",
    "rating_column": "étoiles",
    "time_column": "quand",
    "date_format": "%d/%m/%Y %H.%M.%S",
    "encoding": "latin-1",
    "unrated": "0",
}
ODD_FLAGS = shlex.join(f"--{name.replace('_', '-')}={value}" for name, value in ODD.items())


class Released:
    """The released signatures."""

    def train(
        data,
        out=None,
        *,
        preset=None,
        config=None,
        settings=None,
        seed=None,
        test=None,
        test_file=None,
        test_after=None,
        items=None,
        address=None,
        workers=None,
        options=OPTIONS,
        verbose=True,
    ): ...
    def load(path, device="cpu"): ...
    def predict(self, pairs, *, options=OPTIONS): ...
    def recommend(
        self,
        users=None,
        k=10,
        *,
        history=None,
        exclude=None,
        candidates=None,
        caution=0.0,
        min_confidence=0.0,
        options=OPTIONS,
    ): ...
    def similar_items(self, items, k=10): ...
    def with_ratings(self, ratings, *, options=OPTIONS): ...
    def with_items(self, items, *, options=OPTIONS): ...
    def pruned(self, share=0.2): ...
    def save(self, folder): ...


@pytest.fixture(autouse=True)
def folder(run, tmp_path, monkeypatch):
    """The working folder, with the files that the page's examples name."""
    monkeypatch.chdir(tmp_path)
    Path("run").symlink_to(run)
    ratings().to_csv("ratings.csv", index=False)
    items_with_text().to_csv("items.csv", index=False)
    Path("cheap.yaml").write_text(yaml.safe_dump(CHEAP))
    Path("new.csv").write_text("item,title,text\nnew,Comedy 99,Comedy film\n")
    Path("odd.csv").write_text(
        "qui,quoi,étoiles,quand\nZoé,i7,5,02/01/2030 10.00.00\nZoé,i15,0,03/01/2030 10.00.00\n",
        "latin-1",
    )


@pytest.fixture
def command(cli):
    def call(line):
        done = cli(*shlex.split(line))
        assert done.code == 0, done.err
        return done.out

    return call


def read(path):
    return yaml.safe_load(Path(path).read_text())


def metrics(folder):
    return json.loads(Path(folder, "metrics.json").read_text())


def has_columns(table, names):
    return [name for name in table if name in names] == names


@pytest.mark.parametrize("name", FLAGS)
def test_a_command_keeps_its_flags_and_their_defaults(name):
    """This also covers the flags that need Ray, whose effects tests/cluster checks."""
    commands = typer.main.get_command(app).commands
    commands["train_ensemble.py"] = typer.main.get_command(submit.app)
    found = {
        flag if option.default is None or option.default is False else f"{flag}={option.default}"
        for option in commands[name].params
        for flag in option.opts
    }
    assert set(FLAGS[name].split()) - found == set()


@pytest.mark.parametrize("name", [name for name in vars(Released) if not name.startswith("_")])
def test_a_function_keeps_its_arguments_their_order_and_their_defaults(name):
    function = getattr(bdecf if name in ("train", "load") else bdecf.Recommender, name)
    found = dict(inspect.signature(function).parameters)
    places = list(found)
    for place, old in enumerate(inspect.signature(getattr(Released, name)).parameters.values()):
        new = found.pop(old.name)
        assert new.default == old.default, old.name
        if old.kind is not old.KEYWORD_ONLY:
            assert (new.kind, places[place]) == (old.kind, old.name)
    assert [new.name for new in found.values() if new.default is new.empty] == []


def test_the_errors_keep_their_bases():
    assert {bdecf.BdecfError, ValueError} <= set(bdecf.InputError.__mro__)
    assert {bdecf.BdecfError, RuntimeError} <= set(bdecf.TrainingError.__mro__)


def test_the_pages_commands(command, model):
    assert "200" in command("inspect ratings.csv")
    assert "popularity" in command("evaluate run --workers 0")

    command("predict run ratings.csv --out scores.csv --device cpu")
    scores = pd.read_csv("scores.csv")
    assert has_columns(scores, SCORES)
    assert scores[["user", "item"]].to_numpy().tolist() == ratings().to_numpy()[:, :2].tolist()

    assert model.recommend(["u2"], 5)["title"][4] in command("recommend run --user u1 u2 -k 5")
    command("recommend run --all --out lists.parquet")
    lists = pd.read_parquet("lists.parquet")
    assert has_columns(lists, [*LISTS, "title"])
    assert len(lists) == 200 * 10
    assert lists.merge(ratings(), on=["user", "item"]).empty

    command("similar run i7 i8 -k 3 --out similar.csv")
    similar = pd.read_csv("similar.csv")
    assert has_columns(similar, SIMILAR)
    assert similar["item"].tolist() == ["i7"] * 3 + ["i8"] * 3

    command("update run --prune 0.2 --items new.csv --ratings ratings.csv --out pruned")
    assert bdecf.load("pruned").recommend(["u1"], candidates=["new"])["item"].tolist() == ["new"]


@pytest.mark.parametrize(
    ("flag", "argument"),
    [
        ("--exclude some.csv", {"exclude": [f"i{n}" for n in range(80)]}),
        ("--candidates some.csv", {"candidates": [f"i{n}" for n in range(80)]}),
        ("--caution 3", {"caution": 3}),
        ("--explore 3 --seed 1", {"explore": 3, "seed": 1}),
        ("--min-confidence 0.999", {"min_confidence": 0.999}),
    ],
)
def test_a_policy_changes_the_lists_alike_as_a_flag_and_as_an_argument(
    command, model, flag, argument
):
    pd.DataFrame({"item": [f"i{n}" for n in range(80)]}).to_csv("some.csv", index=False)
    command(f"recommend run --user u1 u2 {flag} --device cpu --out lists.parquet")
    lists = model.recommend(users=["u1", "u2"], **argument)
    pd.testing.assert_frame_equal(pd.read_parquet("lists.parquet"), lists)
    assert lists["item"].tolist() != model.recommend(["u1", "u2"])["item"].tolist()


@pytest.mark.parametrize(
    ("flags", "arguments"),
    [
        ("--user u1 --history visit.csv", {"users": "u1", "history": "visit.csv"}),
        ("--user u1 nobody --unknown trending", {"users": ["u1", "nobody"], "unknown": "trending"}),
        ("--unknown trending", {"unknown": "trending"}),
        ("--user u1 --seen only", {"users": "u1", "seen": "only"}),
        (
            "--all --workers 0 --candidates ratings.csv --seen include --items shop.csv"
            " --where price>=20 --where brand!=0,1 --cap brand=2",
            {"candidates": "ratings.csv", "seen": "include", "items": "shop.csv"}
            | {"where": {"price": ">=20", "brand": "!=0,1"}, "cap": {"brand": 2}},
        ),
    ],
)
def test_a_rule_is_the_same_as_a_flag_and_as_an_argument(
    command, model, flags, arguments, monkeypatch
):
    monkeypatch.setattr("bdecf.training.score.SHARD_USERS", 128)
    Path("visit.csv").write_text("item\ni7\ni15\n")
    shop = items_with_text()[["item"]]
    shop.assign(price=shop.index, brand=shop.index % 8).to_csv("shop.csv", index=False)
    command(f"recommend run {flags} --out lists.parquet")
    lists = model.recommend(**arguments)
    pd.testing.assert_frame_equal(pd.read_parquet("lists.parquet"), lists)
    assert len(lists)


def test_the_column_flags_and_read_options(command, model):
    summary = json.loads(command(f"inspect odd.csv --json {ODD_FLAGS}"))
    assert (summary["rows"], summary["users"]) == (2, 1)

    options = bdecf.ReadOptions(**ODD)
    expected = model.recommend(history="odd.csv", options=options)
    assert set(expected["user"]) == {"Zoé"}
    command(f"recommend run --history odd.csv --out lists.parquet {ODD_FLAGS}")
    pd.testing.assert_frame_equal(pd.read_parquet("lists.parquet"), expected)

    command(f"update run --ratings odd.csv --out fresh {ODD_FLAGS}")
    fresh = model.with_ratings(ratings="odd.csv", options=options)
    for updated in (fresh, bdecf.load("fresh")):
        assert updated.recommend(["Zoé"], when="next")["item"].tolist() == expected["item"].tolist()

    options = bdecf.ReadOptions(user_column="qui", item_column="quoi", encoding="latin-1")
    flags = "--user-column qui --item-column quoi --encoding latin-1"
    command(f"predict fresh odd.csv --out scores.parquet {flags}")
    scores = fresh.predict(pairs="odd.csv", options=options)
    pd.testing.assert_frame_equal(pd.read_parquet("scores.parquet"), scores)
    assert scores["known"].all()


def test_train_and_report(command):
    line = "train ratings.csv --items items.csv --preset quick --config cheap.yaml --workers 0"
    command(f"{line} --set stack.steps=3 --seed 7 --no-test --out made")
    config = read("made/config.yaml")
    assert (config["seed"], config["stack"]["steps"], metrics("made")["test"]) == (7, 3, None)
    assert "title" in bdecf.load("made").recommend(["u1"])
    Path("made/report.html").unlink()
    assert "report.html" in command("report made")
    assert "<table" in Path("made/report.html").read_text("utf-8")


@pytest.mark.parametrize("name", ["test_file", "test_after"])
def test_a_chosen_test_is_the_same_as_a_flag_and_as_an_argument(command, name):
    rows = ratings()
    day = pd.to_datetime(rows["timestamp"].quantile(0.9), unit="s").floor("D")
    later = rows["timestamp"] >= day.timestamp()
    rows[later].to_csv("later.csv", index=False)
    rows[~later].to_csv("earlier.csv", index=False)
    data, value = {
        "test_file": ("earlier.csv", "later.csv"),
        "test_after": ("ratings.csv", str(day.date())),
    }[name]
    model = bdecf.train(data, config="cheap.yaml", workers=0, verbose=False, **{name: value})
    flag = f"--{name.replace('_', '-')} {value}"
    command(f"train {data} --config cheap.yaml --workers 0 {flag} --out made")
    assert metrics("made")["test"] == model.metrics["test"]
    assert model.metrics["test"]["users"] <= rows["user"][later].nunique() < 200


def test_the_pages_program():
    ratings = pd.read_csv("ratings.csv", dtype={"user": str, "item": str})
    model = bdecf.train(ratings, preset="quick", settings={"learner.epochs": 1}, workers=0)
    assert model.metrics["test"]["sampled"]["ensemble"]
    model.save("model")

    model = bdecf.load("model")
    assert list(model.recommend(["u1"], k=5)["rank"]) == [1, 2, 3, 4, 5]
    lists = model.recommend(history=pd.DataFrame({"item": ["i7", "i15"], "time": [1, 2]}))
    assert (len(lists), set(lists["item"]) & {"i7", "i15"}) == (10, set())
    assert has_columns(model.predict(ratings.head()), SCORES)


def test_the_other_arguments_of_train_and_the_columns_of_ratings():
    model = bdecf.train(
        data=ratings().rename(columns={"user": "qui"}),
        out="made",
        config="cheap.yaml",
        settings={"objective": "rating"},
        seed=7,
        test=False,
        items="items.csv",
        address=None,
        workers=0,
        options=bdecf.ReadOptions(user_column="qui"),
        verbose=False,
    )
    assert (read("made/config.yaml")["seed"], model.metrics["test"]) == (7, None)
    assert model.metrics == metrics("made")
    lists = model.recommend(["u1"])
    assert has_columns(lists, [*LISTS, "low", "high", "title"])
    assert lists["probability"].isna().all()
    assert has_columns(model.predict(ratings().head()), [*SCORES, "low", "high"])


def test_the_other_methods(model):
    assert has_columns(model.similar_items(items=["i7"], k=3), SIMILAR)
    grown = model.with_items(items="new.csv", options=OPTIONS).pruned(share=0.2)
    grown.save(folder="grown")
    pairs = pd.DataFrame({"user": ["u1", "stranger"], "item": ["new", "i7"]})
    assert bdecf.load(path="grown", device="cpu").predict(pairs)["known"].tolist() == [True, False]
    assert not model.predict(pairs)["known"].any()


def test_reproduce(command):
    others = [name for name in load_config("paper").members if name != "gaussian-1"]
    small = [f"members.{name}=null" for name in others]
    small += ["learner={width: 8, hidden: 8, history: 8, views: 2, max_steps: 1}", "stack.steps=2"]
    flags = shlex.join(f"--set={setting}" for setting in small)
    line = "reproduce --data ratings.csv --experiment pruning --seeds 1 --workers 0 --out paper"
    assert "Pruning" in command(f"{line} {flags}")
    assert Path("paper/report.html").exists()


@pytest.mark.usefixtures("cli")  # which puts logging back
def test_the_script_for_ray_submit(monkeypatch):
    script = ROOT / "scripts" / "train_ensemble.py"
    line = "--data ratings.csv --preset quick --config cheap.yaml --set stack.steps=3 --seed 7"
    monkeypatch.setattr(sys, "argv", [str(script), *line.split(), "--workers", "0"])
    assert runpy.run_path(script, run_name="__main__")["main"] is submit.main
    config = read("bdecf-runs/ratings/config.yaml")
    assert (config["seed"], config["stack"]["steps"]) == (7, 3)
    assert len(bdecf.load("bdecf-runs/ratings").recommend(["u1"])) == 10
