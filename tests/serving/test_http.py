"""The routes: their answers are the library's, and a bad request is refused by its field."""

import json
import logging
import random
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from fastapi.testclient import TestClient

import bdecf
from bdecf.data.events import Events
from bdecf.data.reading import read_history
from bdecf.data.tally import VALUES
from bdecf.io.reading import parse_time
from bdecf.model.folders import open_engine
from bdecf.model.storage import load_model, save_model
from bdecf.server import bodies, replies
from bdecf.server.access import Token
from bdecf.server.app import make_app
from bdecf.server.history import as_history
from bdecf.server.live import LiveModel
from bdecf.server.messages import Refused

JSON = {"Content-Type": "application/json"}
VISIT = [
    {"item": "i20", "rating": 5, "time": "2024-03-01T10:00:00Z"},
    {"item": "i28", "rating": 2, "time": "2024-03-01T10:05:00Z"},
    {"item": "i36", "rating": 4, "time": "2024-03-01T10:07:00Z"},
]


@pytest.fixture(scope="module")
def folder(exported, tmp_path_factory):
    """The shared export, with columns and titles for its items."""
    model, folder = load_model(exported), tmp_path_factory.mktemp("http") / "export"
    nums = range(len(model.items))
    texts = {"brand": [f"b{n % 5}" for n in nums], "price": [str(n) for n in nums]}
    columns = {name: pa.array(x) for name, x in texts.items()}
    titles = pa.array([f"Café {n}" for n in nums])
    save_model(replace(model, item_columns=columns, titles=titles), folder)
    return folder


@pytest.fixture(scope="module")
def library(folder):
    return bdecf.load(folder)


@pytest.fixture(scope="module")
def client(folder):
    with TestClient(make_app(LiveModel(folder))) as client:
        yield client


def post(client, route, body):
    """Python's JSON, which can spell NaN and lone surrogates."""
    return client.post(route, content=json.dumps(body), headers=JSON)


def assert_rows(found, frame):
    assert found
    expected = frame.astype(object).where(frame.notna(), None).to_dict("records")
    assert found == [pytest.approx(row, abs=1e-6) for row in expected]


@pytest.mark.parametrize(
    "body",
    [
        {"user": "u1", "k": 3},
        {"history": VISIT},
        {"user": "u1", "history": VISIT, "when": "2024-03-20"},
        {"user": "u2", "when": "later", "exclude": ["i200", "i201"], "caution": 1},
        {"user": "u2", "candidates": ["i200", "i201", "i7"], "seen": "Include"},
        {"user": "u3", "where": {"brand": ["b1", "b2"], "price": "<200"}, "cap": {"brand": 2}},
        {"user": "u3", "where": ["brand!=b1"], "cap": "brand=1", "min_confidence": 1e-6},
        {"user": "nobody", "unknown": "trending"},
        {"unknown": "trending", "history": []},
        {"user": "nobody"},
        {"user": "u1", "unknown": "error", "when": "next"},
    ],
)
def test_a_list_is_the_librarys(client, library, body):
    reply = post(client, "/recommend", body).json()
    replies.Recommended.model_validate(reply)
    arguments = body | {"history": pd.DataFrame(body["history"]) if body.get("history") else None}
    expected = library.recommend(arguments.pop("user", None), **arguments)
    assert_rows(reply["items"], expected.drop(columns="user"))


def test_scores_neighbours_and_reasons_are_the_librarys(client, library):
    pairs = [{"user": u, "item": i} for u, i in [("u2", "i20"), ("u1", "i7"), ("who", "i7")]]
    reply = post(client, "/predict", {"pairs": pairs, "when": "later"}).json()
    replies.Predicted.model_validate(reply)
    assert_rows(reply["pairs"], library.predict(pd.DataFrame(pairs), when="later"))

    reply = post(client, "/similar", {"item": "i20", "k": 4}).json()
    replies.Neighbours.model_validate(reply)
    expected = library.similar_items("i20", 4).drop(columns="item")
    assert_rows(reply["items"], expected.rename(columns={"similar": "item"}))

    reply = post(client, "/explain", {"history": VISIT, "item": "i44", "k": 2}).json()
    replies.Explained.model_validate(reply)
    expected = library.explain(None, "i44", 2, history=pd.DataFrame(VISIT))
    assert_rows(reply["reasons"], expected.drop(columns="user"))


