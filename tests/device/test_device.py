import subprocess
import sys

from tests.support import ROOT


def test_whole_jobs_give_the_cpus_results_on_a_second_device(tmp_path):
    options = ["-q", "--tb=short", "-p", "no:cacheprovider", f"--basetemp={tmp_path}"]
    command = [sys.executable, "-m", "pytest", "tests/device/on_stand_in.py", *options]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
