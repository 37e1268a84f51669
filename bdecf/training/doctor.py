"""`bdecf doctor`: whether every device of a cluster trains correctly, and how fast."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import asdict
from typing import Any

import torch

from bdecf.distributed.jobs import Job, Placement, Workers, gather
from bdecf.distributed.start import groups_of, open_workers
from bdecf.distributed.survey import Answer, ask_every_node
from bdecf.errors import TrainingError
from bdecf.training.device_check import check_node, versions

# The default run on ML-1M. All else that its workers do is given in steps of one core.
LEARNERS, STEPS_EACH, OTHER_STEPS, DRIVER_STEPS = 10, 790, 3800, 700


def diagnose(address: str | None) -> dict[str, Any]:
    with open_workers(address, None) as workers:
        nodes = [_node(answer) for answer in ask_every_node(check_node)]
        problems = [problem for node in nodes for problem in _problems(node)]
        cards, all_reduce = sum(node["gpus"] for node in nodes), None
        if cards > 1 and not problems:
            failure = all_reduce_problem(workers, cards)
            all_reduce = {"cards": cards, "problem": failure}
            problems += [failure] if failure else []
    seconds = None if problems else default_run_seconds(nodes)
    return {
        "nodes": nodes,
        "all_reduce": all_reduce,
        "default_run_seconds": seconds,
        "problems": problems,
    }


def _node(answer: Answer) -> dict[str, Any]:
    node = {
        "host": answer.host,
        "cpus": answer.cpus,
        "gpus": answer.gpus,
        "problem": answer.problem,
    }
    unknown: dict[str, Any] = {"versions": {}, "driver": None, "devices": []}
    return node | (unknown if answer.problem else asdict(answer.value))


def _problems(node: dict[str, Any]) -> Iterator[str]:
    host, here = node["host"], versions()
    if node["problem"]:
        yield f"{host}: {node['problem']}"
    for name, theirs in node["versions"].items():
        # A head may have torch's CPU build, and Ray itself refuses another minor Python.
        if name != "python" and theirs.partition("+")[0] != here[name].partition("+")[0]:
            yield f"{host} has {name} {theirs}, and this machine has {here[name]}."
    for device in node["devices"]:
        if device["problem"]:
            yield f"{host}, {device['device']}: {device['problem']}"


def all_reduce_problem(workers: Workers, size: int) -> str | None:
    """It runs as a fit with `gpus_per_member` would."""
    try:
        with closing(groups_of(workers, size)) as group:
            (mean,) = gather(group, [Job("The all-reduce", _mean_rank, ())])
    except TrainingError as error:
        return str(error)
    expected = (size - 1) / 2
    return None if abs(mean - expected) < 1e-3 else f"The all-reduce gave {mean}, not {expected}."


def _mean_rank(placement: Placement) -> Iterator[float]:
    ranks = torch.full((1 << 20,), float(placement.group.rank), device=placement.device)
    assert placement.group.average is not None
    placement.group.average([ranks])
    yield float(ranks.mean())


def default_run_seconds(nodes: list[dict[str, Any]]) -> float:
    """Rough. Each card counts as one worker, though fits that share one may go faster."""
    cores = [node["devices"][0]["steps_a_second"] for node in nodes for _ in range(node["cpus"])]
    cards = [device["steps_a_second"] for node in nodes for device in node["devices"][1:]]
    workers = sorted(cards or cores, reverse=True)[:LEARNERS]
    helpers = sorted(cores, reverse=True)[:LEARNERS] or workers
    learners = LEARNERS * STEPS_EACH / sum(workers)
    return learners + OTHER_STEPS / sum(helpers) + DRIVER_STEPS / helpers[0]
