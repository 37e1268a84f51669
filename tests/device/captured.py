"""The captured step, and the count of its launches. test_device.py runs these."""

from dataclasses import replace
from unittest.mock import patch

import pytest
import torch

from bdecf.config.adapting import adapt
from bdecf.config.loading import load_config
from bdecf.data.population import Population
from bdecf.data.synthetic import synthetic_ratings
from bdecf.members.learner.settings import LearnerSettings
from bdecf.members.protocol import Task
from bdecf.trainers.learner import trainer as training
from bdecf.trainers.learner.trainer import LearnerTrainer
from tests.device.on_stand_in import ENCODERS, PAPER, RATINGS, SMALL
from tests.device.replay import graphs, launches
from tests.device.stand_in import CARD, stand_in
from tests.support import rows_of

TASK = Task("solo", rows_of(RATINGS), 0, device=CARD)
LEARNERS = ENCODERS | {"paper": PAPER, "gaps": {"gaps": True, "head": "none", "temperature": 0.1}}


def trained(**changes):
    """Two epochs of eight steps, so that the seed changes under the graph."""
    longer = {"epochs": 2, "max_steps": None, "step": "captured", "precision": "fp32"}
    trainer = LearnerTrainer(LearnerSettings(**SMALL | changes | longer), TASK)
    curve = [trainer.train_epoch() for _ in range(2)]
    return trainer, (curve, {name: x.cpu() for name, x in trainer.checkpoint().items()})


@pytest.mark.parametrize("name", LEARNERS)
def test_a_step_that_is_replayed_on_other_batches_gives_the_eager_result(name):
    with stand_in() as tally:
        _, eager = trained(**LEARNERS[name])
        with graphs(tally):
            trainer, replayed = trained(**LEARNERS[name])
    assert trainer.warning is None and tally.calls["graph", None] == 3 * 14
    torch.testing.assert_close(replayed, eager, rtol=0, atol=0)


def test_a_capture_that_fails_says_why_and_changes_no_result():
    def waiting(*arguments, loss=training.ranking_loss):
        losses = loss(*arguments)
        losses.sum().item()
        return losses

    with stand_in() as tally, patch.object(training, "ranking_loss", waiting):
        _, eager = trained()
        with graphs(tally):
            trainer, fallen_back = trained()
    assert "not permitted when the stream is capturing" in trainer.warning
    torch.testing.assert_close(fallen_back, eager, rtol=0, atol=0)


def test_the_default_learners_steps_are_replayed_and_launch_nothing_else():
    """The fake graph makes up the launches of a replay, so only those beside it are counted."""
    rows = rows_of(synthetic_ratings(users=260, items=100, mean_length=30))
    settings = adapt(load_config(), Population(rows), has_text=False)[0].learners["mixture-1"]
    with stand_in() as tally, graphs(tally):
        trainer = LearnerTrainer(settings, replace(TASK, rows=rows))
        trainer.train_epoch()
        tally.calls.clear()
        trainer.train_epoch()
    replays = tally.calls.pop(("graph", None))
    assert trainer.warning is None and replays
    assert launches(tally) <= 4 * len(trainer.batches)
