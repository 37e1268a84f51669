"""Users' features and a request's context, from the files to the lists."""

from dataclasses import replace
from itertools import permutations

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch

import bdecf
from bdecf.data.contexts import value_numbers
from bdecf.data.reading import read_dataset
from bdecf.data.user_features import read_user_features
from bdecf.io.reading.options import DEFAULT_OPTIONS
from bdecf.io.reading.tokens import token
from bdecf.members.context import _lifts
from bdecf.members.learner.scorer import LearnerScorer
from bdecf.members.protocol import Task
from bdecf.members.query import Query
from bdecf.model.storage import load_model, save_model
from bdecf.trainers.learner.items import whole_catalogue
from bdecf.trainers.learner.trainer import LearnerTrainer
from bdecf.training.read import prepare
from bdecf.training.sources import Sources
from tests.storefront import shop
from tests.support import tiny_config


def listed(model, *users, **arguments):
    return shop.numbers(model.recommend(*users, **arguments)["item"])


def test_a_strangers_list_follows_their_country_and_age(shop_model, shop_run, cli, tmp_path):
    young_german = listed(shop_model, context={"country": "DE", "age": 20})
    assert (young_german < 40).all() and (young_german % 2 == 0).all()
    flags = "--context", " Country = us ", "--context", "AGE=70.0", "--out", tmp_path / "list.csv"
    assert cli("recommend", shop_run, *flags).code == 0
    old_american = shop.numbers(pd.read_csv(tmp_path / "list.csv")["item"])
    assert (old_american >= 40).all() and (old_american % 2 == 1).all()


def test_a_user_with_features_and_no_row_gets_their_own_list(shop_model):
    user, age = shop.users().iloc[-1]
    assert (listed(shop_model, user) % 2 == (age >= 48)).all()
    assert (listed(shop_model, user, context={"age": 96 - age}) % 2 != (age >= 48)).all()


def test_a_value_never_seen_changes_nothing_and_an_unknown_column_is_refused(shop_model, model):
    plain = shop_model.recommend("nobody")
    pd.testing.assert_frame_equal(shop_model.recommend("nobody", context={"country": "FR"}), plain)
    with pytest.raises(bdecf.InputError, match=r"'planet'.*'country', 'age'"):
        shop_model.recommend("u1", context={"planet": "Mars"})
    with pytest.raises(bdecf.InputError, match="trained without --context-columns"):
        model.recommend("u1", context="country=DE")


def test_a_known_user_has_their_latest_context_unless_the_request_brings_one(shop_model):
    own = shop.log().query("user == 'u1'")["country"].iloc[-1]
    usual = shop_model.recommend("u1")
    pd.testing.assert_frame_equal(shop_model.recommend("u1", context={"country": own}), usual)
    abroad = shop_model.recommend("u1", context={"country": "US" if own == "DE" else "DE"})
    assert not np.allclose(abroad["score"], usual["score"])
    assert shop_model.predict(usual)["score"].to_numpy() == pytest.approx(usual["score"], abs=1e-4)


def test_a_learner_learns_from_context_and_is_served_as_it_was_trained(shop_run):
    model = load_model(shop_run)
    # Each history is one item that tells nothing, so only the context can.
    rows, settings = model.rows.compact(), model.config.members["gaussian"]
    items = rows.items.copy()
    items[rows.starts] = 0
    rows = rows.between(rows.starts, rows.starts + 2)
    rows = type(rows)(
        rows.starts, rows.stops, items, None, None, rows.n_items, contexts=rows.contexts
    )
    settings = settings.model_copy(update={"epochs": 24, "gaps": False, "head": "none"})
    trainer = LearnerTrainer(settings, Task("learner", rows.compact(), 0))
    for _ in range(trainer.epochs):
        trainer.train_epoch()
    first = rows.between(rows.starts[:2], rows.starts[:2] + 1).compact()
    tokens = np.array([[token("country", x), 0] for x in ("DE", "US")], np.uint32)
    output = LearnerScorer(settings, trainer.state(), "ranking").score(
        Query(first, contexts=tokens)
    )
    is_german = shop.numbers(model.items.ids.to_pylist()) < 40
    german, american = output.scores.among(slice(None))
    assert (german - american)[is_german].mean() > (german - american)[~is_german].mean() + 1

    window = trainer.batches.rows._window(*(torch.tensor([[x]] * 2) for x in (0, True, 0, 0)))
    numbers = value_numbers(trainer.batches.rows.context_values, tokens)
    with torch.no_grad():
        vectors = whole_catalogue(trainer.item_tower)
        told = torch.tensor(numbers).long()[:, None]
        trained = trainer.network.users(window, torch.ones(2, 1, 1), vectors, contexts=told)
    assert output.users == pytest.approx(trained.vectors[:, 0].numpy(), abs=1e-4)


