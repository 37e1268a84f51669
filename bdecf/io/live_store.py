"""What a server is told while it runs, and what it shows, in one SQLite file.

Events are numbered as they come. A model has learned from some of them, and the others are
*pending* for it: the server adds those to its answers, and a refresh reads them.
"""

import json
import os
import sqlite3
import threading
import time
import uuid
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from bdecf.errors import InputError
from bdecf.io.reading.stray_times import DAY

APPLICATION_ID, VERSION = 0x62646366, 1
WAIT_SECONDS = 10  # for another replica's write
MOST_IN_A_DAY = 100  # of one user's events, that count for the trend
NEVER = 2**62
NO_IMPRESSIONS = "has no impressions. Start the server with --impressions."
SCHEMA = """
CREATE TABLE store (id TEXT NOT NULL);
CREATE TABLE events (
    number INTEGER PRIMARY KEY AUTOINCREMENT, received INTEGER NOT NULL, in_trend INTEGER NOT NULL,
    user TEXT NOT NULL, item TEXT NOT NULL, time INTEGER NOT NULL, event TEXT, rating REAL,
    weight REAL, order_id TEXT, context TEXT, id TEXT UNIQUE, request TEXT
);
CREATE INDEX events_by_user ON events (user, time);
CREATE TABLE cells (
    number INTEGER PRIMARY KEY AUTOINCREMENT, received INTEGER NOT NULL,
    item TEXT NOT NULL, name TEXT NOT NULL, value TEXT, was TEXT NOT NULL, UNIQUE (item, name)
);
CREATE INDEX clicks ON events (request, item) WHERE request IS NOT NULL;
CREATE TABLE requests (
    id TEXT PRIMARY KEY, time INTEGER NOT NULL, model TEXT NOT NULL, user TEXT, body TEXT NOT NULL
);
CREATE TABLE impressions (
    request TEXT NOT NULL REFERENCES requests, rank INTEGER NOT NULL, item TEXT NOT NULL,
    propensity REAL NOT NULL
);
CREATE TABLE models (id TEXT PRIMARY KEY, last_event INTEGER NOT NULL)
"""


class Event(NamedTuple):
    user: str
    item: str
    time: int  # microseconds since 1970
    event: str | None = None
    rating: float | None = None
    weight: float | None = None
    order_id: str | None = None
    context: str | None = None  # a JSON object
    id: str | None = None
    request: str | None = None  # in whose list it is a click

    def context_value(self, column: str) -> str | None:
        return json.loads(self.context or "{}").get(column)


class Cell(NamedTuple):
    """A change to one item's column."""

    received: int
    item: str
    name: str
    value: str | None  # None gives the cell back to the model's table
    was: str  # in the table of the model that was served then


class Mark(NamedTuple):
    """Kept by a model that was refreshed from a store."""

    store: str
    last_event: int


class Pending(NamedTuple):
    """The events after this number, and any others after this time."""

    number: int
    time: int


EVENT, CELL = ", ".join(Event._fields), ", ".join(Cell._fields)
IS_PENDING = "(number > ? OR time > ?)"


def is_live_store(source: object) -> bool:
    if not (isinstance(source, str | Path) and os.path.isfile(path := os.path.expanduser(source))):  # noqa: PTH111, PTH113
        return False
    with Path(path).open("rb") as file:
        header = file.read(72)
    return header.startswith(b"SQLite format 3") and header[68:] == APPLICATION_ID.to_bytes(4)


def open_store(source: object) -> "LiveStore":
    """One that `is_live_store`."""
    return LiveStore(Path(str(source)).expanduser())


