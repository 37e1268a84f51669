"""A server that is sent events and stock. All of it is on loopback."""

import shutil
import sqlite3
import tracemalloc
from dataclasses import replace

import httpx
import numpy as np
import pandas as pd
import pytest
from fastapi.testclient import TestClient

import bdecf
from bdecf.io.live_store import Event
from bdecf.model.engine import ModelEngine
from bdecf.model.item_signals import SHARES, SIGNALS, ItemSignals
from bdecf.model.live_trend import LiveTrend
from bdecf.model.storage import load_model, save_model
from bdecf.server import bodies, replies
from bdecf.server.access import Token
from bdecf.server.app import make_app
from bdecf.server.live import LiveModel
from tests.storefront import shop
from tests.support import ROOT, start

BEARER = {"Authorization": "Bearer sesame"}


class Server:
    def __init__(self, folder, store):
        self.live, self.store = LiveModel(folder, store), store
        self.client = TestClient(make_app(self.live, Token("sesame")), headers=BEARER)

    def post(self, route, status=200, **body):
        reply = self.client.post(route, json=body)
        assert reply.status_code == status, reply.text
        return reply.json()

    def listed(self, route="/recommend", **body):
        return [row["item"] for row in self.post(route, **body)["items"]]

    def rows_of(self, user):
        known = self.live.current.engine.known
        ids = known.users.ids.filter(np.array(known.users.ids.to_pylist()) == user)
        return len(known.with_live_events(ids, known.rows.select(known.users.nums(ids))))

    def count_of(self, item):
        model = self.live.current.engine.model
        return model.ensemble.members.item_counts[model.items.nums(item)[0]]


@pytest.fixture
def server(shop_run, tmp_path, monkeypatch):
    monkeypatch.setattr("bdecf.server.fresh.QUICK_SECONDS", 60)
    shutil.copytree(shop_run / "model", tmp_path / "model")
    return Server(tmp_path / "model", tmp_path / "live.sqlite")


def event(user, item, minutes=0, **fields):
    time = (shop.END + pd.Timedelta(minutes=minutes)).strftime("%Y-%m-%dT%H:%M:%SZ")
    return {"user": user, "item": item, "event": "purchase", "time": time} | fields


def test_context_promotions_and_carts_are_the_librarys(server, shop_model):
    rules = {"value": "price", "boost": {"aisle=a1": 3}, "pin": ["p7"], "where": "in_stock=true"}
    reply = server.post("/recommend", context={"country": "US", "age": 30}, **rules)
    replies.Recommended.model_validate(reply)
    expected = shop_model.recommend(context={"country": "US", "age": 30}, **rules)
    assert [x["expected_value"] for x in reply["items"]] == pytest.approx(
        expected["expected_value"]
    )
    cart = shop_model.similar_items(["p2", "p41"], by="together", **rules)["similar"].tolist()
    assert server.listed("/similar", items=["p2", "p41"], by="together", **rules) == cart
    assert server.post("/recommend", 422, context={"planet": 1})["field"] == "context"
    assert not server.store.exists()


def test_stock_and_prices_change_at_once_for_every_replica_and_outlast_a_restart(server, tmp_path):
    asked = {"user": "u1", "where": "in_stock=true"}
    other, (first, *rest) = Server(tmp_path / "model", server.store), server.listed(**asked)
    changes = [{"item": first, "In Stock": False}, {"item": "p0", "in_stock": "yes", "price": 1e7}]
    server.post("/items", items=changes)
    other.live.catch_up()
    for each in (server, other, Server(tmp_path / "model", server.store)):
        assert [x for x in each.listed(**asked) if x != "p0"][:5] == rest[:5]
        assert each.listed(**asked, value="price")[0] == "p0"
        assert first not in each.listed("/similar", item=rest[0], k=80, where="in_stock=true")
    server.post("/items", items=[{"item": first, "in_stock": None}])
    assert first in server.listed(**asked)


def test_an_event_is_read_as_a_history_would_be_until_the_visit_is_over(server, shop_model):
    server.live.writable()._trend = None
    visit = [event("u1", "p45", 5, event="view", context={"country": "US"}), event("new", "p3", 6)]
    assert server.post("/events", events=visit)["accepted"] == 2
    history = pd.DataFrame(visit).assign(country=["US", None]).drop(columns="context")
    for user in ("u1", "new"):
        found = [x["score"] for x in server.post("/recommend", user=user)["items"]]
        assert found == pytest.approx(
            shop_model.recommend(user, history=history)["score"], abs=1e-4
        )
    server.post("/events", events=[event("u2", "p1", 50), event("u3", "p1", -2000)])
    later = shop_model.recommend("u1", history=history, when="later")
    assert [x["score"] for x in server.post("/recommend", user="u1")["items"]] == pytest.approx(
        later["score"], abs=1e-4
    )


