"""A model with context, users' features and impressions, and its store. `make` stored them."""

import shutil
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

import pandas as pd
import pytest
from fastapi.testclient import TestClient

import bdecf
from bdecf.server.access import Token
from bdecf.server.app import make_app
from bdecf.server.live import LiveModel
from tests.storefront import shop
from tests.support import assert_same_lists

STORED = Path(__file__).parent / "format-3" / "storefront"
ASKED = {"k": 5, "context": {"country": "US"}, "where": "in_stock=true"}
USERS = ["u0", "u1", "u505", "a visitor"]


def client(model, store, **flags):
    app = make_app(LiveModel(model, store, **flags), Token("t"))
    return TestClient(app, headers={"Authorization": "Bearer t"})


def served(server):
    replies = [server.post("/recommend", json=ASKED | {"user": x, "when": "next"}) for x in USERS]
    lists = (pd.DataFrame(reply.json()["items"]) for reply in replies)
    return pd.concat(lists, keys=USERS, names=["user"]).reset_index(0).reset_index(drop=True)


def make():
    folder = Path(tempfile.mkdtemp())
    shop.train(folder / "first")
    server = client(folder / "first", folder / "store", impressions=True)

    def visit(user):
        reply = server.post("/recommend", json=ASKED | {"user": user, "explore": 2}).json()
        click = {"user": user, "item": reply["items"][-1]["item"], "request": reply["request"]}
        rest = {"event": "purchase", "time": str(shop.END), "context": ASKED["context"]}
        server.post("/events", json={"events": [click | rest]}).raise_for_status()

    for number in range(20):
        visit(f"u{number}")
    model = shop.train(folder / "second", folder / "store", from_=folder / "first")
    visit("a visitor")  # who is still pending
    sold_out = [{"item": x, "in_stock": False} for x in model.recommend("u0", **ASKED)["item"][:1]]
    server.post("/items", json={"items": sold_out}).raise_for_status()
    shutil.copytree(folder / "second" / "model", STORED / "model")
    with closing(sqlite3.connect(folder / "store")) as store:
        store.execute("VACUUM INTO ?", (str(STORED / "store.sqlite"),))
    model.recommend(USERS, explore=2, seed=0, **ASKED).to_csv(STORED / "explored.csv", index=False)
    served(client(STORED / "model", folder / "store")).to_csv(STORED / "served.csv", index=False)


@pytest.fixture
def store(tmp_path):
    return Path(shutil.copy(STORED / "store.sqlite", tmp_path))


def test_it_explores_as_it_did():
    found = bdecf.load(STORED / "model").recommend(USERS, explore=2, seed=0, **ASKED)
    assert_same_lists(found, pd.read_csv(STORED / "explored.csv"), 1e-4)


def test_a_server_still_adds_the_stores_events_and_stock(store):
    found = served(client(STORED / "model", store))
    assert_same_lists(found, pd.read_csv(STORED / "served.csv"), 1e-4)


def test_a_refresh_takes_up_the_pending_event_and_all_impressions(store):
    tables = {"items": shop.items(), "users": shop.users()}
    model = bdecf.train(store, from_=STORED / "model", workers=0, verbose=False, **tables)
    assert not model.recommend("a visitor")["trending"].any()
    assert "105 impressions with 21 clicks" in " ".join(model.metrics["data"]["notes"])
