"""docs/tutorial.md works as it is written, and gives what it says."""

import json
import re
import shlex
from pathlib import Path

import pandas as pd

import bdecf
from tests.support import ROOT

BLOCK = re.compile(r'```(\w+)(?: title="(.+?)")?\n(.*?)```', re.DOTALL)


def test_the_tutorial_takes_a_file_to_lists(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for language, file, text in BLOCK.findall((ROOT / "docs/tutorial.md").read_text("utf-8")):
        if file:
            Path(file).write_text(text)
        elif language == "python":
            exec(text, {})
        else:
            for program, *arguments in map(shlex.split, text.splitlines()):
                assert program == "bdecf"
                done = cli(*arguments)
                assert done.code == 0, done.err

    figures = json.loads(Path("run/metrics.json").read_text())["test"]["catalogue"]
    assert figures["ensemble"]["HR@10"] > 2 * figures["popularity"]["HR@10"]
    lists = pd.read_csv("lists.csv")
    assert len(lists) == 200 * 10
    assert lists.merge(pd.read_csv("views.csv")).empty
    assert pd.read_csv("newcomer.csv")["title"].str.contains("western").tolist() == [True] * 5
    new_film = bdecf.load("newer").recommend(["u1"], candidates=["i999"])
    assert new_film["title"].tolist() == ["A new western"]