def test_the_trend_follows_the_crowd_to_a_new_item_but_no_crawler_and_no_slip(server):
    server.post("/items", items=[{"item": "hit", "in_stock": True}])
    server.post("/events", events=[event("crawler", "p9", n / 10) for n in range(1000)])
    server.post(
        "/events",
        events=[*[event("u1", "slip")] * 5, *(event(f"u{n}", "hit", n) for n in range(400))],
    )
    assert server.listed(where="in_stock=true")[0] == "hit"
    assert "slip" not in server.listed(k=100)
    assert server.count_of("p9") == (shop.log()["item"] == "p9").sum() + 100
    assert "hit" not in server.listed("/similar", item="p1") + server.listed("/similar", item="hit")


def test_live_counts_are_those_of_counting_afresh_however_they_are_batched(shop_run):
    model = load_model(shop_run)
    members, rng = model.ensemble.members, np.random.default_rng(0)
    times = members.timeline.end + 10**8 * np.arange(1, 301)
    events = [
        Event(f"u{n}", f"p{rng.integers(20)}", int(x), "purchase") for n, x in enumerate(times)
    ]
    tables = []
    for size in (300, 7):
        trend = LiveTrend(ModelEngine(model))
        for first in range(0, 300, size):
            trend.add(events[first : first + size])
        tables.append(trend.model().ensemble.members.signals.values)
    assert tables[0] == pytest.approx(tables[1], abs=1e-3)
    fresh = pd.DataFrame(events).assign(time=pd.to_datetime(times, unit="us")).iloc[:, :4]
    updated = bdecf.Recommender(model).with_ratings(fresh)._tables.model
    afresh = ItemSignals.of(updated.population, None, replace(members.timeline, end=times[-1]))
    same = [n for n, x in enumerate(SIGNALS) if x in (*SHARES[2:7], "rise 1", "age")]
    assert tables[0][:-1, same] == pytest.approx(afresh.values[:-1, same], abs=0.05)


def test_a_refresh_reads_the_store_and_no_event_counts_twice(server, tmp_path):
    rows, count = server.rows_of("u1"), server.count_of("p1")
    late = event("u1", "p1", -5000, id="late", order="o1", context={"country": "DE"})
    events = [late, event("u1", "p1", 1, id="a"), *(event(f"u{n}", "p2", n) for n in range(2, 40))]
    server.post("/events", events=events)
    assert server.post("/events", events=events[:2])["repeated"] == 2
    assert (server.rows_of("u1"), server.count_of("p1")) == (rows + 2, count + 2)

    shop.train(tmp_path / "next", server.store, from_=tmp_path / "model")
    refreshed = load_model(tmp_path / "next")
    assert len(refreshed.rows) == len(shop.log()) + 40
    assert refreshed.options == load_model(tmp_path / "model").options
    server.post("/events", events=[event("u1", "p1", -6000)])  # while the refresh ran
    save_model(refreshed, tmp_path / "model")
    server.live.refresh()
    assert (server.live.switches, server.rows_of("u1"), server.count_of("p1")) == (
        1,
        rows + 3,
        count + 3,
    )
    with pytest.raises(bdecf.InputError, match="Give --from"):
        bdecf.train(server.store, workers=0)


def test_a_model_from_the_shops_own_log_has_the_events_up_to_its_end(server, tmp_path, shop_model):
    events, rows = [event("u1", "p1", 1), event("u1", "p2", 9)], server.rows_of("u1")
    server.post("/events", events=events)
    late = event("u1", "p3", -5000)
    server.post("/events", events=[late])
    shop_model.with_items(shop.items().assign(price=1)).save(tmp_path / "model")
    server.live.refresh()
    assert (server.live.switches, server.rows_of("u1")) == (1, rows + 3)
    own = pd.DataFrame([events[0], late]).assign(
        time=lambda x: pd.to_datetime(x["time"]) + pd.Timedelta("1s")
    )
    shop_model.with_ratings(own).save(tmp_path / "model")
    server.live.refresh()
    assert (server.live.switches, server.rows_of("u1")) == (2, rows + 3)


def test_it_does_not_switch_to_a_model_that_answers_less(server, tmp_path):
    model = load_model(tmp_path / "model")
    kinds = {"look" if kind == "view" else kind: x for kind, x in model.config.events.items()}
    members = replace(
        model.ensemble.members, config=model.config.model_copy(update={"events": kinds})
    )
    for lost, changes in {
        "item columns 'instock'": {
            "item_columns": {x: model.item_columns[x] for x in ("aisle", "price")}
        },
        "kinds of event 'view'": {"ensemble": replace(model.ensemble, members=members)},
        "context columns 'age'": {"user_features": None},
    }.items():
        save_model(replace(model, **changes), tmp_path / "model")
        server.live.refresh()
        assert f"lacks the {lost}" in server.client.get("/health").json()["problem"]
    assert server.live.switches == 0


