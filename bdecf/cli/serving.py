"""Commands that use a trained model."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from bdecf.cli import options as shared
from bdecf.cli import rules as rule
from bdecf.cli.console import errors, plain
from bdecf.cli.streams import check_printed
from bdecf.cli.tables import print_table
from bdecf.errors import InputError

if TYPE_CHECKING:
    import pyarrow as pa

    from bdecf.model.answers import Tables
    from bdecf.serving.known import Known

K = Annotated[int, Option("-k", help="How many items to list.")]
When = Annotated[
    str | None,
    Option(
        help="When it is shown: next, later, now, a date, or a file of users and times. "
        "By default it is next with a history, and later without."
    ),
]
Context = Annotated[
    list[str] | None,
    Option(metavar="COLUMN=VALUE", help="Who asks, or from where. May be repeated."),
]


@shared.reads_files
def predict(
    run: shared.Run,
    pairs: Annotated[Path, Argument(help="A file with the columns user and item.")],
    when: When = None,
    out: shared.OutFile = None,
    ids: shared.Ids = "original",
    device: shared.Device = "cpu",
    options: Any = None,
) -> None:
    """Score each row of PAIRS, with both uncertainties."""
    _check(out, run, pairs, when=when)
    tables = _open(run, device)
    known = tables.engine.known.giving(ids)
    _deliver([tables.predict(pairs, when, options)], out, known)


@shared.reads_files
def recommend(
    run: shared.Run,
    more_users: Annotated[list[str] | None, Argument(hidden=True, metavar="")] = None,
    user: Annotated[list[str] | None, Option(help="One known user's id, or several.")] = None,
    history: Annotated[
        Path | None, Option(help="A new user's rows, or with --user this visit's.")
    ] = None,
    everyone: Annotated[bool, Option("--all", help="Every known user.")] = False,
    k: K = 10,
    when: When = None,
    out: shared.OutFile = None,
    ids: shared.Ids = "original",
    context: Context = None,
    exclude: rule.Exclude = None,
    candidates: rule.Candidates = None,
    where: rule.Where = None,
    cap: rule.Cap = None,
    value: rule.Value = None,
    boost: rule.Boost = None,
    pin: rule.Pin = None,
    items: rule.Items = None,
    seen: Annotated[str | None, Option(help="Users' own items: include, exclude or only.")] = None,
    unknown: Annotated[
        str | None, Option(help="For unknown users: trending, the default, or error.")
    ] = None,
    caution: Annotated[float, Option(help="Rank by score - this x uncertainty.")] = 0.0,
    min_confidence: Annotated[float, Option(help="Withhold lists less likely to hit.")] = 0.0,
    explore: Annotated[
        int, Option(help="Draw this many of the last slots from the posterior.")
    ] = 0,
    seed: Annotated[int | None, Option(help="For --explore, which otherwise draws afresh.")] = None,
    device: shared.Device = "cpu",
    address: shared.Address = None,
    workers: Annotated[int | None, Option(min=0, help="Spread --all over Ray workers.")] = None,
    options: Any = None,
) -> None:
    """List the best items, each with the chance that it is the user's next."""
    named = bool(user) or history is not None
    anonymous = bool(context) if unknown is None else unknown.strip().casefold() != "error"
    if (named and everyone) or not (named or everyone or anonymous) or (more_users and not user):
        raise InputError("Choose one of --user, --history and --all, or --user with --history.")
    on_ray = address is not None or workers is not None
    if on_ray and (not everyone or device != "cpu"):
        raise InputError("--address and --workers are for --all, and choose their own device.")
    _check(out, run, history, exclude, candidates, items, when=when)
    tables = _open(run, device)
    first, requests = tables.requests(
        user + (more_users or []) if user else None,
        k,
        everyone=everyone,
        history=history,
        when=when,
        context=context or None,
        exclude=exclude,
        candidates=candidates,
        where=where or None,
        cap=cap or None,
        value=value,
        boost=boost or None,
        pin=pin or None,
        items=items,
        seen=seen,
        unknown=unknown,
        caution=caution,
        min_confidence=min_confidence,
        explore=explore,
        seed=seed,
        options=options,
    )
    known = tables.engine.known
    users = (part.users.ids for part in known.by_partition()) if everyone else [first]
    known = known.giving(ids, users if _has_types(out) else ())
    with _lists(tables, requests, address, workers) as lists:
        _deliver(lists, out, known)


@shared.reads_files
def explain(
    run: shared.Run,
    user: Annotated[list[str] | None, Option(help="A known user's id. May be repeated.")] = None,
    item: Annotated[
        list[str] | None,
        Option(help="An item's id; by default the first on the list. May be repeated."),
    ] = None,
    history: Annotated[
        Path | None, Option(help="A new user's rows, or with --user this visit's.")
    ] = None,
    k: Annotated[int, Option("-k", help="How many of the user's items to name.")] = 5,
    when: When = None,
    context: Context = None,
    unknown: Annotated[str, Option(help="For unknown users: error or trending.")] = "error",
    out: shared.OutFile = None,
    ids: shared.Ids = "original",
    device: shared.Device = "cpu",
    options: Any = None,
) -> None:
    """Name the user's items that raise a recommendation most, and each member's share."""
    if not user and history is None:
        raise InputError("Give --user, --history or both.")
    _check(out, run, history, when=when)
    tables = _open(run, device)
    asked = history, when, context or None, unknown, options
    table = tables.explain(user or None, item or None, k, *asked)
    _deliver([table], out, tables.engine.known.giving(ids))


