"""What `doctor` does on one node: a small fit on each device, held against the CPU's."""

import platform
import shutil
import subprocess
import time
from dataclasses import dataclass, replace
from importlib.metadata import version

import numpy as np
import torch

from bdecf.config.adapting import adapt
from bdecf.config.loading import load_config
from bdecf.data.interactions import Interactions
from bdecf.data.population import Population
from bdecf.data.reading import read_dataset
from bdecf.data.synthetic import synthetic_ratings
from bdecf.distributed.worker import why_no_card
from bdecf.errors import TrainingError
from bdecf.members.learner.settings import LearnerSettings
from bdecf.members.protocol import Task
from bdecf.trainers.learner.trainer import LearnerTrainer
from bdecf.trainers.tensors import CPU, torch_threads

LEARNER, EPOCHS = "gaussian-1", 4
SHAPE = {"users": 400, "items": 3700, "mean_length": 165}  # a step then costs what ML-1M's does
# A card draws other random numbers and may train in bf16.
LOSS_TOLERANCE = 0.05


@dataclass(frozen=True)
class DeviceCheck:
    device: str
    name: str | None = None
    steps_a_second: float | None = None
    problem: str | None = None


@dataclass(frozen=True)
class NodeCheck:
    versions: dict[str, str]
    driver: str | None
    devices: list[DeviceCheck]


@dataclass(frozen=True)
class SmallFit:
    losses: list[float]  # by epoch
    steps_a_second: float


def versions() -> dict[str, str]:
    packages = {name: version(name) for name in ("bdecf", "torch", "ray", "numpy")}
    return {"python": platform.python_version(), **packages}


def check_node(gpus: int) -> NodeCheck:
    """`gpus` is how many Ray counts here."""
    with torch_threads(1):
        check = FitCheck()
        devices = [check.on(CPU, f"{platform.machine()}, one core")]
        cause = why_no_card() if gpus else None
        for card in (torch.device("cuda", number) for number in range(gpus)):
            if cause or card.index >= torch.cuda.device_count():
                devices.append(DeviceCheck(str(card), problem=cause or "torch does not see it."))
            else:
                devices.append(check.on(card, torch.cuda.get_device_name(card)))
    driver = _nvidia_driver()
    if driver and not gpus and not torch.version.cuda:
        devices.append(DeviceCheck("cuda", problem=f"There is a driver, but {why_no_card()}"))
    return NodeCheck(versions(), driver, devices)


class FitCheck:
    def __init__(self) -> None:
        rows = Interactions.from_dataset(read_dataset(synthetic_ratings(**SHAPE)), seed=0)
        given = load_config(overrides={"learner.epochs": EPOCHS})
        config, _ = adapt(given, Population(rows), has_text=False)
        self.settings: LearnerSettings = config.learners[LEARNER]
        self.task = Task(LEARNER, rows, seed=0)
        self.reference = self._fit(CPU)

    def on(self, device: torch.device, name: str) -> DeviceCheck:
        try:
            fit = self.reference if device == CPU else self._fit(device)
            return DeviceCheck(str(device), name, fit.steps_a_second, self._problem(fit))
        except (RuntimeError, TrainingError) as error:
            return DeviceCheck(str(device), name, problem=str(error).partition("\n")[0])

    def _fit(self, device: torch.device) -> SmallFit:
        trainer = LearnerTrainer(self.settings, replace(self.task, device=device))
        losses = [trainer.train_epoch()["loss"]]  # not timed, since it loads the kernels
        start = time.perf_counter()
        losses += [trainer.train_epoch()["loss"] for _ in range(EPOCHS - 1)]
        speed = (EPOCHS - 1) * len(trainer.batches) / (time.perf_counter() - start)
        if not all(
            np.isfinite(x).all() for name, x in trainer.state().items() if "edges" not in name
        ):
            raise TrainingError("The fit's weights are not finite.")
        return SmallFit(losses, speed)

    def _problem(self, fit: SmallFit) -> str | None:
        loss, expected = fit.losses[-1], self.reference.losses[-1]
        if loss >= fit.losses[0]:
            return f"The loss went from {fit.losses[0]:.3f} to {loss:.3f}, and did not fall."
        if abs(loss / expected - 1) > LOSS_TOLERANCE:
            return f"The fit ended at a loss of {loss:.3f}, and the CPU's at {expected:.3f}."
        return None


def _nvidia_driver() -> str | None:
    if not (program := shutil.which("nvidia-smi")):
        return None
    query = [program, "--query-gpu=driver_version", "--format=csv,noheader"]
    done = subprocess.run(query, capture_output=True, text=True, timeout=30, check=False)
    return None if done.returncode else done.stdout.partition("\n")[0]
