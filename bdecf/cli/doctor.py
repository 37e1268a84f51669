"""The command `doctor`."""

import json
from typing import Any

from bdecf.cli import options as shared
from bdecf.cli.console import output, plain
from bdecf.cli.tables import print_table
from bdecf.errors import TrainingError


def doctor(address: shared.Address = None, as_json: shared.AsJson = False) -> None:
    """Check that every node and device trains correctly, and say how fast it is."""
    from bdecf.training.doctor import diagnose

    found = diagnose(address)
    if as_json:
        print(json.dumps(found, indent=1))
    else:
        _print(found)
    if found["problems"]:
        raise TrainingError("\n".join(found["problems"]))


def _print(found: dict[str, Any]) -> None:
    nodes, packages = found["nodes"], ["python", "bdecf", "torch", "ray"]
    print_table(
        "Nodes",
        ["host", "CPUs", "GPUs", *packages, "NVIDIA driver"],
        (
            [x["host"], x["cpus"], x["gpus"], *map(x["versions"].get, packages), x["driver"]]
            for x in nodes
        ),
    )
    print_table(
        "A small fit on each device",
        ["host", "device", "name", "steps a second", "result"],
        (
            [
                node["host"],
                x["device"],
                x["name"],
                x["steps_a_second"] and round(x["steps_a_second"]),
                "failed" if x["problem"] else "works",
            ]
            for node in nodes
            for x in node["devices"]
        ),
    )
    if (joint := found["all_reduce"]) and not joint["problem"]:
        output.print(plain(f"\nAn all-reduce over {joint['cards']} GPUs works."))
    if seconds := found["default_run_seconds"]:
        output.print(
            f"\nThe default preset on ML-1M should take about {round(seconds, -1):.0f} s here."
        )