@pytest.mark.parametrize(
    ("route", "bad", "field"),
    [
        ("events", {"event": "wish"}, "events[1].event"),
        ("events", {"event": None}, "events[1].event"),
        ("events", {"time": "2999-01-01T00:00:00Z"}, "events[1].time"),
        ("events", {"time": "soon"}, "events[1].time"),
        ("events", {"time": "1999-01-01T00:00:00Z"}, "events[1].time"),
        ("events", {"weight": -1}, "events[1].weight"),
        ("items", {"price": "\uff11\uff12"}, "items[1].price"),
        ("events", {"user": " "}, "events[1].user"),
        ("events", {"context": {"planet": "Mars"}}, "events[1].context"),
        ("items", {"price": "1,5"}, "items[1].price"),
        ("items", {"in_stock": "maybe"}, "items[1].in_stock"),
        ("items", {"stock": 3}, "items[1].stock"),
        ("items", {"aisle": ["a"]}, "items[1].aisle"),
    ],
)
def test_one_bad_row_refuses_the_whole_write(server, route, bad, field):
    good = (
        event("u1'); DROP TABLE events; --", "p1")
        if route == "events"
        else {"item": "p1", "price": 2}
    )
    assert server.post(f"/{route}", 422, **{route: [good, good | bad]})["field"] == field
    server.post(f"/{route}", 422, **{route: [good] * (bodies.MAX_WRITTEN + 1)})
    store = server.live.writable().store
    assert (store.last_event, list(store.cells(0))) == (0, [])
    assert server.post(f"/{route}", **{route: [good]})["accepted"] == 1


def test_writes_need_a_token_a_store_and_a_whole_model(server, tmp_path):
    body, model = {"events": [event("u1", "p1")]}, tmp_path / "model"
    assert (
        server.client.post("/events", json=body, headers={"Authorization": ""}).status_code == 401
    )
    assert TestClient(make_app(server.live)).post("/items", json={"items": []}).status_code == 403
    assert not server.store.exists()
    Server(model, None).post("/events", 409, **body)
    assert "--store" in Server(model, tmp_path / "no/folder").post("/events", 503, **body)["detail"]
    Server(ROOT / "tests/released/format-2/default-export", server.store).post(
        "/events", 409, **body
    )
    sqlite3.connect(tmp_path / "other.db").execute("CREATE TABLE orders (id)")
    with pytest.raises(bdecf.InputError, match="another program"):
        LiveModel(model, tmp_path / "other.db")


def test_memory_does_not_grow_with_the_events(server):
    fresh, end, held = server.live.writable(), load_model(server.live.current.save.folder), []
    tracemalloc.start()
    for batch in range(6):
        time = end.ensemble.members.timeline.end + batch
        fresh.store.add_events([Event(f"{batch}-{n}", "p1", time, "view") for n in range(2000)])
        fresh._rests_until = 0  # so that every batch is counted
        fresh.catch_up()
        held.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert held[-1] - held[1] < 8000 * 8


def test_an_accepted_event_survives_a_kill(shop_run, tmp_path, monkeypatch):
    monkeypatch.setenv("BDECF_TOKEN", "sesame")
    (tmp_path / "run").symlink_to(shop_run)
    process = start("serve", tmp_path / "run", "--port", 0)
    try:
        url = process.stderr.readline().split()[-1]
        body = {"events": [event("u1", "p1")]}
        assert httpx.post(f"{url}/events", json=body, headers=BEARER, trust_env=False).is_success
    finally:
        process.kill()
        process.communicate()
    store = tmp_path / "run.live.sqlite"
    assert store.stat().st_mode & 0o077 == 0
    assert Server(shop_run, store).rows_of("u1") == (shop.log()["user"] == "u1").sum() + 1


def test_a_later_table_that_has_changed_a_cell_outdates_its_post(
    server, tmp_path, shop_model, monkeypatch
):
    def price(item):
        return server.post("/recommend", candidates=[item], value="price")["items"][0]

    with monkeypatch.context() as patched:
        patched.setattr("bdecf.server.writes.now", lambda: 0)  # before the next model's data ends
        server.post("/items", items=[{"item": "p1", "price": 5}, {"item": "p2", "price": 5}])
    server.post("/items", items=[{"item": "p3", "price": 5}])
    shop_model.with_items(pd.DataFrame({"item": ["p1", "p3"], "price": 99})).save(
        tmp_path / "model"
    )
    server.live.refresh()
    rows = map(price, ("p1", "p2", "p3"))
    assert [x["expected_value"] / x["visit_probability"] for x in rows] == pytest.approx([99, 5, 5])


def test_a_column_is_found_as_it_was_spelled_after_a_change(server, tmp_path, shop_model):
    table = shop.items().assign(off=["10%", "12,5%"] * 40)
    shop_model.with_items(table).save(tmp_path / "model")
    server.live.refresh()
    server.post("/items", items=[{"item": "p1", "off": 10}])
    server.post("/events", events=[event("u1", "new")])
    assert set(server.listed(k=99, where="off=10%")) == {*table["item"][::2], "p1"}


def test_deleted_rows_are_gone_at_once_and_a_deleted_store_takes_no_write(server):
    rows = server.rows_of("u1")
    server.post("/events", events=[event("u1", "p1")])
    with sqlite3.connect(server.store) as db:
        db.execute("DELETE FROM events WHERE user = 'u1'")
    assert server.rows_of("u1") == rows
    server.store.unlink()
    server.post("/events", 503, events=[event("u1", "p1")])
    assert not server.store.exists()