def test_the_defaults_are_later_for_a_stored_user_and_trending_for_a_stranger(client):
    def ask(route, **body):
        return post(client, route, body).json()

    for route, body, when in (
        ("/recommend", {"user": "u1"}, "later"),
        ("/recommend", {"user": "u1", "history": []}, "later"),
        ("/recommend", {"user": "u1", "history": VISIT}, "next"),
        ("/explain", {"user": "u1"}, "later"),
        ("/predict", {"pairs": [{"user": "u1", "item": "i200"}]}, "later"),
    ):
        other = "next" if when == "later" else "later"
        assert ask(route, **body) == ask(route, **body, when=when) != ask(route, **body, when=other)
    for body in ({}, {"user": "who"}, {"history": ["what"]}):
        assert [row["trending"] for row in ask("/recommend", **body)["items"]] == [True] * 10


def test_nothing_to_choose_from_gives_nothing(client):
    assert post(client, "/recommend", {"user": "u1", "candidates": []}).json()["items"] == []
    assert post(client, "/predict", {"pairs": []}).json()["pairs"] == []


def test_a_whole_number_is_the_id_with_its_digits():
    given = {"user": 7, "history": [8, {"item": 2**70}], "exclude": [9]}
    as_text = {"user": "7", "history": ["8", str(2**70)], "exclude": ["9"]}
    assert bodies.Recommend(**given) == bodies.Recommend(**as_text)


def test_a_history_of_events_is_read_as_its_table_would_be(exported):
    known, events = open_engine(exported).known, Events(False, {"view": 1, "buy": 4}, ("buy",))
    ones = np.ones(len(known.rows.items), np.int8)
    known = replace(known, events=events, rows=replace(known.rows, kinds=ones, weights=ones))
    columns = {"item": ["b", "a", "b", "b"], "event": ["View ", "buy", "buy", "BUY"]}
    frame = pd.DataFrame(columns | {"time": np.arange(4) + 1_700_000_000, "weight": [1, 2, 3, 4]})
    rows = bodies.Person(history=frame.to_dict("records")).history
    found = as_history(rows, known)
    expected = read_history(frame, bdecf.ReadOptions(weight_column="weight"), events)
    assert (len(found), found.items) == (3, expected.items)
    for name in ("item_nums", *VALUES):
        np.testing.assert_array_equal(getattr(found, name), getattr(expected, name))
    with pytest.raises(Refused, match=r"history\[0\].event.*'view', 'buy'"):
        as_history([bodies.Row(item="a", event="like")], known)


@pytest.mark.parametrize(
    "time",
    [
        1_700_000_000,
        "999999999",
        1.7e12,
        20240301,
        "2024-03-01T10:00:00.25Z",
        "2024-03-01 10:00+02",
    ],
)
def test_a_time_is_read_as_in_a_file(exported, time):
    rows = bodies.Person(history=[{"item": "i1", "time": time}]).history
    assert as_history(rows, open_engine(exported).known).times.tolist() == [parse_time(time)]


