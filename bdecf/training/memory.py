"""Refusing a run that cannot fit in memory, before any work is spent on it."""

from pathlib import Path

import psutil

from bdecf.errors import InputError
from bdecf.members.shape import FLOAT, DataShape, fit_cost
from bdecf.objectives import objective_of
from bdecf.training.read import Inputs

GIB = 2**30
PROCESS = 0.4 * GIB  # Python with torch
CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


def machine_memory() -> int:
    limit = CONTAINER_LIMIT.read_text().strip() if CONTAINER_LIMIT.exists() else "max"
    total = psutil.virtual_memory().total
    return total if limit == "max" else min(total, int(limit))


def check_memory(inputs: Inputs, fits_here: bool, available: int) -> int:
    """How many fits this machine can hold at once, beside the driver. Refuses if not even one."""
    config, shape = inputs.config, DataShape.of(inputs.train)
    costs = {name: fit_cost(member, shape) for name, member in config.members.items()}
    largest = max(costs, key=lambda name: costs[name].stored)
    hungriest = max(costs, key=lambda name: costs[name].memory)
    stack = config.stack
    ranks = objective_of(config).ranks
    candidates = 1 + ranks * (stack.retrieved + stack.sampled)
    cases = min(stack.max_rows, shape.users if ranks else shape.ratings)
    # What takes memory on the driver, by the advice that would lower it. The object store holds
    # a second copy of most things.
    driver = {
        "train on fewer ratings": 3 * sum(x.nbytes for x in inputs.rows.to_arrays().values()),
        f"lower folds or members.{largest}.{costs[largest].setting}": (
            2 * config.folds * sum(member.stored for member in costs.values())
        ),
        "lower stack.max_rows or stack.sampled": 3 * FLOAT * cases * candidates * (len(costs) + 8),
    }
    fit = PROCESS + costs[hungriest].memory if fits_here else 0
    held = PROCESS + sum(driver.values())
    if held + fit > available:
        needs = driver | {f"lower members.{hungriest}.{costs[hungriest].setting}": fit}
        raise InputError(
            f"This run needs about {(held + fit) / GIB:,.1f} GiB of memory, and the machine has "
            f"{available / GIB:,.1f}. To fit, {max(needs, key=needs.__getitem__)}."
        )
    return int((available - held) // max(fit, 1))
