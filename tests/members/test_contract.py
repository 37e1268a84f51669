"""What every member that reads ratings alone must do. tests/content has the others."""

import numpy as np
import pytest
import torch

from bdecf.config.loading import read_preset
from bdecf.config.members import AlsSettings, EaseSettings, LearnerSettings, NeighbourSettings
from bdecf.config.run import Config
from bdecf.data.splits import hide_latest
from bdecf.ensemble.members import FittedMembers
from bdecf.members.kinds import make_trainer
from bdecf.members.protocol import Task
from bdecf.members.tensors import to_weights
from tests.support import ratings, rows_of

SMALL = {"width": 16, "hidden": 32, "history": 24, "negatives": 32, "epochs": 5}
PAPER = read_preset("paper")["learner"] | SMALL | {"epochs": 12, "views": 8, "head_targets": 8}


def learner(**settings):
    return LearnerSettings(**SMALL | {"learning_rate": 0.02} | settings)


MEMBERS = {
    "recency": learner(prior="mixture", horizon=2),
    "recurrent": learner(encoder="recurrent", prior="laplace"),
    "row": learner(encoder="row", column="spectral", views=4),
    "pairwise": learner(loss="pairwise"),
    "headless": learner(head="none", prior="none"),
    "paper": learner(**PAPER),
    "cosine": learner(**PAPER | {"head": "cosine"}),
    "ease": EaseSettings(l2=50),
    "als": AlsSettings(factors=8, l2=5),
    "neighbours": NeighbourSettings(),
    "nearest": NeighbourSettings(power=4, half_life=1),
}
DEVICES = [
    "cpu",
    pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")),
]


@pytest.fixture(scope="module")
def holdout():
    rows = rows_of(ratings())
    return hide_latest(rows, np.arange(rows.n_users)).detached()


@pytest.fixture(scope="module", params=DEVICES)
def device(request):
    return torch.device(request.param)


@pytest.fixture(scope="module", params=MEMBERS)
def fitted(request, holdout, device):
    settings = MEMBERS[request.param]
    trainer = make_trainer(settings, Task("member", holdout.visible, 0, device=device))
    for _ in range(trainer.epochs):
        trainer.train_epoch()
    config = Config(members={"member": settings}, stack={"shortlist": None, "retrieved": 0})
    fits = {"member": [to_weights(trainer.state())]}
    return FittedMembers(config, fits, holdout.visible.item_counts).to(device)


def scores(fitted, rows):
    users, items = torch.cartesian_prod(torch.arange(rows.n_users), torch.arange(rows.n_items)).T
    found = fitted.read(rows).scores(users.to(fitted.device), items.to(fitted.device))
    return found.view(rows.n_users, -1).cpu().numpy()


def test_it_finds_the_planted_pattern(fitted, holdout):
    table, unseen = scores(fitted, holdout.visible), holdout.visible.to_csr().toarray() == 0
    own = table[np.arange(len(table)), holdout.hidden.items]
    beaten = ((table < own[:, None]) & unseen).sum(1) / unseen.sum(1)
    assert beaten.mean() > 0.64  # chance is 0.5, give or take 0.02


def test_a_users_scores_do_not_depend_on_the_others(fitted, holdout):
    together = scores(fitted, holdout.visible)
    for user in (holdout.visible.lengths.argmin(), holdout.visible.lengths.argmax()):
        alone = scores(fitted, holdout.visible.select(np.array([user])))
        np.testing.assert_allclose(alone[0], together[user], atol=2e-3)


def test_an_empty_row_gets_finite_scores(fitted, holdout):
    rows = holdout.visible
    assert np.isfinite(scores(fitted, rows.keep(np.zeros(len(rows), bool)))).all()


def test_an_item_that_it_never_met_is_not_ranked_high(fitted, holdout):
    counts = fitted.item_counts.copy()
    counts[0] = 0
    table = scores(
        FittedMembers(fitted.config, fitted.fits, counts).to(fitted.device), holdout.visible
    )
    assert (table > table[:, :1]).mean() > 0.2
