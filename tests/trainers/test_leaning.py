"""A stack learns planted weights from many examples, and leans on the best signal with few."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from bdecf.data.moments import Situation
from bdecf.model.examples import Examples
from bdecf.trainers import leaning
from bdecf.trainers.losses import RETRIEVED_SHARE, Batch, listwise_loss, ranking_loss
from bdecf.trainers.stack import blind_copies, fit_stack, start_stack, with_copies
from bdecf.trainers.tensors import to_weights
from tests.support import examples_with, tiny_config

CONFIG = tiny_config({"stack.steps": 200})


def drawn(count, planted, seed=0):
    """Thirty candidates each, of which the hidden one follows a softmax of the planted sum."""
    rng = np.random.default_rng(seed)
    features = rng.normal(size=(count, 30, 12)).astype("f4")
    logits = features[..., : len(planted)] @ planted + rng.gumbel(size=(count, 30))
    ones = np.ones((count, 30), "f4")
    return examples_with(
        count,
        features=np.take_along_axis(features, np.argsort(-logits)[..., None], 1),
        weights=ones,
        targets=ones[:, :1],
        outcomes=np.tile(np.arange(30) == 0, (count, 1)).astype(np.int8),
        worth=ones[:, 0],
        retrieved=ones > 0,
        traits=np.full((count, 4), Situation.NEXT, "f4"),
        ratings=ones[:, 0],
    )


def test_the_weighted_sum_recovers_planted_weights_and_gives_none_below_zero():
    examples = drawn(1500, [0.4, 0.4, 1.5, 0, -1, 0])
    signal = leaning.best_signal(CONFIG, examples)
    assert np.flatnonzero(signal).tolist() == [2]
    weights = leaning.weighted_sum(CONFIG, examples, signal, np.ones(12, "f4"))
    assert weights[:2] / weights[2] == pytest.approx(0.4 / 1.5, abs=0.08)
    assert 0 <= weights[3:].min() <= weights[3:].max() < 0.1


@pytest.mark.parametrize("seed", range(3))
def test_with_few_examples_the_stack_is_about_as_good_as_the_best_member(seed):
    planted = [0, 0, 2.0, 0, 0, 0]
    stack, fresh = fit_stack(CONFIG, drawn(30, planted, seed)).stack, drawn(2000, planted, 9)
    scores = stack(torch.tensor(fresh.features))[0].numpy()
    best = leaning.list_gain(fresh, fresh.features[..., 2])
    assert leaning.list_gain(fresh, scores) > 0.95 * best


def test_with_many_examples_the_network_finds_what_no_weighted_sum_can():
    planted = [0.5, 0, 0, 0, -2.0]
    stack, fresh = fit_stack(CONFIG, drawn(1000, planted)).stack, drawn(1000, planted, 9)
    scores = stack(torch.tensor(fresh.features))[0].numpy()
    assert stack.share == 1
    assert leaning.list_gain(fresh, scores) > 1.5 * leaning.list_gain(fresh, fresh.features[..., 0])


@pytest.mark.parametrize(("late", "share"), [(-2.0, 1), (2.0, 0)], ids=["steady", "drifting"])
def test_a_network_is_kept_only_as_far_as_it_helped_in_the_periods_after_it(late, share):
    periods = [
        drawn(300, [1, 0, 0, 0, x], n).marked(periods=n) for n, x in enumerate([-2, -2, late])
    ]
    earlier = fit_stack(CONFIG, Examples.join(periods[:2])).stack
    start = start_stack(CONFIG, Examples.join(periods), earlier, unseen=2)
    assert (earlier.share, start.most_share) == (1, pytest.approx(share, abs=0.25))
    copies = [to_weights(copy.state_dict()) for copy in earlier.copies]
    assert (
        with_copies(CONFIG, start, Examples.join(periods[:2]), copies).stack.share
        == start.most_share
    )


def test_one_new_period_moves_the_cap_by_its_part_of_the_latest_four():
    periods = [
        drawn(100, [1, 0, 0, 0, -2 if n < 11 else 2], n).marked(periods=n) for n in range(12)
    ]
    earlier = fit_stack(CONFIG, Examples.join(periods[:11])).stack
    assert start_stack(CONFIG, Examples.join(periods), earlier, unseen=11).most_share == 0.75


def of_a_wide_catalogue(count=2000):
    """Ten retrieved candidates, and nineteen that each stand for 10,000 items."""
    examples, columns = drawn(count, [0.0]), np.arange(30)
    weights = examples.weights * np.where(columns > 10, 10_000, 1)
    retrieved = examples.retrieved & (columns > 0) & (columns <= 10)
    return replace(examples, weights=weights, retrieved=retrieved).marked(traits=Situation.LATER)


def test_a_hidden_item_that_beats_a_thin_sample_by_luck_is_no_hit():
    examples = of_a_wide_catalogue()
    assert leaning.list_gain(examples, examples.features[..., 0]) == 0
    only_sampled = replace(examples, retrieved=examples.weights < 0)
    assert leaning.list_gain(only_sampled, examples.outcomes.astype("f4")) == 1
    thick = replace(examples, weights=examples.weights.clip(max=1))
    assert leaning.list_gain(thick, examples.features[..., 0]) > 0.2


def test_a_signal_that_only_orders_what_others_retrieved_is_not_leaned_on():
    examples = of_a_wide_catalogue()
    examples.retrieved[:, 0] = True
    examples.features[:, :11, 0] += 10  # it finds the candidates, but cannot order them
    examples.features[:, 0, 1] += 2.5  # hundreds of other items still come before the hidden one
    gains = [leaning.list_gain(examples, examples.features[..., x]) for x in (0, 1)]
    assert gains[1] > gains[0]
    assert leaning.best_of(examples, np.eye(2, dtype="f4")) == 0


def test_a_tie_counts_against_the_hidden_item():
    examples = drawn(5, [1.0])
    assert leaning.list_gain(examples, np.zeros((5, 30))) == pytest.approx(1 / np.log2(31))
    assert leaning.list_gain(examples.marked(traits=Situation.LATER), np.zeros((5, 30))) == 0
    assert leaning.list_gain(examples, -np.tile(np.arange(30.0), (5, 1))) == 1


def test_a_later_visits_loss_is_partly_a_softmax_over_what_was_retrieved():
    scores, weights = torch.tensor([[2.0, -5.0, 1.0, 0.0]]), torch.tensor([[1.0, 1.0, 1.0, 9.0]])
    retrieved, hits = torch.tensor([[True, False, True, False]]), torch.tensor([[0.6, 0, 0, 0]])
    batch = Batch(None, None, weights, None, torch.tensor([[0.6, 0.6]]), retrieved, hits)
    whole = np.log(np.exp([2, -5, 1]).sum() + 9) - (2 - 5) / 2
    given = np.log(np.exp([2, 1]).sum()) - 2
    expected = RETRIEVED_SHARE * given + (1 - RETRIEVED_SHARE) * whole
    assert float(ranking_loss(scores, batch)) == pytest.approx(expected)


def test_a_copy_leaves_out_whole_periods_and_late_ones_count_most():
    examples = examples_with(
        1200, periods=(n := np.arange(12).repeat(100)), rows_before=88_999 + 1000 * n
    )
    assert blind_copies(examples, 3)[::100].tolist() == [0, 0, 1, 1, 2, 2] * 2
    assert examples.recency[::100][[3, 11]].tolist() == pytest.approx([0.5, 1])
    assert examples_with(2, rows_before=np.array([10, 1000])).recency.tolist() == [0.125, 1]
    assert set(blind_copies(examples.select(slice(200)), 3)) == {0, 1, 2}


def test_a_likely_item_that_is_seldom_sampled_gets_its_whole_gradient_on_average():
    """It has a fifth of the mass, and is drawn once in 50 times. A plain estimate gives it .019."""
    scores = torch.tensor([[0.4, 0.4, 0.2]]).log().requires_grad_()
    listwise_loss(scores, torch.tensor([[1.0, 1.0, 50.0]]), torch.ones(1, 1)).backward()
    assert float(scores.grad[0, 2]) / 50 == pytest.approx(0.2, abs=0.002)
    assert float(scores.grad.sum()) == pytest.approx(0, abs=1e-4)


@pytest.mark.parametrize("lasts", [True, False])
def test_a_replay_starts_from_the_sum_only_if_it_paid_in_later_periods(lasts):
    both, one = [0, 0, 1.5, 1.2], [0, 0, 1.5, 0]
    parts = [drawn(300, both if lasts or n < 4 else one, n).marked(periods=n) for n in range(6)]
    examples, signal = Examples.join(parts), np.eye(12, dtype="f4")[2]
    start = leaning.best_start(CONFIG, examples, signal, np.ones(12, "f4"))
    assert start[3] > 0.4 if lasts else np.array_equal(start, signal)
