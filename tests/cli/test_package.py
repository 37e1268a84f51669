import ast
import re
import shutil
import subprocess
import sys
import tomllib
import zipfile
from importlib.metadata import packages_distributions

from tests.support import ROOT


def test_every_import_is_declared():
    imported = set()
    for file in (ROOT / "bdecf").rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_text("utf-8"))):
            if isinstance(node, ast.Import | ast.ImportFrom):
                names = [node.module] if hasattr(node, "module") else [a.name for a in node.names]
                imported |= {name.partition(".")[0] for name in names}
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    declared = {re.match(r"[\w-]+", line)[0].lower() for line in project["dependencies"]}
    providers = packages_distributions()
    for module in imported - sys.stdlib_module_names - {"bdecf"}:
        assert {name.lower().replace("_", "-") for name in providers[module]} & declared, module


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
