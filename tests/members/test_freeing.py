"""A finished fit gives its memory back at once, without waiting for the garbage collector."""

import gc
import subprocess
import sys
import weakref
from dataclasses import replace
from functools import partial

import pytest
import torch

from bdecf.data.content import Lexicon
from bdecf.data.features import unit_rows
from bdecf.data.population import Rest
from bdecf.data.synthetic import synthetic_items, synthetic_ratings
from bdecf.members.kinds import make_trainer, reads_content
from bdecf.members.protocol import Task
from bdecf.trainers.learner import capture
from tests.members.test_contract import MEMBERS, learner
from tests.support import ROOT, rows_of

ROWS = rows_of(synthetic_ratings(users=48, items=40, mean_length=12))
TASK = Task("member", ROWS, 0)
CAPTURED = learner(step="captured")


@pytest.fixture(scope="module", autouse=True)
def optimiser_imported():
    """Whichever test comes first. A process's first fit has a test of its own."""
    torch.optim.AdamW([torch.zeros(1)])


@pytest.fixture
def no_collection():
    gc.disable()
    yield
    gc.enable()


def is_freed(settings, task):
    trainer = make_trainer(settings, task)
    for _ in range(min(2, trainer.epochs)):
        trainer.train_epoch()
    trainer.state()
    held = [x for x in vars(trainer).values() if isinstance(x, torch.nn.Module | torch.Tensor)]
    references = [weakref.ref(x) for x in (trainer, *held)]
    del trainer, held
    return all(reference() is None for reference in references)


@pytest.mark.parametrize("name", MEMBERS)
def test_a_finished_trainer_is_freed(name, no_collection):
    task = TASK
    if reads_content(MEMBERS[name]):
        titles = list(synthetic_items(ROWS.n_items)["title"])
        counts = Lexicon.fit(titles).count(titles)
        task = replace(task, content=counts, features=unit_rows(counts))
    assert is_freed(MEMBERS[name], task)


@pytest.mark.parametrize("step", ["eager", "captured"])
@pytest.mark.parametrize("streams", [False, True])
def test_a_learner_with_a_captured_step_or_partitions_is_freed(step, streams, no_collection):
    rest = Rest((lambda: ROWS,) * streams)
    assert is_freed(learner(step=step), replace(TASK, rest=rest))


@pytest.mark.slow
def test_the_first_learner_of_a_process_is_freed_too():
    program = f"from {__name__} import *; gc.disable(); print(is_freed(CAPTURED, TASK))"
    assert subprocess.check_output([sys.executable, "-c", program], cwd=ROOT) == b"True\n"


class RefusingGraph:
    def __init__(self, collecting):
        self.collecting = collecting

    def warm_up(self, step):
        return step()

    def capture(self, step, generator):
        self.collecting.append(gc.isenabled())
        raise RuntimeError("refused")


@pytest.mark.parametrize("enabled", [True, False])
def test_collection_pauses_for_a_capture_and_is_then_as_before(enabled, monkeypatch, no_collection):
    monkeypatch.setitem(capture.GRAPHS, "cpu", partial(RefusingGraph, collecting := []))
    if enabled:
        gc.enable()
    make_trainer(CAPTURED, TASK).train_epoch()
    assert collecting == [False] and gc.isenabled() == enabled
