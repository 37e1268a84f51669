import os

import pytest

from bdecf.distributed.environment import environment
from bdecf.distributed.session import private_environment
from bdecf.distributed.worker import PRETEND_GPUS

QUICK_TO_NOTICE_A_DEAD_NODE = {
    "RAY_health_check_initial_delay_ms": "0",
    "RAY_health_check_period_ms": "1000",
    "RAY_health_check_failure_threshold": "3",
}


@pytest.fixture(scope="module")
def cluster():
    """A head with no GPU, and two nodes with two pretend GPUs each. All of it is on loopback."""
    from ray.cluster_utils import Cluster

    with private_environment() as home, environment(QUICK_TO_NOTICE_A_DEAD_NODE):
        os.environ["RAY_TMPDIR"] = str(home)
        os.environ[PRETEND_GPUS] = "1"
        small = {"object_store_memory": 100 << 20}
        head = {"num_cpus": 0, "num_gpus": 0, "include_dashboard": False}
        cluster = Cluster(initialize_head=True, head_node_args=head | small)
        try:
            for _ in range(2):
                cluster.add_node(num_cpus=2, num_gpus=2, **small)
            yield cluster
        finally:
            cluster.shutdown()
