import subprocess
import sys
from importlib import import_module

import pytest
import torch

from tests.support import ROOT

has_overrides = pytest.mark.skipif(torch.__version__ < "2.13", reason="no Triton overrides")


def assert_passes(file, folder, *options):
    options += ("-q", "--tb=short", "-p", "no:cacheprovider", f"--basetemp={folder}")
    command = [sys.executable, "-m", "pytest", f"tests/device/{file}", *options]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize(
    "file", ["on_stand_in.py", pytest.param("captured.py", marks=pytest.mark.slow)]
)
def test_on_a_second_device(file, tmp_path):
    assert_passes(file, tmp_path)


@has_overrides
def test_importing_any_member_turns_torchs_triton_overrides_off():
    import_module("bdecf.members.protocol")
    assert not torch.backends.python_native.triton.enabled


@has_overrides
@pytest.mark.slow
def test_without_a_compiler(tmp_path):
    assert_passes("without_compiler.py", tmp_path, "--noconftest")  # conftest imports bdecf
