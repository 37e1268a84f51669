"""A finished fit as a file, named after all that it depends on, so that a rerun can keep it."""

import hashlib
import inspect
import json
from dataclasses import asdict, dataclass
from functools import cache
from importlib import import_module
from pathlib import Path

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import load_file

from bdecf.io.files import replacing, save_arrays
from bdecf.members.kinds import installed_kinds
from bdecf.members.tables import Weights
from bdecf.training.read import Inputs

FitKey = tuple[str, str]  # the member's name and the fold's
PACKAGE = Path(__file__).parent.parent
# The members' own code, and all that chooses the rows they see and how long they train.
FIT_SOURCE = (
    *("config/protocol.py", "data/*.py", "kernels/*.py", "members/**/*.py"),
    *("model/objectives.py", "nn/*.py", "train*/**/*.py"),
)


@dataclass(frozen=True)
class Record:
    """How a fit went."""

    worker: str
    seconds: float
    curve: list[dict[str, float]]  # by epoch
    warning: str | None = None  # to follow the member's name in a sentence
    users: int = 0  # that a learner read, each as often as it did


@dataclass(frozen=True)
class Fit:
    weights: Weights
    record: Record

    def write(self, path: Path) -> None:
        with replacing(path) as partial:
            save_arrays(self.weights, partial, {"record": json.dumps(asdict(self.record))})

    @classmethod
    def read(cls, path: Path) -> "Fit | None":
        """None if there is no whole file."""
        try:
            with safe_open(path, "numpy") as file:
                return cls(load_file(path), Record(**json.loads(file.metadata()["record"])))
        except (OSError, SafetensorError):
            return None


class Checkpoint(Fit):
    """A fit that is not finished, with its optimiser's state."""


def file_name(inputs: Inputs, key: FitKey, effort: float, start: Weights | None) -> str:
    """Ends in a digest of all that the fit depends on."""
    config, member = inputs.config, inputs.config.members[key[0]]
    split = config.model_dump(exclude={"members", "stack", "evaluation"})
    split |= config.stack.model_dump(
        include={"rows", "max_rows", "cold_share", "timed", "newcomers", "periods"}
    )
    causes = [inputs.fingerprint, split, member.model_dump(), code_version(member.kind), effort]
    digest = hashlib.sha256(json.dumps(causes, sort_keys=True).encode())
    for _, array in sorted((start or {}).items()):  # which other members' worth may have changed
        digest.update(np.ascontiguousarray(array).data)
    return f"{'-'.join(key)}-{digest.hexdigest()[:12]}.safetensors"


@cache
def code_version(kind: str) -> str:
    """A digest of the source that a fit runs, so that one made by other code is not reused."""
    ours = [file for part in FIT_SOURCE for file in PACKAGE.glob(part)]
    (entry,) = installed_kinds()[kind]
    theirs = Path(inspect.getfile(import_module(entry.module)))
    digest = hashlib.sha256((entry.dist.version if entry.dist else "").encode())
    for file in (*sorted(ours), theirs):
        digest.update(file.read_bytes())
    return digest.hexdigest()
