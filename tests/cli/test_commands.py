import json
import re
import signal
import subprocess
import sys

import pandas as pd
import pytest

import bdecf
from tests.support import LAST_ITEM, items_with_text, ratings, train_briefly

WITHOUT = """
import sys
from bdecf.cli.main import main
try:
    main(sys.argv[2:])
finally:
    assert not set(sys.argv[1].split()) & set(sys.modules), "imported too much"
"""


def alone(unwanted, *arguments):
    command = [sys.executable, "-c", WITHOUT, unwanted, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True)
    assert "Traceback" not in done.stderr, done.stderr
    return done


def test_help_imports_neither_torch_nor_ray():
    assert "reproduce" in alone("torch ray pandas", "--help").stdout
    assert "--no-test" in alone("torch ray pandas", "train", "--help").stdout


def test_mistakes_are_refused_before_ray_starts(files, tmp_path):
    done = alone("torch ray", "train", files.ratings, "--out", tmp_path, "--set", "fold=2")
    assert (done.returncode, "did you mean folds" in done.stderr) == (1, True)
    (tmp_path / "bad.csv").write_text("user,item,rating\na,x,4\nb,x,inf\n")
    done = alone("ray", "train", tmp_path / "bad.csv", "--out", tmp_path / "run")
    assert (done.returncode, "inf" in done.stderr) == (1, True)
    assert not (tmp_path / "run").exists()


def test_train_prints_plain_progress_and_evaluate_repeats_its_figures(cli, files, tmp_path):
    done = cli("train", files.ratings, "--config", files.config, "--out", tmp_path, "--workers", 0)
    assert done.err.count("This run needs about") == 1
    assert 3 <= len(re.findall(r"^\d+%, about .* left: ", done.err, re.MULTILINE)) <= 10
    assert "Done in" in done.err and "epoch" not in done.err
    assert "\x1b" not in done.err + done.out
    assert "popularity" in done.out
    again = cli("evaluate", tmp_path, "--json", "--workers", 0)
    assert json.loads(again.out) == json.loads((tmp_path / "metrics.json").read_text())["test"]


def test_inspect_says_what_it_took(cli, files):
    found = json.loads(cli("inspect", files.ratings, "--json").out)
    assert (found["users"], found["rows"]) == (200, len(ratings()))
    assert "time from 'timestamp'" in cli("inspect", files.ratings).out


def test_recommend_for_some_users_a_history_and_everyone(cli, run, model, tmp_path):
    out = tmp_path / "lists.parquet"
    cli("recommend", run, "--user", "u1", "u2", "-k", 3, "--out", out)
    pd.testing.assert_frame_equal(pd.read_parquet(out), model.recommend(["u1", "u2"], 3))
    for more in ((), ("--workers", 0)):
        out.unlink()
        assert cli("recommend", run, "--all", "--out", out, *more).code == 0
        pd.testing.assert_frame_equal(pd.read_parquet(out), model.recommend())
    (tmp_path / "history.csv").write_text("item\ni1\ni9\n")
    (tmp_path / "choose.csv").write_text("item\ni1\ni17\n")
    flags = ("--history", tmp_path / "history.csv", "--candidates", tmp_path / "choose.csv")
    cli("recommend", run, *flags, "--out", out)
    assert pd.read_parquet(out)["item"].tolist() == ["i17"]


def test_users_text_stays_text_for_people_and_exact_for_programs(cli, run, tmp_path):
    nasty = "=1+[bold]x\x1b[31m"
    items_with_text().head(1).assign(item=nasty, title=nasty).to_parquet(tmp_path / "new.parquet")
    model, choice = tmp_path / "model", ("--candidates", tmp_path / "new.parquet")
    assert cli("update", run, "--items", tmp_path / "new.parquet", "--out", model).code == 0
    shown = cli("recommend", model, "--user", "u0", *choice).out
    assert shown.count(r"=1+[bold]x\x1b[31m") == 2
    cli("recommend", model, "--user", "u0", *choice, "--out", tmp_path / "out.csv")
    assert (
        pd.read_csv(tmp_path / "out.csv")[["item", "title"]].iloc[0].tolist() == [f"'{nasty}"] * 2
    )
    cli("recommend", model, "--user", "u0", *choice, "--out", tmp_path / "out.parquet")
    assert (
        pd.read_parquet(tmp_path / "out.parquet")[["item", "title"]].iloc[0].tolist() == [nasty] * 2
    )
    # Only an item with ratings is sure to be a reason.
    rated, titled = ratings().replace({"item": {"i0": nasty}}), tmp_path / "new.parquet"
    train_briefly(rated, model := tmp_path / "rated", LAST_ITEM, items=titled)
    cli("explain", model, "--history", titled, "--out", tmp_path / "why.csv")
    because = pd.read_csv(tmp_path / "why.csv").query("kind == 'history'")
    assert because[["because", "because_title"]].to_numpy().tolist() == [[f"'{nasty}"] * 2]


def test_similar_and_prune(cli, run, model, tmp_path):
    assert model.similar_items(["i1"])["title"][0] in cli("similar", run, "i1").out
    cli("update", run, "--prune", 0.5, "--out", tmp_path / "model")
    expected = model.pruned(0.5).recommend(["u0"])
    pd.testing.assert_frame_equal(bdecf.load(tmp_path / "model").recommend(["u0"]), expected)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["recommend", "RUN"], "Choose one of"),
        (["recommend", "RUN", "--all", "--out", "lists.txt"], "end its name in"),
        (["recommend", "nowhere", "--all"], "no trained model"),
        (["recommend", "RUN", "--all", "--device", "abacus"], "Cannot use the device"),
        (["predict", "RUN", "nowhere.csv"], "nowhere.csv"),
        (["report", "nowhere"], "was not made by"),
        (["inspect", "ml-1k"], "public sets are"),
        (["reproduce", "--experiment", "magic"], "No experiment 'magic'"),
    ],
)
def test_a_mistake_gets_a_message(cli, run, arguments, message):
    done = cli(*(run if argument == "RUN" else argument for argument in arguments))
    assert done.code == 1
    assert message in done.err


def test_sigterm_stops_a_run_with_a_message_and_the_same_command_resumes_it(
    cli, files, tmp_path, monkeypatch
):
    flags = ("--config", files.config, "--workers", 0, "--no-test", "--out", tmp_path)
    before = signal.getsignal(signal.SIGTERM)
    monkeypatch.setattr("bdecf.report.write_report", lambda folder: folder)
    with monkeypatch.context() as patched:
        patched.setattr(
            "bdecf.training.run.stack_members", lambda *_: signal.raise_signal(signal.SIGTERM)
        )
        stopped = cli("train", files.ratings, *flags)
    assert stopped.code == 143
    assert stopped.err.splitlines()[-1].startswith("Stopped by SIGTERM")
    assert signal.getsignal(signal.SIGTERM) == before
    resumed = cli("train", files.ratings, *flags)
    assert (resumed.code, "Keeping" in resumed.err) == (0, True)


@pytest.mark.parametrize("arguments", [["train"], ["recommend"], ["update", "run"]])
def test_a_missing_argument_is_named(cli, arguments):
    result = cli(*arguments)
    assert (result.code, "Error: Missing" in result.err) == (2, True)
