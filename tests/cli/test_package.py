import ast
import re
import shutil
import subprocess
import sys
import tomllib
import zipfile
from importlib.metadata import packages_distributions

from tests.support import ROOT

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
DEPENDENCIES, EXTRAS = PROJECT["dependencies"], PROJECT["optional-dependencies"]


def names_in(lines):
    found = (re.match(r"[\w-]+", line) for line in lines)
    return {name[0].lower().replace("_", "-") for name in found if name}


def listed(file):
    return names_in((ROOT / file).read_text("utf-8").splitlines())


def test_every_import_is_declared():
    imported = set()
    for file in (ROOT / "bdecf").rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_text("utf-8"))):
            if isinstance(node, ast.Import | ast.ImportFrom):
                names = [node.module] if hasattr(node, "module") else [a.name for a in node.names]
                imported |= {name.partition(".")[0] for name in names}
    # FastAPI is built on Starlette, and chooses its version.
    declared = names_in(DEPENDENCIES + EXTRAS["serve"]) | {"starlette"}
    providers = packages_distributions()
    for module in imported - sys.stdlib_module_names - {"bdecf"}:
        assert names_in(providers[module]) & declared, module


def test_every_dependency_is_pinned():
    wanted = names_in(DEPENDENCIES + EXTRAS["serve"] + EXTRAS["dev"])
    assert wanted - listed("constraints.txt") <= {"setuptools"}


def test_the_serving_requirements_are_the_extra_and_some_of_the_dependencies():
    serving, extra = listed("requirements-serving.txt"), names_in(EXTRAS["serve"])
    assert extra <= serving <= extra | names_in(DEPENDENCIES) - {"torch", "ray"}


def test_the_wheel_holds_every_file_of_the_package(tmp_path):
    source = tmp_path / "source"
    shutil.copytree(ROOT / "bdecf", source / "bdecf", ignore=shutil.ignore_patterns("__pycache__"))
    wanted = {file.relative_to(source).as_posix() for file in source.rglob("*") if file.is_file()}
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)
    build = "from setuptools.build_meta import build_wheel; build_wheel('dist')"
    subprocess.run([sys.executable, "-c", build], cwd=source, check=True, capture_output=True)
    assert "bdecf/py.typed" in wanted
    assert wanted <= set(zipfile.ZipFile(next(source.glob("dist/*.whl"))).namelist())
