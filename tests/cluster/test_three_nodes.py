"""See `three_nodes.py`."""

import json
import shutil
import subprocess
import sys

import pytest

from tests.support import ROOT

# Its processes all end with it.
APART = ["unshare", "--map-root-user", "--net", "--pid", "--fork", "--mount-proc", "--kill-child"]


@pytest.mark.slow
def test_a_node_lost_in_the_replay_changes_no_score_where_only_s3_is_shared(no_cloud):
    if not all(map(shutil.which, ("unshare", "ip"))) or subprocess.run([*APART, "true"]).returncode:
        pytest.skip("the nodes need `unshare`, `ip` and user namespaces")
    command = [*APART, sys.executable, "-m", "tests.cluster.three_nodes"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=900)
    assert not done.returncode, done.stderr[-5000:]
    assert "Lost " in done.stderr
    found = json.loads(done.stdout)
    assert found["users"] == 300
    assert set(found["hosts"]) == {"node1", "node2"} and found["hosts"][-2:] == ["node2"] * 2
