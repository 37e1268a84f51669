"""The public functions. `bdecf/__init__.py` imports this on first use."""

import logging
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from datetime import date, timedelta
from pathlib import Path
from typing import Any

from bdecf.errors import InputError
from bdecf.io.files import read_json
from bdecf.io.printable import plain
from bdecf.io.reading.options import DEFAULT_OPTIONS, ReadOptions, Source
from bdecf.io.remote import as_path
from bdecf.model.folders import open_engine
from bdecf.model.run_files import METRICS, MODEL_FOLDER, on_disk, run_in
from bdecf.recommender import Recommender
from bdecf.serving.arguments import checked
from bdecf.serving.known import IdType


def inspect(
    data: Source,
    *,
    settings: Mapping[str, Any] | None = None,
    options: ReadOptions = DEFAULT_OPTIONS,
) -> dict[str, Any]:
    """Read the data as `train` would, and train nothing.

    Args:
        data: As in `train`.
        settings: As in `train`.
        options: How to read `data`.

    Returns:
        What `bdecf inspect --json` prints. Its "settings" are what `train` would decide.
    """
    from bdecf.training.inspection import inspect_data

    return inspect_data(data, checked(options), settings)


def train(
    data: Source,
    out: str | Path | None = None,
    *,
    preset: str | None = None,
    config: str | Path | Mapping[str, Any] | None = None,
    settings: Mapping[str, Any] | None = None,
    seed: int | None = None,
    horizon: str | timedelta | None = None,
    test: bool | None = None,
    test_file: Source | None = None,
    test_after: str | date | None = None,
    items: Source | None = None,
    item_features: str | Sequence[str] | None = None,
    users: Source | None = None,
    user_features: str | Sequence[str] | None = None,
    context_columns: str | Sequence[str] | None = None,
    impressions: Source | None = None,
    from_: str | Path | None = None,
    address: str | None = None,
    workers: int | None = None,
    options: ReadOptions = DEFAULT_OPTIONS,
    verbose: bool = True,
) -> Recommender:
    """Train a model, as `bdecf train` does.

    Args:
        data: A data frame, a file, a folder of Parquet files, or a public set's name.
        out: The run's folder. Without it, the run's files are not kept.
        preset: The name of a preset, such as "quick".
        config: A YAML file of settings, or a dictionary of what one would hold.
        settings: What `--set` would hold, such as {"learner.epochs": 3}.
        seed: The seed of all randomness.
        horizon: How long lists are shown before the next refresh, such as "2h" or "7D".
        test: False to hold out no test rows.
        test_file: Rows to test on, in place of a split of `data`.
        test_after: A date from which all rows are the test's.
        items: A table or a file of the items' titles, text and other columns.
        item_features: The columns of `items` to learn from, as ["a", "b"] or "a,b".
        users: A table or a file of the users' attributes.
        user_features: The columns of `users` to learn from.
        context_columns: The columns of `data` that a request may bring, such as the device.
        impressions: A log of what lists showed, or a server's store, for exploring to learn from.
        from_: A run or a model to refresh, in place of training afresh.
        address: A Ray cluster's address.
        workers: The most jobs at once. With 0, all runs in this process and Ray is not started.
        options: How to read the tables and files.
        verbose: False to print no progress.

    Returns:
        The model, with the run's `metrics`.
    """
    # Imported here, so that a program that only loads a model is spared them.
    from bdecf.distributed.scratch import scratch_folder
    from bdecf.model.outputs import check_folder_output
    from bdecf.report import write_report
    from bdecf.training.progress import Progress
    from bdecf.training.run import launch
    from bdecf.training.run_folder import RunFolder
    from bdecf.training.settings import chosen_config
    from bdecf.training.sources import Sources

    given = {"seed": seed, "horizon": horizon, "test": test}
    chosen = {key: value for key, value in given.items() if value is not None}
    overrides = {**(settings or {}), **chosen}
    earlier = None if from_ is None else run_in(as_path(from_))
    resolved = chosen_config(
        preset, config, overrides, earlier, None if out is None else as_path(out)
    )
    sources = Sources(
        data,
        items,
        test_file,
        test_after,
        checked(options),
        earlier,
        users=users,
        impressions=impressions,
    )
    sources = sources.learning_from(item_features, user_features, context_columns)
    if out is not None:
        check_folder_output(as_path(out), sources.inputs)
    with ExitStack() as cleanup:
        if verbose:
            cleanup.enter_context(_printing_progress())
        folder = cleanup.enter_context(scratch_folder()) if out is None else out
        run = RunFolder(cleanup.enter_context(on_disk(as_path(folder))))
        model = launch(sources, resolved, run, address, workers, Progress())
        if out is not None:
            write_report(run.path)
        else:
            model = model.whole()  # any partitions go with the folder
        return Recommender(model, run.read_metrics())


