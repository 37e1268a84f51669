"""The model that is being served, its store, and the switch to the next model."""

import logging
import os
import sqlite3
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from bdecf.errors import InputError
from bdecf.io.live_store import LiveStore
from bdecf.io.parts import checksum
from bdecf.io.reading.names import plain_name
from bdecf.io.reading.raw import listed
from bdecf.io.remote import Address
from bdecf.model.engine import ModelEngine
from bdecf.model.folders import located, open_engine
from bdecf.server import answers
from bdecf.server.bodies import Explain, Pair, Predict, Recommend, Row, Similar
from bdecf.server.fresh import Fresh
from bdecf.server.messages import Refused, taking_notes
from bdecf.server.writes import needs_a_kind
from bdecf.serving.engine import Engine

POLL_SECONDS = 1.0
RETRY_SECONDS = 10.0  # a copy may bring the manifest before the files that it lists
log = logging.getLogger("bdecf")


class Save(NamedTuple):
    folder: Path  # with links followed, so that a load never reads from two folders
    stamp: object


@dataclass
class Loaded:
    stored: Engine
    id: str  # the same for every copy of a model
    save: Save
    since: float
    fresh: Fresh | None = None

    @property
    def engine(self) -> Engine:
        return self.stored if self.fresh is None else self.fresh.engine


class Failure(NamedTuple):
    save: Save
    problem: str
    retry_at: float


class LiveModel:
    """A request reads `current.engine` once, so one model answers the whole of it."""

    def __init__(self, folder: Path, store: Path | None = None, impressions: bool = False) -> None:
        """The `store` is made by the first write, so a server that gets none needs no disk."""
        self._folder, self._path = folder.absolute(), store and store.absolute()
        self._store: LiveStore | None = None
        self._lock = threading.Lock()
        self.current = _load(self._last_save())
        self.failure: Failure | None = None
        self.switches = self.failures = 0
        self.impressions = self.writable().store if impressions else None
        self.catch_up()

    def writable(self) -> Fresh:
        if self._path is None:
            raise Refused(None, "This server has no store to write to. Give it one.", 409)
        try:
            fresh = self._attached(self.current)
        except InputError as error:
            raise Refused(None, str(error), 503) from None
        if fresh is None:
            raise Refused(None, "A distilled export takes no writes. Export its run again.", 409)
        return fresh

    def catch_up(self) -> None:
        """With what other replicas have written, or an earlier process."""
        if fresh := self._if_stored(self.current):
            fresh.catch_up()

    def _if_stored(self, loaded: Loaded) -> Fresh | None:
        return self._attached(loaded) if self._path and self._path.exists() else None

    def _attached(self, loaded: Loaded) -> Fresh | None:
        assert self._path is not None
        with self._lock:
            if loaded.fresh is None and isinstance(loaded.stored, ModelEngine):
                self._store = self._store or LiveStore(self._path)
                loaded.fresh = Fresh(loaded.stored, self._store)
        return loaded.fresh

    def refresh(self) -> None:
        """Switch to the folder's latest save, if it is new and works."""
        save, failure = self._last_save(), self.failure
        if save == self.current.save:
            self.failure = None
            return
        is_retry = failure is not None and failure.save == save
        if failure and is_retry and time.monotonic() < failure.retry_at:
            return
        try:
            loaded = _load(save)
            _check_answers_all(self.current, loaded)
            self._if_stored(loaded)
            self.current = loaded
        except Exception as error:  # whatever is wrong with the new one, the old one still works
            problem = str(error) if isinstance(error, InputError) else repr(error)
            self.failure = Failure(save, problem, time.monotonic() + RETRY_SECONDS)
            if not is_retry:
                self.failures += 1
                log.warning("Still serving the model %s. %s", self.current.id, problem)
        else:
            self.failure, self.switches = None, self.switches + 1
            log.info("Switched to the model %s, from %s.", self.current.id, save.folder)

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Refresh in a thread, so that requests are answered while a model loads."""
        stop = threading.Event()

        def watch() -> None:
            while not stop.wait(POLL_SECONDS):
                self.refresh()
                try:
                    self.catch_up()
                except (InputError, sqlite3.Error) as error:
                    log.warning("Cannot read the store: %s", error)

        thread = threading.Thread(target=watch, name="bdecf-watch", daemon=True)
        thread.start()
        try:
            yield
        finally:
            stop.set()
            thread.join()

    def _last_save(self) -> Save:
        folder = self._folder
        if not isinstance(folder, Address):
            folder = Path(os.path.realpath(folder))  # Path.resolve raises on a loop of links
        layout, inner = located(folder)
        return Save(folder, layout.last_save(inner))


def store_beside(folder: Path) -> Path | None:
    """Outside the folder, which a new model replaces."""
    if isinstance(folder, Address):
        return None
    return Path(f"{os.path.abspath(folder)}.live.sqlite")  # noqa: PTH100


def _check_answers_all(present: Loaded, new: Loaded) -> None:
    """Or requests that work now would start to fail."""

    def names(engine: Engine) -> dict[str, set[str]]:
        known = engine.known
        kinds = set(known.events.kinds if known.rows.kinds is not None else ())
        abilities = {
            "weights": known.rows.weights is not None,
            "probabilities": known.ranks,
            "writes": present.fresh is not None and isinstance(engine, ModelEngine),
            "events of no kind": present.fresh is not None and not needs_a_kind(known),
        }
        return {
            "the item columns": set(map(plain_name, known.columns.texts)),
            "the context columns": set(map(plain_name, known.context_columns)),
            "the kinds of event": kinds,
            "support for": {name for name, has in abilities.items() if has},
        }

    has = names(new.stored)
    for noun, had in names(present.stored).items():
        if lost := sorted(had - has[noun]):
            raise InputError(
                f"The new model lacks {noun} {listed(lost)}, which requests may use. To serve it "
                "all the same, restart the server."
            )


def _load(save: Save) -> Loaded:
    engine, (layout, inner) = open_engine(save.folder), located(save.folder)
    id_ = checksum(inner / layout.manifest)[:12]
    with taking_notes():
        _warm(engine)
    return Loaded(engine, id_, save, time.time())


def _warm(engine: Engine) -> None:
    """Do all that is slow the first time. This also shows that the model can answer."""
    known = engine.known
    item = known.items.ids[known.has_item.argmax()].as_py()
    user = known.users.ids[0].as_py() if len(known.users) else ""
    # Built without validation, since a model's own ids may be longer than a request's.
    history, pair = [Row.model_construct(item=item)], Pair.model_construct(user=user, item=item)
    answers.recommend(engine, Recommend.model_construct(history=history))
    answers.recommend(engine, Recommend.model_construct(user=user))
    answers.explain(engine, Explain.model_construct(history=history))
    answers.predict(engine, Predict.model_construct(pairs=[pair]))
    answers.similar(engine, Similar.model_construct(item=item))
    answers.similar(engine, Similar.model_construct(item=item, by="together"))
    engine.trending  # noqa: B018
    known.columns.parse()
