import subprocess
import sys

import pytest

from tests.support import ROOT


@pytest.mark.parametrize("file", ["on_stand_in.py", "captured.py"])
def test_on_a_second_device(file, tmp_path):
    options = ["-q", "--tb=short", "-p", "no:cacheprovider", f"--basetemp={tmp_path}"]
    command = [sys.executable, "-m", "pytest", f"tests/device/{file}", *options]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