@shared.reads_files
def similar(
    run: shared.Run,
    asked: Annotated[list[str], Argument(metavar="ITEM...", help="Item ids.")],
    k: K = 10,
    by: Annotated[str, Option(help="taste, or together for what shares a basket.")] = "taste",
    cart: Annotated[
        bool | None,
        Option(
            "--cart/--each", help="One list for all ITEMs, as --by together gives, or one each."
        ),
    ] = None,
    exclude: rule.Exclude = None,
    candidates: rule.Candidates = None,
    where: rule.Where = None,
    cap: rule.Cap = None,
    value: rule.Value = None,
    boost: rule.Boost = None,
    pin: rule.Pin = None,
    items: rule.Items = None,
    unknown: Annotated[
        str | None, Option(help="For unknown items: trending, the default, or error.")
    ] = None,
    out: shared.OutFile = None,
    ids: shared.Ids = "original",
    options: Any = None,
) -> None:
    """List the items that are like each ITEM, or that are bought with a cart of them."""
    _check(out, run, exclude, candidates, items)
    tables = _open(run, "cpu")
    rules = {"exclude": exclude, "candidates": candidates, "value": value}
    repeated = {
        "where": where or None,
        "cap": cap or None,
        "boost": boost or None,
        "pin": pin or None,
    }
    table = tables.similar(
        asked, k, items, options, by=by, cart=cart, unknown=unknown, **rules, **repeated
    )
    _deliver([table], out, tables.engine.known.giving(ids))


def users_for(
    run: shared.Run,
    items: Annotated[list[str], Argument(metavar="ITEM...", help="Item ids.")],
    k: Annotated[int, Option("-k", help="How many users to list for each.")] = 100,
    seen: Annotated[
        str | None, Option(help="Users who have the item: include, exclude or only.")
    ] = None,
    out: shared.OutFile = None,
    ids: shared.Ids = "original",
    address: shared.Address = None,
    workers: Annotated[int | None, Option(min=0, help="Spread the users over Ray workers.")] = None,
) -> None:
    """List the users who are most likely to take each ITEM, as for a mailing."""
    from bdecf.serving.mailing import likeliest_users

    _check(out, run)
    tables = _open(run, "cpu")
    known = tables.engine.known
    with _lists(tables, tables.about_items(items, k, seen), address, workers) as lists:
        table = likeliest_users(known, lists, k)
    _deliver([table], out, known.giving(ids))


@shared.reads_files
def update(
    run: shared.Run,
    out: Annotated[Path, Option(help="The folder for the new model.", callback=shared.expanded)],
    items: Annotated[Path | None, Option(help="New items, with text.")] = None,
    ratings: Annotated[Path | None, Option(help="Fresh ratings, to read as inputs.")] = None,
    prune: Annotated[float | None, Option(help="The share of Bayesian weights to zero.")] = None,
    options: Any = None,
) -> None:
    """Save a changed copy of a model, without training again."""
    if items is None and ratings is None and prune is None:
        raise InputError("Give at least one of --items, --ratings and --prune.")
    from bdecf.api import load
    from bdecf.io.reading.options import for_item_files
    from bdecf.model.outputs import check_folder_output
    from bdecf.model.storage import LAYOUT

    check_folder_output(out, [items, ratings])
    LAYOUT.check_target(out)
    model = load(run)
    if items is not None:
        model = model.with_items(items, options=for_item_files(options))
    if ratings is not None:
        model = model.with_ratings(ratings, options=options)
    if prune is not None:
        model = model.pruned(prune)
    model.save(out)
    errors.print(plain(f"Saved {model!r} in {out}."))


def _open(run: Path, device: str) -> "Tables":
    from bdecf.model.answers import Tables
    from bdecf.model.folders import open_engine

    return Tables(open_engine(run, device))


@contextmanager
def _lists(
    tables: "Tables", requests: Any, address: str | None, workers: int | None
) -> Iterator[Iterable["pa.Table"]]:
    """On Ray, if either is given."""
    if address is None and workers is None:
        yield tables.lists(requests)
        return
    model = tables.model
    from bdecf.distributed.start import open_workers
    from bdecf.training.score import all_lists

    with open_workers(address, workers) as pool:
        yield all_lists(model, requests, pool)


def _check(out: Path | None, run: Path, *inputs: Path | None, when: str | None = None) -> None:
    from bdecf.model.outputs import check_table_output
    from bdecf.serving.when import names_a_file

    check_table_output(out, run, *inputs, when if names_a_file(when) else None)


def _has_types(out: Path | None) -> bool:
    return out is not None and out.suffix.lower() != ".csv"


def _deliver(tables: Iterable["pa.Table"], out: Path | None, known: "Known") -> None:
    from bdecf.io.writing import write_table

    if out is not None:
        write_table(map(known.typed, tables) if _has_types(out) else tables, out, known.stamp)
        return
    for table in tables:
        print_table(None, table.column_names, zip(*table.to_pydict().values(), strict=True))
        check_printed()
