"""Rows in partitions, on several nodes. Every run must end with an undisturbed run's scores."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import ray
import yaml
from safetensors.numpy import load_file

from bdecf.data.shuffle import Shuffle
from bdecf.distributed import ray_data
from bdecf.recommender import Recommender
from bdecf.training.progress import Progress
from bdecf.training.run import launch
from bdecf.training.run_folder import RunFolder
from bdecf.training.sources import Sources
from tests.support import BRIEF, TINY, ratings, some_pairs, tiny_config, train_briefly, wait_for

pytestmark = pytest.mark.slow
SETTINGS = {"partition_rows": 800, "test": False}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    file = tmp_path_factory.mktemp("data") / "ratings.parquet"
    ratings().to_parquet(file, row_group_size=400)
    return file


def scores(model):
    return model.predict(some_pairs())["score"].tolist()


def replace_a_node(cluster, node_id=None):
    nodes = [node for node in cluster.worker_nodes if node_id in (None, node.node_id)]
    cluster.remove_node(nodes[0], allow_graceful=False)
    cluster.add_node(num_cpus=2, num_gpus=2, object_store_memory=100 << 20)


def test_a_node_killed_in_reading_and_one_in_a_fit_change_nothing(
    cluster, data, tmp_path, monkeypatch, small_sample
):
    struck, map_on_ray, signal = [], ray_data.map_on_ray, tmp_path / "node"

    def stalling(function, values, most):
        """One task writes its files, names its node, and waits there to be killed."""
        work = getattr(function, "args", [None])[-1]  # within the check of the shared folder
        if getattr(getattr(work, "func", None), "__func__", None) is not Shuffle._scatter:
            return map_on_ray(function, values, most)

        def task(value):
            written = function(value)
            if value[1] == 1 and not signal.exists():
                signal.with_suffix(".new").write_text(ray.get_runtime_context().get_node_id())
                signal.with_suffix(".new").replace(signal)
                time.sleep(600)
            return written

        # Ray adds a node only from the main thread.
        with ThreadPoolExecutor(1) as background:
            done = background.submit(lambda: list(map_on_ray(task, values, most)))
            wait_for(lambda: signal.exists() or done.done(), seconds=120)
            replace_a_node(cluster, signal.read_text())
            struck.append("reading")
            return done.result()

    class Saboteur(Progress):
        def epoch(self, fit, done, epochs, figures):
            if fit.startswith("gaussian") and "fit" not in struck:
                struck.append("fit")
                for node in list(cluster.worker_nodes):
                    replace_a_node(cluster, node.node_id)

    monkeypatch.setattr(ray_data, "map_on_ray", stalling)
    config, run = tiny_config(BRIEF | SETTINGS), RunFolder(tmp_path / "run")
    model = launch(Sources(data), config, run, cluster.address, 2, Saboteur())
    assert struck == ["reading", "fit"]
    # Without a folder it would hold all users, in another order, which changes the rounding.
    undisturbed = train_briefly(data, tmp_path / "undisturbed", SETTINGS)
    assert scores(Recommender(model)) == scores(undisturbed)


def test_a_sweep_reads_partitions(cluster, data, tmp_path, small_sample, cli):
    space = {"trials": 2, "search": {"als": {"l2": [2.0, 20.0]}, "stack": {"hidden": [4, 8]}}}
    (tmp_path / "space.yaml").write_text(yaml.safe_dump(space))
    (tmp_path / "config.yaml").write_text(yaml.safe_dump(TINY | BRIEF | {"partition_rows": 1500}))
    files = "--space", tmp_path / "space.yaml", "--config", tmp_path / "config.yaml"
    out, where = tmp_path / "sweep", ("--address", cluster.address, "--workers", 2)
    done = cli("tune", data, *files, *where, "--out", out)
    assert done.code == 0 and "The members read all users, in 3 partitions" in done.err
    assert "partition_rows: 1500" in (out / "best.yaml").read_text()
    (fit,) = out.glob("fits/gaussian-fold0-*")
    assert load_file(fit)["counts"].sum() > 0.6 * len(ratings())
    assert not (out / ".rows").exists()
