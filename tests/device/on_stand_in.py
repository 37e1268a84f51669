"""Whole jobs on the stand-in device, compared with the CPU.

test_device.py runs these. To see them one by one: `pytest tests/device/on_stand_in.py`.
"""

from contextlib import contextmanager
from dataclasses import replace
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest
import torch

import bdecf
from bdecf.config.loading import read_preset
from bdecf.data.synthetic import synthetic_ratings
from bdecf.distributed import jobs
from bdecf.extend import Query, Scores
from bdecf.members.plugins import TorchScorer, as_tensors
from bdecf.trainers.least_squares import solve_rows
from tests.device.autocast import cuda_autocast_policy
from tests.device.stand_in import CARD, stand_in
from tests.support import items_with_text, rows_of

RATINGS = synthetic_ratings(users=48, items=40, mean_length=12)
# The last four have no rating. A genre is frequent, and a shelf is rare.
ITEMS = items_with_text().head(44).assign(genre=lambda x: x.text, shelf_id=lambda x: x.index // 2)
USERS = ["u0", "u1", "u2"]
PAIRS = pd.MultiIndex.from_product(
    [[*USERS, "stranger"], [*ITEMS["item"], "unheard-of"]], names=["user", "item"]
).to_frame(index=False)

SMALL = {
    "width": 8,
    "hidden": 8,
    "history": 6,
    "negatives": 8,
    "views": 3,
    "head_targets": 2,
    "epochs": 1,
    "max_steps": 2,
    "learning_rate": 0.02,
}
PAPER = read_preset("paper")["learner"] | SMALL
FACTORS = {"factors": 4, "epochs": 1}
ENCODERS = {
    "recency": {"prior": "mixture", "dropout": 0.1},
    "recurrent": {"encoder": "recurrent", "prior": "laplace", "attention": "batch"},
    "attention": {"encoder": "attention", "blocks": 1, "shared_negatives": True, "dropout": 0.1},
    "row": {"encoder": "row", "column": "spectral"},
}
LINEAR = {"ease": {"kind": "ease"}, "als": {"kind": "als", **FACTORS}}
MEMBERS = {
    "ranking": ENCODERS
    | LINEAR
    | {
        "pairwise": {"loss": "pairwise", "head": "concatenate", "horizon": 2},
        "headless": {"head": "none", "prior": "none"},
        "paper": PAPER,
        "cosine": PAPER | {"head": "cosine"},
        "narrow-ease": {"kind": "ease", "max_side": 20, "half_life": 4},
        "neighbours": {"kind": "neighbours"},
        "nearest": {"kind": "neighbours", "power": 4, "half_life": 1},
        "transitions": {"kind": "transitions"},
        "cdl": {"kind": "cdl", "hidden": [8], **FACTORS},
        "cdl-finite": {"kind": "cdl", "hidden": [8], "lambda_s": 50, **FACTORS},
        "lda": {"kind": "lda", "topic_passes": 1, **FACTORS},
        "tfidf": {"kind": "tfidf"},
        "features": {"kind": "features"},
        "lift": {"kind": "lift"},
        "trend": {"kind": "trend", "checkpoints": 4},
        "gaps": {"gaps": True},
    },
    "rating": ENCODERS | LINEAR,
}


@contextmanager
def jobs_on_card():
    """Each job is given the card, as it would be given a GPU."""
    perform = jobs.perform

    def moved(job, placement, *others):
        return perform(job, replace(placement, device=CARD), *others)

    with patch.object(jobs, "perform", moved), stand_in() as tally:
        yield tally


def train(out, members, objective="ranking", **learner):
    settings = {
        "objective": objective,
        "learner": SMALL | {"precision": "fp32"} | learner,
        "members": members,
        "stack": {"steps": 3, "hidden": 8, "retrieved": 2, "sampled": 4, "shortlist": 12},
    }
    items = ITEMS if any(member.get("kind") == "tfidf" for member in members.values()) else None
    described = {"items": items, "item_features": None if items is None else "genre,shelf_id"}
    return bdecf.train(RATINGS, out, settings=settings, workers=0, verbose=False, **described)


def out_of_fold(folder):
    """Each member's scores of the hidden ratings and their rivals, and the stack's."""
    table = pd.read_parquet(folder / "out_of_fold.parquet")
    return table.rename(columns=lambda name: name.removeprefix("score/"))


def assert_alike(found, expected, tolerance=2e-4):
    assert len(expected)
    pd.testing.assert_frame_equal(found, expected, rtol=tolerance, atol=tolerance)


@pytest.fixture(scope="module", autouse=True)
def no_report():
    """Drawing takes seconds, and uses no device."""
    with patch("bdecf.report.write_report"):
        yield


@pytest.fixture(scope="module", params=MEMBERS)
def runs(request, tmp_path_factory):
    objective, folder = request.param, tmp_path_factory.mktemp(request.param)
    train(folder / "cpu", MEMBERS[objective], objective)
    with jobs_on_card() as tally:
        train(folder / "card", MEMBERS[objective], objective)
    assert tally.calls[torch.ops.aten._fused_adamw_, None], "no learner was trained on the card"
    return SimpleNamespace(objective=objective, folder=folder)


@pytest.mark.parametrize(
    "mistake",
    [
        lambda card: card + torch.ones(3),
        lambda card: torch.cat([card, torch.ones(3)]),
        lambda card: torch.ones(3)[card.long()],
        lambda card: card.numpy(),
        lambda card: torch.rand(3, device=CARD, generator=torch.Generator()),
        lambda card: torch.rand(3, generator=torch.Generator(CARD)),
    ],
)
def test_the_stand_in_refuses_what_cuda_would(mistake):
    with stand_in(), pytest.raises(RuntimeError, match=r"one device|wrong device|numpy"):
        mistake(torch.ones(3, device=CARD))


def test_the_stand_in_notes_where_the_host_would_wait():
    with stand_in() as tally:
        card = torch.ones(3, device=CARD) * torch.tensor(2.0)
        assert not tally.waits
        for count, wait in enumerate([card.cpu, card.nonzero, card.sum().item], 1):
            wait()
            assert tally.waits.total() == count


def test_each_member_and_the_stack_learn_the_same_on_either_device(runs):
    found, expected = (out_of_fold(runs.folder / device) for device in ("card", "cpu"))
    assert set(MEMBERS[runs.objective]) < set(expected)
    if runs.objective == "ranking":
        # Ranking losses are blind to a shift, so Adam moves the level by rounding error alone.
        scores = [*MEMBERS["ranking"], "mean", "ensemble"]
        for table in (found, expected):
            table[scores] -= table.groupby("user")[scores].transform("mean")
    assert_alike(found.drop(columns="ensemble"), expected.drop(columns="ensemble"), 1e-3)
    assert_alike(found, expected, 0.01)


def test_our_own_kinds_score_on_the_cpu_whatever_the_device(runs):
    expected = bdecf.load(runs.folder / "card").predict(PAIRS)
    with stand_in() as tally:
        model = bdecf.load(runs.folder / "card", device=str(CARD))
        tally.calls.clear()
        assert_alike(model.predict(PAIRS), expected)
        assert not tally.calls


@pytest.mark.parametrize("form", ["catalogue", "pairs"])
def test_a_plug_in_scores_on_the_device(form):
    rows = rows_of(RATINGS)
    counts, items = rows.item_counts.astype("f4"), np.tile(np.int32([3, 1]), (rows.n_users, 1))

    class Counts:
        scale = "raw"

        def __init__(self, state):
            self.counts, self.knows = state["counts"], state["counts"] > 0

        def score(self, query):
            top = self.counts.topk(2).indices.expand(rows.n_users, -1)
            forms = {
                "catalogue": self.counts.repeat(rows.n_users, 1),
                "pairs": lambda _, items: self.counts[items],
            }
            return Scores(**{form: forms[form]}, top=top)

    with stand_in() as tally:
        scorer = TorchScorer(Counts(as_tensors({"counts": counts}, str(CARD))), str(CARD))
        output = scorer.score(Query(rows))
        assert np.array_equal(output.scores.at(items), counts[items]) and tally.calls
    assert counts[output.favourites[0, 0]] == counts.max()


def test_a_refresh_learns_the_same_on_either_device(runs):
    twins = RATINGS.head(200).assign(user=lambda rows: rows["user"] + "b")
    data = pd.concat([RATINGS, twins, twins.groupby("user").head(1).assign(item="novel")])
    arguments = {"from_": runs.folder / "cpu", "items": ITEMS, "test": False, "verbose": False}
    expected = bdecf.train(data, workers=0, **arguments).predict(PAIRS)
    with jobs_on_card() as tally:
        bdecf.train(data, runs.folder / "refreshed", workers=0, **arguments)
    assert tally.calls[torch.ops.aten._fused_adamw_, None], "no learner was trained on the card"
    assert_alike(bdecf.load(runs.folder / "refreshed").predict(PAIRS), expected, 0.01)


@pytest.mark.parametrize("objective", MEMBERS)
def test_learners_train_in_bf16_under_cudas_rules(objective, tmp_path):
    train(tmp_path / "fp32", ENCODERS, objective)
    with jobs_on_card() as tally, cuda_autocast_policy():
        train(tmp_path / "bf16", ENCODERS, objective, precision="bf16")
    assert tally.calls[torch.ops.aten.mm, torch.bfloat16]
    wide, narrow = (out_of_fold(tmp_path / name) for name in ("fp32", "bf16"))
    both = wide.merge(narrow, on=["user", "item"])
    for name in ENCODERS:
        assert both[f"{name}_x"].corr(both[f"{name}_y"]) > 0.99, name


def test_more_steps_make_the_host_wait_no_more(tmp_path):
    waits = []
    for steps in (1, 3):
        with jobs_on_card() as tally:
            train(tmp_path / str(steps), ENCODERS, max_steps=steps, batch_users=8)
        waits.append(dict(tally.waits))
    assert waits[0] == waits[1]


def test_half_a_sweep_of_least_squares_makes_at_most_five_copies():
    matrix = rows_of(RATINGS).to_csr()
    with stand_in() as tally:
        others, precision = torch.ones(matrix.shape[1], 8).to(CARD), torch.eye(8).to(CARD)
        tally.waits.clear()
        solve_rows(matrix, others, 1.0, precision)
        assert 0 < tally.waits.total() <= 5


def test_the_stack_trains_on_the_card(tmp_path):
    with jobs_on_card() as tally:
        train(tmp_path, {"ease": LINEAR["ease"]})
    assert tally.calls[torch.ops.aten._fused_adam_, None] == 3 * 3
