"""The HTTP app under Ray Serve, as cluster/serve.yaml describes it, on loopback."""

import os
import socket
from importlib import import_module
from ipaddress import ip_address

import httpx
import psutil
import pytest
import yaml

import bdecf
from bdecf.distributed.environment import environment
from bdecf.distributed.session import ray_session
from tests.support import ROOT

pytestmark = pytest.mark.slow


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def listening():
    children = psutil.Process().children(recursive=True)
    pids = {child.pid for child in children}
    found = [x for x in psutil.net_connections("tcp") if x.pid in pids and x.status == "LISTEN"]
    addresses = [ip_address(x.laddr.ip) for x in found]
    return [getattr(address, "ipv4_mapped", None) or address for address in addresses]


def test_a_replica_gives_the_exports_lists_to_the_tokens_holders(exported, tmp_path, monkeypatch):
    from ray import serve
    from ray.serve.schema import ServeDeploySchema

    monkeypatch.delenv("BDECF_TOKEN", raising=False)
    config = ServeDeploySchema(**yaml.safe_load((ROOT / "cluster/serve.yaml").read_text()))
    (application,) = config.applications
    module_name, builder = application.import_path.split(":")
    module = import_module(module_name)
    (tmp_path / "token").write_text("sesame\n")
    paths = {"folder": exported, "token_file": tmp_path / "token"}
    live_export, seen = module.LiveModel, tmp_path / "endpoint"

    def noting(*arguments):
        seen.write_text(os.environ.get("AWS_ENDPOINT_URL", ""))
        return live_export(*arguments)

    monkeypatch.setattr(module, "LiveModel", noting)
    with environment({"AWS_ENDPOINT_URL": "https://store.invalid"}):  # which the nodes lack
        app = getattr(module, builder)(module.Arguments(**application.args | paths))
    assert config.http_options.host == "127.0.0.1"
    port, expected = free_port(), bdecf.load(exported).recommend("u1")["item"].tolist()

    with ray_session(), httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False) as http:
        http.timeout = 60
        serve.start(http_options={"host": config.http_options.host, "port": port})
        try:
            serve.run(app, name=application.name, route_prefix=application.route_prefix)
            deployed = serve.status().applications[application.name].deployments
            assert list(deployed) == [deployment.name for deployment in application.deployments]
            assert seen.read_text() == "https://store.invalid"
            assert listening()
            assert all(address.is_loopback for address in listening())

            assert http.get("/health").json()["status"] == "ok"
            assert http.post("/recommend", json={"user": "u1"}).status_code == 401
            http.headers["Authorization"] = "Bearer sesame"
            items = http.post("/recommend", json={"user": "u1"}).json()["items"]
            assert [row["item"] for row in items] == expected
            assert http.post("/recommend", json={"user": "u1", "k": 0}).json()["field"] == "k"
        finally:
            serve.shutdown()
