"""The tutorials work as they are written, and give what they say."""

import json
import re
import shlex
from pathlib import Path

import pandas as pd

import bdecf
from tests.support import ROOT

BLOCK = re.compile(r'```(\w+)(?: title="(.+?)")?\n(.*?)```', re.DOTALL)


def follow(page, cli):
    for language, file, text in BLOCK.findall((ROOT / "docs" / page).read_text("utf-8")):
        if file:
            Path(file).write_text(text)
        elif language == "python":
            exec(text, {})
        else:
            for program, *arguments in map(shlex.split, text.splitlines()):
                assert program == "bdecf"
                done = cli(*arguments)
                assert done.code == 0, done.err


def test_the_tutorial_takes_a_file_to_lists(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    follow("tutorial.md", cli)
    figures = json.loads(Path("run/metrics.json").read_text())["test"]["catalogue"]
    assert figures["ensemble"]["HR@10"] > 2 * figures["popularity"]["HR@10"]
    lists = pd.read_csv("lists.csv")
    assert len(lists) == 200 * 10
    assert lists.merge(pd.read_csv("views.csv")).empty
    assert pd.read_csv("newcomer.csv")["title"].str.contains("western").tolist() == [True] * 5
    new_film = bdecf.load("newer").recommend(["u1"], candidates=["i999"])
    assert new_film["title"].tolist() == ["A new western"]


def test_the_shop_tutorial_takes_a_log_to_its_shelves(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    follow("shop.md", cli)
    log, lists = pd.read_csv("log.csv"), pd.read_csv("tomorrow.csv")
    lists = lists.merge(pd.read_csv("products.csv")).merge(pd.read_csv("stock.csv"))
    assert len(lists) == 150 * 10
    assert lists["in_stock"].all()
    assert lists.groupby(["user", "brand"]).size().max() == 2

    bought = set(log.query("customer == 'c1' and event == 'purchase'")["item"])
    assert set(pd.read_csv("again.csv")["item"]) <= bought
    assert not set(pd.read_csv("discover.csv")["item"]) & bought
    assert len(bdecf.load("run").recommend("c1", candidates=["p119"])) == 1
    test = json.loads(Path("run/metrics.json").read_text())["test"]["lists"]["segments"]
    figures = test["returning"]["models"]
    assert figures["ensemble"]["NDCG@10"] > figures["own favourites"]["NDCG@10"]

    first, *others = pd.read_csv("home.csv")["item"]
    assert first == "p7" and all(int(item[1:]) >= 60 for item in others)
    in_stock = set(pd.read_csv("stock.csv").query("in_stock")["item"])
    alike, bought_with, cart = (pd.read_csv(f"{name}.csv") for name in ("alike", "with", "cart"))
    assert {*alike["similar"], *bought_with["similar"], *cart["similar"]} <= in_stock
    assert (len(alike), bought_with["similar"][0], len(cart)) == (4, "p23", 10)
    assert cart[:2].set_index("item")["similar"].to_dict() == {"p3": "p23", "p11": "p31"}
    regions = log.groupby("customer")["region"].first()
    assert regions[pd.read_csv("mailing.csv")["user"]].tolist() == ["south"] * 20
