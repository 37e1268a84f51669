"""Asking every node of a cluster the same thing."""

import textwrap
from collections.abc import Callable
from typing import Any, NamedTuple

import ray
from ray.exceptions import RayError, RayTaskError

PATIENCE = 180  # seconds


class Answer(NamedTuple):
    host: str
    cpus: int
    gpus: int
    value: Any = None
    problem: str | None = None


def ask_every_node(function: Callable[[int], Any]) -> list[Answer]:
    """`function` is given the number of GPUs that Ray counts on its node, and holds them all."""
    asked = {}
    for node in (node for node in ray.nodes() if node["Alive"]):
        cpus, gpus = (int(node["Resources"].get(kind, 0)) for kind in ("CPU", "GPU"))
        there = {"ray.io/node-id": node["NodeID"]}
        task = ray.remote(function).options(num_cpus=0, num_gpus=gpus, label_selector=there)
        asked[task.remote(gpus)] = Answer(node["NodeManagerHostname"], cpus, gpus)
    ready, _ = ray.wait(list(asked), num_returns=len(asked), timeout=PATIENCE)
    return [_answered(node, reply, reply in ready) for reply, node in asked.items()]


def _answered(node: Answer, reply: Any, is_ready: bool) -> Answer:
    if not is_ready:
        ray.cancel(reply, force=True)
        return node._replace(problem=f"No answer in {PATIENCE} s. Are its GPUs in use?")
    try:
        return node._replace(value=ray.get(reply))
    except RayError as error:
        cause = error.cause if isinstance(error, RayTaskError) else error
        last_line = str(cause).strip().rpartition("\n")[2]
        return node._replace(problem=f"{type(cause).__name__}: {textwrap.shorten(last_line, 300)}")
