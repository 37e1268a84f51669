"""The calibrator of lists, against plain loops and planted temperatures."""

from math import exp

import numpy as np
import pytest

from bdecf.data.moments import Situation
from bdecf.model.examples import HeldOut
from bdecf.trainers.calibration import fit_temperature
from bdecf.training import run, stack
from tests.support import examples_with, items_with_text, ratings, train_briefly

PLANTED = {Situation.NEXT: 0.7, Situation.NEWCOMER: 1.3, Situation.LATER: 2.5}
ANSWERED = {Situation.NEXT: 0.99, Situation.NEWCOMER: 0.9, Situation.LATER: 0.6}
WEIGHTS = [1] * 30 + [5] * 10 + [0] * 2


def traits(situation, log_length=3.0, log_gap=None):
    return np.float32([[situation, log_length, log_gap is not None, log_gap or 0.0]])


def drawn(situation, temperature, count=1500, answered=None):
    """Users whose hidden item follows softmax(score / temperature(log length, log gap))."""
    rng = np.random.default_rng(situation)
    lengths, told = rng.uniform(1, 5, count), rng.random(count) < 0.5
    gaps = rng.uniform(0, 6, count) * told
    scores = -np.sort(-rng.normal(0, 2, (count, len(WEIGHTS))))
    weights = np.tile(np.float32(WEIGHTS), (count, 1))
    logits = scores / np.reshape(temperature(lengths, gaps), (-1, 1))
    keys = np.where(weights > 0, logits + np.log(weights.clip(1)), -np.inf)
    hidden = (keys + rng.gumbel(size=keys.shape)).argmax(1)
    # The hidden item comes first, and its candidate stands for one item fewer.
    weights[np.arange(count), hidden] -= 1
    could_be_listed = np.arange(count) < round(count * (answered or ANSWERED[situation]))
    weights = np.column_stack([could_be_listed.astype("f4"), weights])
    scores = np.column_stack([scores[np.arange(count), hidden], scores]).astype("f4")
    own = np.column_stack([np.full(count, situation), lengths, told, gaps]).astype("f4")
    return HeldOut(examples_with(count, traits=own, weights=weights), scores, scores)


@pytest.fixture(scope="module")
def calibrator():
    return fit_temperature({s: drawn(s, lambda *_, s=s: PLANTED[s]) for s in Situation}, None)


@pytest.mark.parametrize("situation", Situation)
def test_each_situations_temperature_is_recovered(calibrator, situation):
    for log_gap in (None, 3.0):
        found = calibrator.temperatures(traits(situation, log_gap=log_gap)).item()
        assert found == pytest.approx(PLANTED[situation], rel=0.15)


def test_probabilities_are_a_softmax_over_the_catalogue_that_the_candidates_stand_for(calibrator):
    scores, weights = [2.0, 0.5, -1.0, 0.25, 1.0], [1, 1, 3, 20, 0]
    users = np.vstack([traits(situation, 2.0, 1.5) for situation in Situation])
    table = np.float32([scores] * 3)
    found = calibrator.softmax(table, np.float32([weights] * 3), users)(table)
    for situation in Situation:
        temperature = calibrator.temperatures(users)[situation].item()
        catalogue = [x for x, count in zip(scores, weights, strict=True) for _ in range(count)]
        whole = sum(exp(score / temperature) for score in catalogue)
        expected = [ANSWERED[situation] * exp(score / temperature) / whole for score in scores]
        assert found[situation].tolist() == pytest.approx(expected, rel=1e-5)


def test_a_temperature_follows_length_and_gap_but_not_beyond_its_examples():
    def planted(log_length, log_gap):
        return np.exp(0.8 - 0.25 * log_length + 0.1 * log_gap)

    fitted = fit_temperature({Situation.NEXT: drawn(Situation.NEXT, planted, 3000)}, None)

    def found(*of_user):
        return fitted.temperatures(traits(Situation.NEXT, *of_user)).item()

    for of_user in ((1.5, 1.0), (4.5, 1.0), (3.0, 5.0)):
        assert found(*of_user) == pytest.approx(planted(*of_user), rel=0.15)
    assert found(50.0, 60.0) == pytest.approx(found(5.0, 6.0), rel=0.01)
    # The other situations had no examples.
    assert fitted.temperatures(traits(Situation.LATER, 3.0, 5.0)).item() == found(3.0, 5.0)


def test_a_refresh_moves_the_calibrator_as_far_as_its_examples_warrant(calibrator):
    def temperatures(fitted):
        return fitted.temperatures(np.vstack([traits(s) for s in Situation]))[:, 0].tolist()

    before = temperatures(calibrator)
    few, many = (
        temperatures(
            fit_temperature({Situation.NEXT: drawn(Situation.NEXT, lambda *_: 1.4, n)}, calibrator)
        )
        for n in (3, 2000)
    )
    assert few[0] == pytest.approx(before[0], rel=0.25)
    assert many[0] == pytest.approx(1.4, rel=0.15)
    assert few[1:] == many[1:] == before[1:]
    assert temperatures(calibrator) == before


@pytest.mark.parametrize(("count", "expected"), [(1, ANSWERED[Situation.NEXT]), (1000, 0.2)])
def test_a_few_new_items_do_not_shrink_every_probability(calibrator, count, expected):
    fresh = drawn(Situation.NEXT, lambda *_: 0.7, count, answered=0.2)
    fitted = fit_temperature({Situation.NEXT: fresh}, calibrator)
    assert fitted.in_catalogue[Situation.NEXT].item() == pytest.approx(expected, abs=0.1)


def test_neither_the_cold_fold_nor_a_single_fold_reaches_the_calibrator(monkeypatch):
    """Each example is marked, in its variance, with the number of its validation."""
    plans, reached = [], set()
    score, calibrate = run.out_of_fold, stack.fit_temperature

    def marking(inputs, plan, *others):
        plans.append(plan)
        return [own.marked(variances=n) for n, own in enumerate(score(inputs, plan, *others))]

    def watching(held_out, *others):
        reached.update(int(n) for own in held_out.values() for n in own.examples.variances)
        return calibrate(held_out, *others)

    monkeypatch.setattr(run, "out_of_fold", marking)
    monkeypatch.setattr(stack, "fit_temperature", watching)
    members = {"ease": {"kind": "ease"}, "tfidf": {"kind": "tfidf"}}
    train_briefly(
        ratings(),
        settings={"split": "last-item", "folds": 2, "members": members},
        items=items_with_text(),
    )

    folds = [" ".join(fold.name for fold in v.folds) for v in plans[0].validations]
    assert {"cold", "fold0", "fold1"} < set(folds)
    assert {folds[number] for number in reached} == {"fold0 fold1"}