def test_a_column_that_says_nothing_lifts_nothing():
    rng, popularity = np.random.default_rng(0), np.geomspace(1, 300, 500)
    assert np.abs(_lifts(rng.poisson(np.outer([1, 2, 5], popularity)))).max() < 0.06
    ratios = rng.gamma(4, 1 / 4, (3, 500))
    lifts = _lifts(rng.poisson(popularity * ratios))
    assert np.corrcoef(lifts.ravel(), np.log(ratios / ratios.mean(0)).ravel())[0, 1] > 0.8


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("user,sex\n7,F\n8,M\n9,\n", "sex"),
        ("Our users\nSex;Id\nm ;8\nf;7\n;9\n", "SEX"),
        ("7::F::1::10::48067\n8::M::56::16::70072\n9::::25::15::55117\n", "2"),
    ],
)
def test_a_table_of_users_is_read_as_it_is_saved(tmp_path, text, name):
    (tmp_path / "users.csv").write_text(text)
    found = read_user_features(tmp_path / "users.csv", [name], DEFAULT_OPTIONS)
    assert found.of(found.users.ids).ravel().tolist() == [token(name, "F"), token(name, "M"), 0]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"context_columns": "region"}, r"no column 'region' \(--context-columns\)"),
        ({"context_columns": "item"}, "has another role"),
        ({"user_features": None}, "--users needs --user-features"),
        ({"users": None}, "so it needs one"),
        ({"user_features": "height"}, "names 'height'"),
        ({"users": shop.users().assign(user=lambda x: x["user"] + "x")}, "none of the log's users"),
        ({"users": pd.concat([shop.users()] * 2)}, "more than once"),
    ],
)
def test_flags_that_cannot_work_are_refused(arguments, message):
    with pytest.raises(bdecf.InputError, match=message):
        shop.train(**arguments)


def test_partitions_hold_the_same_context_and_orders_as_one_file(tmp_path, small_sample):
    from bdecf.training.partitioning import room_for_partitions

    shop.log().to_parquet(tmp_path / "log.parquet", row_group_size=1000)
    sources = Sources(tmp_path / "log.parquet", users=shop.users())
    sources, found = sources.learning_from(None, "age", "country"), []
    for size in (None, 2000):
        config = tiny_config({"partition_rows": size, "repeats": True})
        with room_for_partitions(sources, config, tmp_path / "run", None, 0) as shared:
            parts = prepare(sources, config, shared).population.partitions
            tables = parts.map(lambda x: np.column_stack([x.times, x.contexts, x.orders]))
            found.append((len(parts), sorted(map(tuple, np.vstack(list(tables))))))
    assert found[0][0] == 1 < found[1][0] and found[0][1] == found[1][1]


def test_an_export_without_users_keeps_no_features_and_still_follows_context(shop_run, tmp_path):
    bdecf.export(shop_run, tmp_path / "export", users=False, verbose=False)
    assert not len(load_model(tmp_path / "export").user_features.users)
    exported = bdecf.load(tmp_path / "export")
    assert (listed(exported, context={"country": "US", "age": 20}) % 2 == 0).all()
    assert exported.similar_items("p3", 1, by="together")["similar"].item() in ("p17", "p29")


def test_a_refresh_needs_the_same_users_flags(shop_run):
    for arguments in ({"users": None}, {"context_columns": "order_id"}):
        with pytest.raises(bdecf.InputError, match="earlier run"):
            shop.train(from_=shop_run, **arguments)


def test_each_of_two_models_is_judged_with_its_own_context(shop_run, tmp_path):
    model = load_model(shop_run)
    blind = replace(model, options=model.options.model_copy(update={"context_columns": ("other",)}))
    save_model(blind, tmp_path / "blind")
    fresh = shop.log()[:1500].assign(user=lambda x: x["user"] + "-new", time=shop.END)
    gains = [
        bdecf.evaluate(first, on=fresh, against=second, workers=0)["against"]["new"]["metrics"][
            "NDCG@10"
        ]
        for first, second in permutations([shop_run, tmp_path / "blind"])
    ]
    assert gains[0]["low"] > 0 and gains[0]["difference"] == pytest.approx(-gains[1]["difference"])


def test_a_nested_column_is_taken_for_no_order():
    nested = shop.log()[:200].drop(columns="order_id").assign(basket=[[1, 2]] * 200)
    for table in (nested, pa.table(nested)):
        assert read_dataset(table).orders is None
