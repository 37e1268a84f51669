"""The manual names the whole public interface, and its links lead somewhere."""

import inspect
import re

import typer

import bdecf
from bdecf.cli.main import app
from bdecf.config.run import Config, EvaluationSettings, StackSettings
from bdecf.members.kinds import find_kind, installed_kinds, package_of
from tests.support import ROOT


def quoted_in(*pages):
    text = "".join((ROOT / "docs" / f"{page}.md").read_text("utf-8") for page in pages)
    return set(re.findall(r"[\w-]+", " ".join(re.findall("`([^`\n]+)`", text))))


def test_every_command_and_flag_is_listed():
    commands = typer.main.get_command(app).commands
    flags = {o for c in commands.values() for p in c.params for o in p.opts if o.startswith("-")}
    assert "--no-test" in flags
    assert (flags | set(commands)) - quoted_in("usage", "data") == set()


def test_every_python_name_and_argument_is_listed():
    methods = [f for name, f in vars(bdecf.Recommender).items() if not name.startswith("_")]
    names = set(bdecf.__all__)
    for function in (bdecf.train, bdecf.load, *methods):
        names |= {function.__name__, *inspect.signature(function).parameters}
    assert names - quoted_in("usage") == {"self"}


def test_every_setting_is_listed():
    kinds = [find_kind(name).settings for name in installed_kinds() if package_of(name) == "bdecf"]
    groups = (Config, StackSettings, EvaluationSettings, *kinds)
    names = {name for group in groups for name in group.model_fields}
    assert names - quoted_in("settings", "content") == set()


def test_links_lead_to_files():
    for page in (ROOT / "README.md", *ROOT.glob("docs/*.md")):
        for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text("utf-8")):
            assert (page.parent / target).exists(), f"{page.name}: {target}"