U1, STRICT = {"user": "u1"}, {"unknown": "error"}
BAD = [
    ("/recommend", STRICT, "user"),
    ("/recommend", [], "body"),
    ("/recommend", {"usr": "u1"}, "usr"),
    ("/recommend", U1 | {"items": "stock.csv"}, "items"),
    *(("/recommend", {"user": x}, "user") for x in (True, 1.5, ["u1"], "\ud800")),
    *(("/recommend", STRICT | {"user": x}, "user") for x in ("who", "u" * 999)),
    ("/explain", {"user": "who"}, "user"),
    *(("/recommend", U1 | {"k": x}, "k") for x in (0, bodies.MAX_K + 1, "3", True, 10**400)),
    *(("/recommend", U1 | {"caution": x}, "caution") for x in (np.nan, np.inf, 1e300, 10**400)),
    *(("/recommend", U1 | {"when": x}, "when") for x in ("soon", "", 1e300, np.nan, -9e10, {})),
    *(("/recommend", U1 | {"where": x}, "where") for x in ("size=S", "brand=z", "brand<3", 3)),
    ("/recommend", U1 | {"where": {"brand": ["b1"] * bodies.MAX_WHERE}}, "where"),
    *(("/recommend", U1 | {"cap": x}, "cap") for x in ({"brand": 0}, "size=1", ["brand=1"] * 9)),
    ("/recommend", U1 | {"exclude": ["i1"] * (bodies.MAX_IDS + 1)}, "exclude"),
    ("/recommend", U1 | {"candidates": ["i1", None]}, "candidates[1]"),
    ("/recommend", U1 | {"seen": "all"}, "seen"),
    ("/recommend", U1 | {"explore": "yes"}, "explore"),
    ("/recommend", U1 | {"min_confidence": 2}, "min_confidence"),
    *(("/recommend", STRICT | {"history": x}, "history") for x in ([], ["what"])),
    ("/recommend", {"history": ["i1"] * (bodies.MAX_HISTORY + 1)}, "history"),
    ("/recommend", {"history": [*VISIT, "i1"]}, "history[3].time"),
    *(
        ("/recommend", {"history": [{"item": "i1", "time": x}]}, "history[0].time")
        for x in ("03/04/2024", "", "2024-02-30T10:00:00Z")
    ),
    ("/recommend", {"history": [{"item": "i1", "rating": 1e39}]}, "history[0].rating"),
    ("/recommend", {"history": [{"item": "i1", "event": "buy"}]}, "history[0].event"),
    ("/recommend", {"history": [{"item": "i1", "weight": 2}]}, "history[0].weight"),
    ("/recommend", {"history": [{"id": "i1"}]}, "history[0].id"),
    ("/predict", {"pairs": [U1]}, "pairs[0].item"),
    ("/predict", {"pairs": [U1 | {"item": "i1"}] * (bodies.MAX_PAIRS + 1)}, "pairs"),
    ("/similar", {"item": "what", "unknown": "error"}, "item"),
    ("/explain", {"item": "i20"}, "user"),
    ("/explain", U1 | {"item": "what"}, "item"),
    ("/explain", {"history": VISIT, "item": "i20"}, "item"),
]


@pytest.mark.parametrize(("route", "body", "field"), BAD, ids=[field for *_, field in BAD])
def test_a_bad_field_is_named(client, route, body, field):
    reply = post(client, route, body)
    assert (reply.status_code, reply.json()["field"]) == (422, field)
    detail = reply.json()["detail"]
    assert detail.startswith(f"{field}: ")
    assert "--" not in detail
    assert len(detail) < 700


