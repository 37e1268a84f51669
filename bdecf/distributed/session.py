"""Joining a Ray cluster, or starting a private one that talks to loopback only."""

import logging
import os
import secrets
import site
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import ray
import torch

from bdecf.distributed.environment import environment
from bdecf.distributed.ray_internals import single_machine_driver, started_cluster_address
from bdecf.errors import InputError

LONGEST_TEMP_PATH = 43  # Ray's sockets lie below it, and a socket's path has a limit
# glibc would hand a step's tensors back to the kernel, and fault them in again on the next.
ALLOCATOR = {
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(512 << 20),
    "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1",
}
TOKEN = secrets.token_hex(32)  # one for the process, since Ray keeps the first that it reads
LOOPBACK_ONLY = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on Linux too, this binds to loopback
    "GLOO_SOCKET_IFNAME": "lo",
    "NCCL_SOCKET_IFNAME": "lo",
}


def cluster_is_running() -> bool:
    """Whether `address="auto"` would find a cluster, as it does on a head node."""
    return bool(os.environ.get("RAY_ADDRESS") or started_cluster_address())


@contextmanager
def ray_session(address: str | None = None) -> Iterator[None]:
    """A Ray that the caller started is used as it is, and left running."""
    if ray.is_initialized():
        yield
        return
    with _joined(address) if address else _embedded():
        yield


@contextmanager
def private_environment() -> Iterator[Path]:
    """A scratch folder, and an environment in which Ray's processes contact no other host."""
    fits = len(tempfile.gettempdir()) + len("/bdecf-12345678") <= LONGEST_TEMP_PATH
    with tempfile.TemporaryDirectory(
        prefix="bdecf-", dir=None if fits else "/tmp", ignore_cleanup_errors=True
    ) as home:
        # Only this file in its home stops a head from probing cloud metadata addresses.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        # Ray would make a token too, but announce it on the terminal.
        token = Path(home, ".ray", "auth_token")
        token.parent.mkdir(mode=0o700)
        token.touch(mode=0o600)
        token.write_text(TOKEN)
        own_home = {
            "HOME": home,
            "PYTHONUSERBASE": site.getuserbase(),
            "RAY_AUTH_TOKEN_PATH": str(token),
        }
        plain_workers = {"RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0"}
        variables = ALLOCATOR | LOOPBACK_ONLY | own_home | plain_workers
        with environment(variables), single_machine_driver():
            yield Path(home)


@contextmanager
def _embedded() -> Iterator[None]:
    home = str(Path.home())
    with private_environment() as folder:
        try:
            ray.init(
                address="local",
                num_gpus=torch.cuda.device_count(),
                include_dashboard=False,
                log_to_driver=False,
                logging_level=logging.ERROR,
                _temp_dir=str(folder),
            )
            os.environ["HOME"] = home  # Ray's processes have theirs, and ~ is the user's again
            yield
        finally:
            ray.shutdown(wait_for_processes=True)


@contextmanager
def _joined(address: str) -> Iterator[None]:
    try:
        ray.init(
            address=address,
            runtime_env={"env_vars": ALLOCATOR},
            log_to_driver=False,
            logging_level=logging.ERROR,
        )
    except (ConnectionError, ValueError, ray.exceptions.RayError) as error:
        raise InputError(f"Cannot join a Ray cluster at {address!r}: {error}") from None
    try:
        yield
    finally:
        ray.shutdown()
