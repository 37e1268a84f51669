"""A whole run on three nodes that share no disk, of which one is killed during the replay.

`test_three_nodes.py` starts this in a network namespace with no route out. Each node has its own
processes, host name, home, temporary folder and shared memory. Only an S3 server is common to them.
"""

import json
import logging
import os
import shlex
import subprocess
import sys
import tempfile
import threading
from pathlib import Path
from unittest.mock import patch

import pandas as pd
from pyarrow import fs

import bdecf
from bdecf.io.remote import as_path
from bdecf.training.progress import Progress
from tests.support import BRIEF, TINY, visits, wait_for

HEAD, STRIKE = "127.0.0.1:6379", "strike now"
SETTINGS = TINY | BRIEF | {"partition_rows": 1500, "stack": BRIEF["stack"] | {"periods": 4}}
SETTINGS["members"] = BRIEF["members"] | TINY["members"]
# Ray would look for its own address by way of a public one.
RAY = [
    sys.executable,
    "-c",
    "from ray._private import services; from ray.scripts.scripts import main\n"
    "services.node_ip_address_from_perspective = lambda address=None: '127.0.0.1'; main()",
]
QUIET = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_AUTH_TOKEN": "only-for-this-test",
    "RAY_health_check_period_ms": "1000",
}


def node(name, disk, number, flags, then="sleep infinity"):
    ports = 20_000 + 1000 * number
    start = [*RAY, "start", *flags, "--object-store-memory", str(100 << 20), "--num-gpus=0"]
    start += [f"--min-worker-port={ports + 10}", f"--max-worker-port={ports + 999}"]
    start += [f"--dashboard-agent-listen-port={ports}"]
    script = f"""
        hostname {name}; mount -t tmpfs none {disk}; mount -t tmpfs none /dev/shm
        export HOME={disk} TMPDIR={disk}; echo {{}} > $HOME/ray_bootstrap_config.yaml
        RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER={int(number > 0)} {shlex.join(start)} >&2
        echo up; {then}"""
    own = ["unshare", "--mount", "--pid", "--uts", "--fork", "--mount-proc", "--kill-child"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    process = subprocess.Popen([*own, "sh", "-ec", script], **pipes)
    assert process.stdout.readline() == "up\n"
    return process


def trained(out, **where):
    with patch("bdecf.training.partitioning.SAMPLE_ROWS", 3000):
        return bdecf.train("s3://shop/data", out, settings=SETTINGS, **where)


def drive():
    """On the head, once it is told that the nodes are up."""
    waiting = [STRIKE]

    def epoch(self, fit, done, epochs, figures):
        if waiting and "(cut0)" not in fit:
            print(waiting.pop(), flush=True)
            input()

    input()
    with patch.object(Progress, "epoch", epoch):
        trained("s3://shop/run", address=HEAD)
    print("done", flush=True)


def says(process, words):
    """Ray prints there too."""
    return any(line.strip() == words for line in process.stdout)


def tell(process):
    print(file=process.stdin, flush=True)


def main():
    from moto.moto_server.werkzeug_app import create_backend_app
    from werkzeug.serving import make_server

    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    http = make_server("127.0.0.1", 0, create_backend_app("s3"), threaded=True)
    threading.Thread(target=http.serve_forever, daemon=True).start()
    os.environ.update(QUIET, AWS_ENDPOINT_URL=(url := f"http://127.0.0.1:{http.port}"))
    fs.S3FileSystem(endpoint_override=url, allow_bucket_creation=True).create_dir("shop")
    for number, part in visits().groupby(visits().index % 3):
        as_path(f"s3://shop/data/{number}.parquet").write_bytes(part.to_parquet(index=False))

    with tempfile.TemporaryDirectory(dir="/tmp") as disk:  # Ray's sockets need a short path
        flags = ["--head", "--num-cpus=0", "--include-dashboard=false", f"--temp-dir={disk}"]
        head = node("head", disk, 0, flags, f"{sys.executable} -m {__spec__.name} drive")
        nodes = [node(f"node{n}", disk, n, [f"--address={HEAD}", "--num-cpus=1"]) for n in (1, 2)]
        tell(head)
        assert says(head, STRIKE)
        nodes[0].kill()
        wait_for(lambda: nodes[0].poll() is not None)
        tell(head)
        assert says(head, "done")
        nodes[1].kill()
        assert not list(Path(disk).iterdir()), "the nodes' disks were not their own"
        struck, calm = bdecf.load("s3://shop/run"), trained(Path(disk, "calm"), workers=0)
        lists = [model.recommend(k=3) for model in (struck, calm)]
    pd.testing.assert_frame_equal(*lists, check_exact=True)
    fits = json.loads(as_path("s3://shop/run/metrics.json").read_bytes())["fits"]
    hosts = [
        fit["worker"].split("/")[0] for fit in fits if fit["member"] in ("gaussian", "laplace")
    ]
    print(json.dumps({"users": lists[0]["user"].nunique(), "hosts": hosts}))


if __name__ == "__main__":
    drive() if sys.argv[1:] == ["drive"] else main()
