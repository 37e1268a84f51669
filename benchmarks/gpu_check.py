"""All that a card can tell us, in one file: the CUDA tests, and ML-1M's default run beside SASRec.

Each part has a time limit. One that fails or overruns is recorded, and the others still run.
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import torch
import typer
from measuring import peer_command

from bdecf.distributed.worker import why_no_card
from bdecf.training.device_check import versions

HERE = Path(__file__).parent
SECONDS = {"doctor": 80, "tests": 130, "split": 40, "ensemble": 200, "SASRec": 120}


def run(command: list[Any], seconds: int) -> dict[str, Any]:
    """On SIGTERM, bdecf stops its own Ray."""
    start, limited = time.perf_counter(), ["timeout", "--kill-after=5", seconds, *command]
    done = subprocess.run(list(map(str, limited)), capture_output=True, text=True, check=False)
    lines = done.stdout.splitlines()
    return {
        "exit_code": done.returncode,
        "seconds": round(time.perf_counter() - start, 1),
        "output": [json.loads(line) if line.startswith('{"') else line for line in lines],
        "errors": done.stderr.splitlines()[-40:] if done.returncode else [],
    }


def main(peers: Path, out: Path, data: str = "ml-1m", device: str = "cuda") -> None:
    """--device cpu tries this script out without a card."""
    if device == "cuda" and (cause := why_no_card()):
        raise SystemExit(f"There is no GPU to check: {cause}")
    found: dict[str, Any] = {"versions": versions(), "data": data, "device": device}
    if device == "cuda":
        found["cards"] = list(map(torch.cuda.get_device_name, range(torch.cuda.device_count())))
    with tempfile.TemporaryDirectory() as folder:
        split, python = Path(folder, "split"), sys.executable
        commands: dict[str, list[Any]] = {
            "doctor": [python, "-m", "bdecf", "doctor"],
            "tests": [python, "-m", "pytest", "-q", "-k", "cuda"],
            "split": [python, HERE / "split.py", data, split],
            "ensemble": [python, HERE / "accuracy.py", split, Path(folder, "runs")],
            "SASRec": peer_command(peers, "sasrec", split, "--recipe", "best", "--device", device),
        }
        for name, command in commands.items():
            found[name] = part = run(command, SECONDS[name])
            print(f"{name}: {'failed' if part['exit_code'] else 'done'} in {part['seconds']} s")
            out.write_text(json.dumps(found, indent=1))
    print(f"Wrote {out}.")
    raise SystemExit(any(found[name]["exit_code"] for name in commands))


if __name__ == "__main__":
    typer.run(main)
