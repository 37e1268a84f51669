"""A member that sums over partitions has the fit that it would have on one."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from scipy import sparse

from bdecf.data.contexts import current_contexts
from bdecf.data.population import Population, Rest
from bdecf.data.sums import Partitioned
from bdecf.data.synthetic import synthetic_shop
from bdecf.data.timeline import Timeline
from bdecf.evaluation.baselines import Popularity
from bdecf.members.kinds import find_kind, installed_kinds, make_scorer, make_trainer
from bdecf.members.protocol import Task
from bdecf.members.query import Query
from bdecf.members.ties import summed_ties
from bdecf.model.item_signals import ItemSignals
from bdecf.trainers.tensors import to_weights
from bdecf.training.read import prepare
from bdecf.training.sources import Sources
from tests.support import rows_of, tiny_config, visits

ROWS = rows_of(visits())
SUMMING = [name for name in installed_kinds() if find_kind(name).sums]


def beside(rows, held):
    """The first users as the sample, and the others in three stored partitions."""
    others = (rows.select(slice(held + n, None, 3)).compact() for n in range(3))
    return rows.select(slice(held)).compact(), Rest(tuple(partial(replace, x) for x in others))


def scores(settings, task, rows):
    trainer = make_trainer(settings, task)
    for _ in range(trainer.epochs):
        trainer.train_epoch()
    scorer = make_scorer(settings, to_weights(trainer.state()), task.objective)
    asked = rows.select(slice(40)).compact()
    query = Query(asked, np.full(40, np.inf), contexts=current_contexts(asked, None))
    found = scorer.score(query).scores.among(slice(None))
    return found - found.mean(1, keepdims=True)


@pytest.mark.parametrize("kind", SUMMING)
def test_held_partitions_change_no_score(kind):
    rows = ROWS
    if kind == "repeat":
        rows = prepare(Sources(synthetic_shop(100)), tiny_config()).train
    if kind == "context":
        rows = replace(rows, contexts=(rows.entries()[0][:, None] % 5 + 1).astype(np.uint32))
    settings, task = find_kind(kind).settings(), Task("member", rows, 0, min_rating=2)
    if kind in ("neighbours", "transitions"):  # or a tie at the end of a row would decide
        settings = settings.model_copy(update={"neighbours": rows.n_items})
    whole, cut = (scores(settings, replace(task, rest=x), rows) for x in (Rest(), Rest(size=900)))
    assert len(Population(rows, Rest(size=900)).partitions) > 3
    np.testing.assert_allclose(cut, whole, atol=0.02 * whole.std())


@pytest.mark.parametrize(
    ("kind", "objective", "given"),
    [
        ("ease", "ranking", {"l2": 20}),
        ("ease", "ranking", {"l2": 20, "users": 150}),
        ("ease", "rating", {"l2": 20}),
        ("als", "ranking", {"factors": 8, "l2": 5, "epochs": 30}),
        ("neighbours", "ranking", {"neighbours": 20}),
        ("transitions", "ranking", {"neighbours": 20}),
        ("lift", "ranking", {}),
        ("trend", "ranking", {"checkpoints": 12}),
    ],
)
def test_a_small_sample_with_the_rest_in_files_scores_like_all_rows(kind, objective, given):
    rows = ROWS.select(slice(given.pop("users", None))).compact()
    settings, (sample, rest) = find_kind(kind).settings(**given), beside(rows, 50)
    whole = scores(settings, Task("member", rows, 0, objective), rows)
    summed = scores(settings, Task("member", sample, 0, objective, rest=rest), rows)
    alone = scores(settings, Task("member", sample, 0, objective), rows)
    assert (summed - whole).std() < 0.25 * (alone - whole).std()
    assert np.corrcoef(summed.ravel(), whole.ravel())[0, 1] > 0.97


def test_the_counts_are_exact_and_the_signals_close():
    whole, parts = Population(ROWS), Population(*beside(ROWS, 100))
    assert (parts.n_users, parts.start, parts.end) == (300, ROWS.times.min(), ROWS.times.max())
    for counts in (lambda x: x.item_counts, lambda x: Popularity.of(x, 4).scores["popularity"]):
        assert counts(parts).tolist() == counts(whole).tolist()
    timeline = Timeline(whole.start, whole.end, 3600e6, 0, 5 * 86_400e6, 400)
    found, expected = (ItemSignals.of(x, 3, timeline) for x in (parts, whole))
    assert found.born.tolist() == expected.born.tolist()
    items = np.arange(ROWS.n_items)
    for name, margin in (("share inf", 0.01), ("quality", 0.01), ("returning share 4", 0.1)):
        np.testing.assert_allclose(
            found.column(name, items), expected.column(name, items), atol=margin
        )


def test_a_tie_that_no_partition_has_among_its_strongest_wins_in_their_sum():
    def ties(budgets, number):
        row = np.zeros((30, 30), "f4")
        row[0, [1, 2 + number]] = 1, 2
        return sparse.csr_array(row)

    table = summed_ties(Partitioned(tuple(range(20))), ties, np.ones(30, int), 1)
    assert (table.indices.tolist(), table.data.tolist()) == ([1], [20])
