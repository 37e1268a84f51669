"""Our own members pass the tests that we give to other packages' authors."""

import torch

from bdecf.config.loading import read_preset
from bdecf.members.als import AlsSettings
from bdecf.members.content.cdl import CdlSettings
from bdecf.members.content.features import FeatureSettings
from bdecf.members.content.lda import LdaSettings
from bdecf.members.content.tfidf import TfidfSettings
from bdecf.members.ease import EaseSettings
from bdecf.members.learner.settings import LearnerSettings
from bdecf.members.lift import LiftSettings
from bdecf.members.neighbours import NeighbourSettings
from bdecf.members.repeat import RepeatSettings
from bdecf.members.transitions import TransitionSettings
from bdecf.members.trend import TrendSettings
from bdecf.testing import MemberContract

SMALL = {"width": 16, "hidden": 32, "history": 24, "negatives": 32, "epochs": 5}
PAPER = read_preset("paper")["learner"] | SMALL | {"epochs": 16, "views": 8, "head_targets": 8}


def learner(**settings):
    return LearnerSettings(**SMALL | {"learning_rate": 0.02} | settings)


MEMBERS = {
    "recency": learner(prior="mixture", horizon=2),
    "recurrent": learner(encoder="recurrent", prior="laplace", gaps=True),
    "attention": learner(encoder="attention", blocks=2, gaps=True, temperature=0.2, dropout=0.1),
    "shared": learner(shared_negatives=True, input_dropout=0.1),
    "row": learner(encoder="row", column="spectral", views=4),
    "pairwise": learner(loss="pairwise"),
    "headless": learner(head="none", prior="none"),
    "paper": learner(**PAPER),
    "cosine": learner(**PAPER | {"head": "cosine"}),
    "ease": EaseSettings(l2=50),
    "als": AlsSettings(factors=8, l2=5),
    "neighbours": NeighbourSettings(),
    "nearest": NeighbourSettings(power=4, half_life=1),
    "transitions": TransitionSettings(),
    "cdl": CdlSettings(factors=8, hidden=[16], epochs=3),
    "lda": LdaSettings(factors=8, epochs=3),
    "tfidf": TfidfSettings(),
    "features": FeatureSettings(half_life=3),
    "lift": LiftSettings(),
    "repeat": RepeatSettings(steps=10),
    "trend": TrendSettings(checkpoints=8),
}
DEVICES = ["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"]


for name, settings in MEMBERS.items():
    for device in DEVICES:
        attributes = {"settings": settings, "device": device}
        globals()[f"Test_{name}_{device}"] = type(name, (MemberContract,), attributes)