def evaluate(
    run: str | Path,
    *,
    on: Source | None = None,
    impressions: Source | None = None,
    against: str | Path | None = None,
    k: int | Sequence[int] | None = None,
    address: str | None = None,
    workers: int | None = None,
    options: ReadOptions = DEFAULT_OPTIONS,
) -> dict[str, Any]:
    """Evaluate a saved model, as `bdecf evaluate` does.

    Args:
        run: The folder of a run, a model or an export.
        on: Fresh rows to evaluate on, in place of the run's test rows.
        impressions: A log of what was shown and clicked, from which to estimate a click rate.
        against: Another such folder, to compare with on the same rows.
        k: The length of the lists, or several; 10 by default.
        address: As in `train`.
        workers: As in `train`.
        options: How to read `on` or `impressions`.

    Returns:
        What `bdecf evaluate --json` prints.
    """
    from bdecf.training.evaluate_saved import evaluate_saved

    other = None if against is None else run_in(_folder(against, "against"))
    return evaluate_saved(
        run_in(_folder(run, "run")), on, other, k, options, address, workers, impressions
    )


def export(
    run: str | Path,
    out: str | Path,
    *,
    users: bool = True,
    vectors: str | Path | None = None,
    index: bool | None = None,
    ids: IdType = "original",
    verbose: bool = True,
) -> dict[str, Any]:
    """Copy a model to serve elsewhere, as `bdecf export` does.

    Args:
        run: The folder of a run or a model.
        out: The export's folder, which `load` opens.
        users: False to leave out every user's id and interactions.
        vectors: A folder to write users' and items' vectors to.
        index: Whether to add an index. By default there is one from 100,000 items.
        ids: The type of the vectors' ids, as in `Recommender.recommend`.
        verbose: False to print no progress.

    Returns:
        What `bdecf export --json` prints.
    """
    from bdecf.model.export import export_run

    folder = None if vectors is None else _folder(vectors, "vectors")
    with _printing_progress() if verbose else nullcontext():
        return export_run(
            run_in(_folder(run, "run")), _folder(out, "out"), users, folder, index, ids
        )


def load(path: str | Path, device: str = "cpu") -> Recommender:
    """Open a saved model. Neither Ray nor, for bdecf's own kinds of member, torch is imported.

    Args:
        path: The folder of a run, a model or an export.
        device: The torch device on which members from other packages score.
    """
    folder = run_in(as_path(path))
    return Recommender(open_engine(folder, device), _metrics_of(folder))


def serve(
    folder: str | Path,
    *,
    port: int = 8000,
    host: str = "127.0.0.1",
    token_file: str | Path | None = None,
    no_token: bool = False,
    store: str | Path | None = None,
    impressions: bool = False,
) -> None:
    """Answer HTTP requests until interrupted, as `bdecf serve` does.

    Args:
        folder: The folder of a run, a model or an export.
        port: The port, or 0 for any free one.
        host: The address to listen on. All but loopback need a token.
        token_file: A file with the bearer token, in place of the variable BDECF_TOKEN.
        no_token: True to let anyone who can reach `host` ask.
        store: The file for posted events and items. By default it lies beside `folder`.
        impressions: True to log each list in the store.
    """
    from bdecf.server.server import serve_model

    with _printing_progress():
        file = None if store is None else Path(store).expanduser()
        serve_model(
            run_in(_folder(folder, "folder")), host, port, token_file, no_token, file, impressions
        )


def doctor(*, address: str | None = None) -> dict[str, Any]:
    """Try a small fit on every node and device, as `bdecf doctor` does.

    Args:
        address: As in `train`.

    Returns:
        What `bdecf doctor --json` prints. Its "problems" are empty if all works.
    """
    from bdecf.training.doctor import diagnose

    return diagnose(address)


def _metrics_of(folder: Path) -> dict[str, Any] | None:
    """Only a run has any, and they are moved away when its model is replaced."""
    if not ((folder / METRICS).is_file() and (folder / MODEL_FOLDER).is_dir()):
        return None
    try:
        return read_json(folder / METRICS)
    except InputError as error:  # the model is sound, and may be needed
        logging.getLogger("bdecf").warning("%s", error)
        return None


def _folder(path: object, argument: str) -> Path:
    if not isinstance(path, str | Path):
        raise InputError(f"`{argument}` must be a folder's path, not a {type(path).__name__}.")
    return as_path(path)


class _Plain(logging.Formatter):
    """Notes quote users' files, which may hold a terminal's escapes."""

    def format(self, record: logging.LogRecord) -> str:
        return plain(record.getMessage())


@contextmanager
def _printing_progress() -> Iterator[None]:
    """Unless the program has set up logging of its own."""
    log = logging.getLogger("bdecf")
    handler = logging.NullHandler() if log.hasHandlers() else logging.StreamHandler(sys.stderr)
    handler.setFormatter(_Plain())
    level = log.level
    log.addHandler(handler)
    log.setLevel(level or logging.INFO)
    try:
        yield
    finally:
        log.removeHandler(handler)
        log.setLevel(level)
