"""A model where only requirements-serving.txt is installed."""

import json
import os
import shutil
import socket
import subprocess
import sys
import time
from contextlib import suppress

import httpx
import pandas as pd
import pytest

import bdecf
from bdecf.cli.running import make_app, run_app
from tests.support import ROOT

HEAVY = ("torch", "ray", "sklearn", "matplotlib", "onnxruntime", "pooch", "jinja2")
# Uses an export, and then asks for what needs more, with those modules out of reach.
PROGRAM = """
import json, sys
from bdecf.cli.main import main

heavy, using, others = json.loads(sys.argv[1])
sys.modules["yaml"] = None  # Numba takes it if it is there
for arguments in using:
    main(arguments)
print("imported:", sorted(set(heavy) & set(sys.modules)))
sys.modules.update(dict.fromkeys(heavy))
for arguments in others:
    try:
        main(arguments)
    except SystemExit as ending:
        print("exit:", ending.code)
"""


@pytest.fixture
def commands(exported, run, timed_run, tmp_path):
    """Those that use an export, and those that need the whole installation."""
    listed = bdecf.load(exported).recommend(["u1"], 3)
    pairs, history, item = tmp_path / "pairs.csv", tmp_path / "history.csv", listed["item"][0]
    listed[["user", "item"]].to_csv(pairs, index=False)
    listed[["item"]].to_csv(history, index=False)
    using = [
        ["recommend", exported, "--user", "u1", "--out", tmp_path / "list.parquet"],
        ["recommend", exported, "--history", history, "--when", "later"],
        ["predict", exported, pairs],
        ["similar", exported, item],
        ["explain", exported, "--user", "u1"],
        ["recommend", ROOT / "tests/released/format-2/default", "--user", "u1"],
        ["recommend", run, "--user", "u1", "--explore", 1],
        ["export", timed_run, "--out", tmp_path / "again"],
    ]
    out = ["--out", tmp_path / "never"]
    others = [
        ["train", pairs, *out],
        ["evaluate", timed_run],
        ["report", timed_run],
    ]
    return [[list(map(str, command)) for command in group] for group in (using, others)]


def test_an_export_is_used_without_importing_what_only_training_needs(commands):
    program = [sys.executable, "-c", PROGRAM, json.dumps([HEAVY, *commands])]
    done = subprocess.run(program, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "imported: []" in done.stdout
    errors = [line for line in done.stderr.splitlines() if line.startswith("Error:")]
    assert done.stdout.count("exit: 1") == len(errors) == len(commands[1])
    assert all("torch" in error for error in errors)


def test_a_missing_part_of_the_extra_is_named_and_another_missing_module_is_a_fault(cli, capsys):
    own = make_app()

    @own.command()
    def needs(module: str):
        raise ModuleNotFoundError(name=module)

    with pytest.raises(SystemExit):
        run_app(own, ["uvicorn.config"], "needs")
    assert "uvicorn, which comes with bdecf's extra `serve`" in capsys.readouterr().err
    with pytest.raises(ModuleNotFoundError):
        run_app(own, ["mistyped"], "needs")


@pytest.mark.slow
def test_make_setup_serving_gives_an_environment_that_serves_an_export(
    exported, commands, tmp_path
):
    source = tmp_path / "source"
    shutil.copytree(ROOT / "bdecf", source / "bdecf")
    for name in ("Makefile", "pyproject.toml", "README.md", *(x.name for x in ROOT.glob("*.txt"))):
        shutil.copy(ROOT / name, source)
    clean = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    make = ["make", "setup-serving", f"PYTHON={sys.executable}"]
    subprocess.run(make, cwd=source, env=clean, check=True)
    programs = source / ".venv-serving" / "bin"

    def run(program, *arguments):
        command = [programs / program, *arguments]
        return subprocess.run(command, cwd=tmp_path, env=clean, capture_output=True, text=True)

    for module in ("torch", "ray"):
        assert "No module named" in run("python", "-c", f"import {module}").stderr
    for arguments in commands[0]:
        assert (done := run("bdecf", *arguments)).returncode == 0, done.stderr
    for arguments in commands[1]:
        done = run("bdecf", *arguments)
        assert done.returncode == 1 and done.stderr.startswith("Error:") and "torch" in done.stderr
    expected = bdecf.load(exported).recommend(["u1"])
    pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / "list.parquet"), expected)
    loads = "import bdecf, sys; print(*bdecf.load(sys.argv[1]).recommend(['u1'])['item'])"
    assert run("python", "-c", loads, exported).stdout.split() == list(expected["item"])
    answer = served([programs / "bdecf", "serve", exported], clean)
    assert all(f'"{item}"' in answer for item in expected["item"])


def served(command, environment):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with subprocess.Popen([*command, "--port", str(port)], env=environment) as server:
        try:
            for _ in range(300):
                assert server.poll() is None
                with suppress(httpx.ConnectError):
                    url = f"http://127.0.0.1:{port}/recommend"
                    answer = httpx.post(url, json={"user": "u1"}, trust_env=False, timeout=60)
                    return answer.raise_for_status().text
                time.sleep(0.2)
            pytest.fail("The server never answered.")
        finally:
            server.terminate()