@pytest.mark.parametrize(
    ("content", "headers", "status", "field"),
    [
        (b"", JSON, 422, "body"),
        (b'{"user": ', JSON, 400, "body"),
        (b'{"user": "\xff"}', JSON, 400, "body"),
        (b'{"\\ud800": 1}', JSON, 422, "body"),
        (b"[" * 100_000, JSON, 400, "body"),
        (b'{"k": ' + b"9" * 9_000 + b"}", JSON, 400, "body"),
        (b" " * (bodies.MAX_BODY_BYTES + 1), JSON, 413, "body"),
        ([b" " * (bodies.MAX_BODY_BYTES // 2)] * 3, JSON, 413, "body"),  # with no stated length
        (b'{"user": "u1"}', {"Content-Type": "text/plain"}, 415, "Content-Type"),
        (b'{"user": "u1"}', JSON | {"Content-Encoding": "gzip"}, 415, "Content-Encoding"),
    ],
    ids=range(10),
)
def test_a_body_that_cannot_be_read_is_refused(client, content, headers, status, field):
    reply = client.post("/recommend", content=content, headers=headers)
    assert (reply.status_code, reply.json()["field"]) == (status, field)


def test_a_field_in_the_url_is_not_ignored(client):
    assert post(client, "/recommend?k=3", U1).json()["field"] == "query"


def test_no_mixture_of_odd_values_is_the_servers_error(client):
    odd = [None, True, -1, 0, 3, 1e9, 2**63, np.nan, "", " ", "\0", "\ud800", "²", "i20", "u1"]
    odd += ["now", "9999-12-31", "0001-01-01", "1e400", "price>inf", "brand=²", "=", "trending"]
    rng, statuses = random.Random(0), set()
    for _ in range(150):
        x, y = rng.choices(odd, k=2)
        row = {"item": "i20", rng.choice(list(bodies.Row.model_fields)): x}
        value = rng.choice([x, x, [x, y], {"price": x}, {str(x): [y]}])
        field = rng.choice(list(bodies.Recommend.model_fields))
        body = U1 | rng.choice([{field: value}, {"history": [row], "when": "now"}])
        statuses.add(post(client, "/recommend", body).status_code)
    assert statuses == {200, 422}


@pytest.mark.parametrize("field", ["when", "exclude", "candidates", "history"])
def test_text_is_never_taken_for_a_file(client, field, tmp_path):
    file = tmp_path / "rows.csv"
    file.write_text("user,item,time\nu1,i200,2024-03-20\n")
    reply = post(client, "/recommend", U1 | {field: str(file)})
    assert (reply.status_code, reply.json()["field"]) == (422, field)
    if field != "when":
        listed = post(client, "/recommend", U1 | {field: [str(file)]}).json()
        assert "unknown" in listed["notes"][0] or "knows none" in listed["notes"][0]


def test_warnings_go_to_their_caller_and_not_to_the_log(client, caplog):
    noted = post(client, "/recommend", U1 | {"where": "price<0"}).json()["notes"]
    assert [note.partition(".")[0] for note in noted] == ["No item meets all of `where`"]
    assert post(client, "/recommend", U1).json()["notes"] == []
    logging.getLogger("bdecf").warning("Of no request.")
    assert caplog.messages == ["Of no request."]


def test_the_token_guards_all_but_health_and_the_manual(folder):
    client = TestClient(make_app(LiveModel(folder), Token("sesame")))
    described = client.get("/openapi.json").json()["paths"]
    assert [client.get(path).status_code for path in ("/health", "/docs")] == [200, 200]
    assert len(described) == 8
    for path in described.keys() - {"/health"}:
        ((method, operation),) = described[path].items()
        assert operation["security"] == [{"HTTPBearer": []}]
        for wrong in (b"", b"sesame", b"Basic sesame", b"Bearer sesam", b"Bearer \xe9"):
            reply = client.request(method, path, headers={"Authorization": wrong})
            assert (reply.status_code, reply.headers["WWW-Authenticate"]) == (401, "Bearer")
    reply = client.post("/recommend", json=U1, headers={"Authorization": "bearer sesame"})
    assert len(reply.json()["items"]) == 10


def test_metrics_count_requests_under_a_bounded_set_of_labels(folder):
    client = TestClient(make_app(LiveModel(folder)))
    for body in (U1, U1, STRICT):
        post(client, "/recommend", body)
    assert [client.get(f"/page-{n}").status_code for n in range(3)] == [404] * 3
    assert client.get("/recommend").headers["Allow"] == "POST"
    lines = client.get("/metrics").text.splitlines()
    assert {line for line in lines if line.startswith("bdecf_requests_total")} == {
        'bdecf_requests_total{route="/recommend",status="200"} 2.0',
        'bdecf_requests_total{route="/recommend",status="422"} 1.0',
        'bdecf_requests_total{route="/recommend",status="405"} 1.0',
        'bdecf_requests_total{route="other",status="404"} 3.0',
    }
    assert 'bdecf_request_seconds_count{route="/recommend"} 4.0' in lines