class LiveStore:
    """Threads and processes may share the file, on one machine."""

    def __init__(self, path: Path) -> None:
        """Makes it if it is not there."""
        self.path, self._own = path.absolute(), threading.local()
        try:
            path.touch(0o600)  # it holds users' histories
            self._file = path.stat()
            self._prepare()
        except (OSError, sqlite3.Error) as error:
            reason = getattr(error, "strerror", error)
            raise InputError(f"Cannot keep events in {path}: {reason}. Give --store.") from None
        (self.id,) = self._db.execute("SELECT id FROM store").fetchone()

    def pending_for(self, model: str, mark: Mark | None, end: int, serves: bool = False) -> Pending:
        """A model without a `mark` has the events up to its data's `end`, from the shop's own log.

        It has none that came after a server first took up that data, which `model` names.
        """
        if mark is not None and mark.store == self.id:
            return Pending(mark.last_event, NEVER)
        if serves:
            self._db.execute("INSERT OR IGNORE INTO models VALUES (?, ?)", (model, self.last_event))
        found = self._db.execute("SELECT last_event FROM models WHERE id = ?", (model,)).fetchone()
        return Pending(found[0] if found else NEVER, end)

    @property
    def last_event(self) -> int:
        """Even if it has been deleted."""
        query = "SELECT coalesce(max(seq), 0) FROM sqlite_sequence WHERE name = 'events'"
        return self._db.execute(query).fetchone()[0]

    def is_visiting(self, user: str, pause: int) -> bool:
        """Whether an event of theirs has just come, and is about as recent as others' are."""
        latest = "SELECT time, received FROM events ORDER BY number DESC LIMIT 100"
        newest = f"SELECT max(min(time, received)) FROM ({latest})"
        query = f"SELECT 1 FROM events WHERE user = ? AND received > ? AND time > ({newest}) - ?"
        return bool(self._db.execute(query, (user, now() - pause, pause)).fetchone())

    def add_events(self, events: list[Event]) -> int:
        """All or none, and on the disk when it returns. Gives how many had no id that was known."""
        insert = f"INSERT INTO events (received, in_trend, {EVENT}) VALUES ({'?, ' * 11}?)"
        lately = "SELECT count(*) FROM (SELECT 1 FROM events WHERE user = ? AND time > ? LIMIT ?)"
        counts, added, received = Counter[str](), 0, now()
        with self._writing() as db:
            for event in events:
                if event.user not in counts:
                    asked = event.user, event.time - DAY, MOST_IN_A_DAY
                    (counts[event.user],) = db.execute(lately, asked).fetchone()
                values = received, counts[event.user] < MOST_IN_A_DAY, *event
                is_new = db.execute(f"{insert} ON CONFLICT (id) DO NOTHING", values).rowcount
                counts[event.user], added = counts[event.user] + is_new, added + is_new
        return added

    def events_of(self, user: str, pending: Pending, most: int) -> list[Event]:
        """The latest first."""
        query = (
            f"SELECT {EVENT} FROM events WHERE user = ? AND {IS_PENDING} ORDER BY time DESC LIMIT ?"
        )
        return [Event(*row) for row in self._db.execute(query, (user, *pending, most))]

    def batches(
        self, pending: Pending, after: int, last: int, for_the_trend: bool = False
    ) -> Iterator[list[Event]]:
        """In the order in which they came, between two numbers."""
        query = f"SELECT {EVENT} FROM events WHERE number > ? AND number <= ? AND {IS_PENDING}"
        query += " AND in_trend" * for_the_trend + " ORDER BY number"
        found = self._db.execute(query, (after, last, *pending))
        while rows := found.fetchmany(50_000):
            yield [Event(*row) for row in rows]

    def set_cells(self, cells: list[Cell]) -> None:
        with self._writing() as db:
            db.executemany(f"REPLACE INTO cells ({CELL}) VALUES (?, ?, ?, ?, ?)", cells)

    def cells(self, after: int) -> Iterator[tuple[int, Cell]]:
        """With their numbers, which rise with each change."""
        query = f"SELECT number, {CELL} FROM cells WHERE number > ? ORDER BY number"
        return ((number, Cell(*row)) for number, *row in self._db.execute(query, (after,)))

    def cells_of(self, item: str) -> list[Cell]:
        found = self._db.execute(f"SELECT {CELL} FROM cells WHERE item = ?", (item,))
        return [Cell(*row) for row in found]

    def add_impressions(
        self, model: str, user: str | None, body: str, shown: list[tuple[int, str, float]]
    ) -> str:
        """Each of `shown` is a rank, an item and its propensity. Gives the request's new id."""
        id_ = uuid.uuid4().hex
        with self._writing() as db:
            db.execute(
                "INSERT INTO requests VALUES (?, ?, ?, ?, ?)", (id_, now(), model, user, body)
            )
            db.executemany(
                "INSERT INTO impressions VALUES (?, ?, ?, ?)", [(id_, *x) for x in shown]
            )
        return id_

    def impressions(self, with_requests: bool = True) -> pd.DataFrame:
        """With whether each was clicked."""
        clicked = "SELECT 1 FROM events WHERE request = requests.id AND item = impressions.item"
        query = (
            f"SELECT {'request, body, propensity, ' * with_requests}time, user, rank, item, "
            f"EXISTS ({clicked}) AS click FROM impressions JOIN requests ON request = requests.id"
        )
        return pd.read_sql_query(query, self._db)

    @property
    def _db(self) -> sqlite3.Connection:
        if not hasattr(self._own, "db"):
            self._own.db = sqlite3.connect(
                f"{self.path.as_uri()}?mode=rw", WAIT_SECONDS, isolation_level=None, uri=True
            )
            self._own.db.execute("PRAGMA synchronous = FULL")
        return self._own.db

    @contextmanager
    def _writing(self) -> Iterator[sqlite3.Connection]:
        if not (self.path.exists() and os.path.samestat(self._file, self.path.stat())):
            raise sqlite3.OperationalError("its file has been moved or deleted")
        with self._db as db:
            db.execute("BEGIN IMMEDIATE")
            yield db

    def _prepare(self) -> None:
        with self._writing() as db:
            if not db.execute("SELECT 1 FROM sqlite_master").fetchone():
                marks = f"PRAGMA application_id = {APPLICATION_ID}; PRAGMA user_version = {VERSION}"
                for statement in f"{SCHEMA}; {marks}".split(";"):
                    db.execute(statement)
                db.execute("INSERT INTO store VALUES (?)", (uuid.uuid4().hex,))
        found = [
            db.execute(f"PRAGMA {x}").fetchone()[0] for x in ("application_id", "user_version")
        ]
        if found != [APPLICATION_ID, VERSION]:
            raise InputError(f"{self.path} is a database of another program, or of a later bdecf.")
        db.execute("PRAGMA journal_mode = WAL")  # so that lists never wait for a write


def now() -> int:
    return time.time_ns() // 1000
