"""`bdecf evaluate`: a saved model on its test rows or on fresh ones, alone or against another."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from bdecf.data.dataset import Dataset
from bdecf.data.interactions import Interactions
from bdecf.data.merging import renumbered, shaped_like
from bdecf.data.partitions import user_lots
from bdecf.data.seeds import generator
from bdecf.data.splits import Cases, Holdout, answerable
from bdecf.data.timeline import Context
from bdecf.data.vocabulary import Vocabulary
from bdecf.distributed.jobs import Workers
from bdecf.distributed.mapping import WorkerMapper
from bdecf.distributed.start import open_workers
from bdecf.errors import InputError
from bdecf.evaluation.baselines import POPULARITY, Popularity
from bdecf.evaluation.comparison import by_user, by_user_and_period, compare_lists, compare_ratings
from bdecf.evaluation.fresh import NamedCases
from bdecf.evaluation.list_summary import summarise_lists
from bdecf.evaluation.segments import EvaluationSet, lie_after, within_catalogue
from bdecf.evaluation.summary import LIST_LENGTH, summarise
from bdecf.io.reading.names import plain_name
from bdecf.io.reading.options import DEFAULT_OPTIONS, ReadOptions, Source
from bdecf.io.reading.raw import counted
from bdecf.model.engine import ModelEngine
from bdecf.model.model import Model
from bdecf.model.storage import load_model
from bdecf.model.updating import read_fresh
from bdecf.serving.rules import check_k
from bdecf.training.evaluate import Judged, evaluate_cases, judge_test, serve_segments
from bdecf.training.evaluate_impressions import evaluate_impressions
from bdecf.training.last_periods import KEPT_LENGTH, LastPeriods
from bdecf.training.read_log import check_ratings
from bdecf.training.run_folder import RunFolder

Figures = dict[str, Any]
SPARE_USERS = 2  # times those who are judged, since some have no fresh target
StartWorkers = Callable[[], AbstractContextManager[Workers]]


def evaluate_saved(
    run: Path,
    on: Source | None,
    against: Path | None,
    k: int | Sequence[int] | None,
    options: ReadOptions,
    address: str | None,
    workers: int | None,
    impressions: Source | None = None,
) -> Figures:
    """Workers start only once the arguments and the rows have been accepted."""
    if impressions is not None:
        if on is not None:
            raise InputError("Choose one of --on and --impressions.")
        length = None if k is None else _lengths(k)[0]
        return evaluate_impressions(run, against, impressions, length, options)
    if on is None and options != DEFAULT_OPTIONS:
        raise InputError("The column flags say how to read --on, which was not given.")
    ks, model = _lengths(k), load_model(run)
    if k is not None and not model.ensemble.objective.ranks:
        raise InputError("-k is the length of a list, and objective=rating is judged on ratings.")
    other = None if against is None else load_model(against)
    for setting in ("objective", "min_rating", "repeats", "events", "targets") if other else ():
        own, theirs = (getattr(each.config, setting) for each in (model, other) if each)
        if own != theirs:
            raise InputError(
                f"The two runs answer different questions: {setting} is {own} in {run}, and "
                f"{theirs} in {against}."
            )
    start = partial(
        open_workers, address, workers, model.config.threads, model.config.deterministic
    )
    if on is not None:
        both = model.options.model_copy(update={"context_columns": _context_columns(model, other)})
        dataset = shaped_like(read_fresh(replace(model, options=both), on, options), model.rows)
        if model.partitions or (other and other.partitions):
            dataset = _of_few_users(dataset, model)
        model, other = model.holding(dataset.users.ids), other and other.holding(dataset.users.ids)
        return _on_fresh_rows(model, other, dataset, ks, start)
    if periods := LastPeriods.from_arrays(RunFolder(run).test_arrays()):
        return _of_last_periods(model, periods, run, other, against, ks)
    rival = (
        None
        if other is None or against is None
        else (other.holding(model.users.ids), RunFolder(against))
    )
    return _on_test_rows(model, RunFolder(run), rival, ks, start)


def _context_columns(*models: Model | None) -> tuple[str, ...]:
    names = (name for model in models if model for name in model.options.context_columns)
    return tuple({plain_name(name): name for name in names}.values())


def _of_few_users(fresh: Dataset, model: Model) -> Dataset:
    """No more than could be judged, since their histories will be fetched from the partitions."""
    limits, users = model.config.evaluation, fresh.users
    if len(users) <= (most := SPARE_USERS * max(limits.catalogue_rows, limits.max_rows)):
        return fresh
    chosen = Vocabulary(users.take(np.sort(user_lots(users).argsort()[:most])))
    note = f"Took a random {most:,} of the fresh rows' {len(users):,} users."
    return replace(renumbered(fresh, chosen, fresh.items), notes=[*fresh.notes, note])


def _lengths(k: int | Sequence[int] | None) -> list[int]:
    given: Any = LIST_LENGTH if k is None else k
    ks = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    for length in ks or [given]:
        check_k(length)
    return list(dict.fromkeys(map(int, ks)))


def _of_last_periods(
    model: Model,
    tested: LastPeriods,
    run: Path,
    other: Model | None,
    against: Path | None,
    ks: list[int],
) -> Figures:
    """From the lists that the run tested, since its model has learned from those periods since."""
    learned = f"The model in {run} has learned from the periods that its run was tested on"
    if tested.model_id != model.id:
        raise InputError(
            f"{learned}, and has been changed since. Judge it on fresh rows, with --on."
        )
    if max(ks) > KEPT_LENGTH:
        raise InputError(
            f"{learned}, and the run kept its lists to {KEPT_LENGTH} items. For a larger k, judge "
            "it on fresh rows, with --on."
        )
    figures = tested.figures(ks)
    if other is None or against is None:
        return figures
    folder = RunFolder(against)
    theirs = LastPeriods.from_arrays(folder.test_arrays()) if folder.test.exists() else None
    if theirs and theirs.model_id == other.id:
        first = by_user_and_period(tested.segments, model.users, ks)
        second = by_user_and_period(theirs.segments, other.users, ks)
        if compared := compare_lists(first, second, ks[0]):
            return figures | {"against": compared}
    raise InputError(
        f"{learned}, and {against} has no lists for those periods. Compare the two on fresh rows "
        "with --on, or train both on the same data with the same --horizon."
    )


def _on_test_rows(
    model: Model,
    run: RunFolder,
    rival: tuple[Model, RunFolder] | None,
    ks: list[int],
    start: StartWorkers,
) -> Figures:
    cases, notes = run.read_test(model), []
    for_lists = run.read_test_for_lists(model)
    if for_lists is None and model.ensemble.objective.ranks:
        counts, scores = model.ensemble.members.item_counts, {POPULARITY: model.baseline}
        for_lists = EvaluationSet(cases, Popularity(counts, len(model.users), scores))
        notes.append(
            "A run of format 1 holds only the test rows whose user and item it had trained on, so "
            "the lists are judged on those."
        )
    tested = NamedCases(
        for_lists.cases if for_lists else cases, model.users, model.items, _context_columns(model)
    )
    shared = tested if rival is None else _unseen_by(*rival, tested, notes)

    with start() as workers:
        judged = judge_test(model, cases, for_lists, ks, workers)
        figures = judged.figures
        if rival is not None:
            if shared is not tested:
                judged = _judge(model, shared, ks, workers)
            theirs = shared.put_to(rival[0], own_rows=False)
            second = _judge(rival[0], theirs, ks, workers)
            figures["against"] = _compare(judged, shared, second, theirs, ks)
    return figures | ({"notes": notes} if notes else {})


def _unseen_by(other: Model, folder: RunFolder, tested: NamedCases, notes: list[str]) -> NamedCases:
    """The test rows that the other model lacks, or that its own run held out."""
    learned = tested.keys_of(other)
    if folder.test.exists() and not LastPeriods.from_arrays(folder.test_arrays()):
        for_lists = folder.read_test_for_lists(other)
        for held_out in (folder.read_test(other), *([for_lists.cases] if for_lists else [])):
            learned = np.setdiff1d(learned, tested.keys_of(other, held_out))
    unseen = tested.without(learned)
    before, after = (len(named.cases.holdout.hidden) for named in (tested, unseen))
    if not len(other.ensemble.objective.targets(unseen.cases.holdout.hidden)):
        raise InputError(
            f"{folder.path} may have trained on every one of these test rows. Compare the two on "
            "fresh rows with --on, or train both with the same test split and seed."
        )
    if after == before:
        return tested
    notes.append(
        f"{folder.path} may have trained on {before - after:,} of the {before:,} test rows, so the "
        f"two are compared on the other {after:,}."
    )
    return unseen


def _on_fresh_rows(
    model: Model, other: Model | None, dataset: Dataset, ks: list[int], start: StartWorkers
) -> Figures:
    check_ratings(dataset, model.config)
    models, notes = [model] if other is None else [model, other], list(dataset.notes)
    rows = Interactions.from_dataset(dataset, model.config.seed)
    fresh = NamedCases(
        Cases.of(Holdout(rows, rows)), dataset.users, dataset.items, _context_columns(model, other)
    )
    if model.config.repeats and (rows.times is None or model.rows.times is None):
        notes.append("Without times, every row counts as a new event. Give only fresh ones.")
    else:
        fresh = fresh.without(np.concatenate([fresh.keys_of(each) for each in models]))
    hidden, owner = (
        fresh.cases.holdout.hidden,
        "the model" if other is None else "one of the models",
    )
    if left_out := len(rows) - len(hidden):
        notes.append(
            f"Left out {counted(left_out, 'row')} of {len(rows):,} that {owner} already has."
        )
    users = np.flatnonzero(model.ensemble.objective.targets(hidden).lengths)
    if not len(users):
        reason = "counts as a target" if len(hidden) else f"is fresh: {owner} already has them all"
        raise InputError(f"No row of --on {reason}.")
    fresh = replace(fresh, cases=_sampled(fresh.cases.select(users), model, notes))
    if hidden.times is None and model.ensemble.members.timeline is not None:
        notes.append("The fresh rows have no times, so returning users are asked for `next`.")
    for name, each in zip(("The model", "The other model"), models, strict=False):
        timed = hidden.times is not None and each.ensemble.members.timeline is not None
        if timed and not lie_after(hidden.times, each.rows):
            notes.append(
                f"{name} has rows that came after most of the fresh ones, so it knows their "
                "future, and is asked for `next`."
            )

    def asked_of(each: Model) -> NamedCases:
        cases = replace(fresh.cases, context=Context(later=lie_after(hidden.times, each.rows)))
        return replace(fresh, cases=cases).put_to(each, own_rows=True)

    figures: Figures = {"rows": len(rows), "left_out": left_out}
    with start() as workers:
        own = asked_of(model)
        judged = _judge(model, own, ks, workers)
        if other is not None:
            theirs = asked_of(other)
            second = _judge(other, theirs, ks, workers)
            figures["against"] = _compare(judged, own, second, theirs, ks)
        if judged.outcomes is None:
            everyone, timeline = model.population, model.ensemble.members.timeline
            everyone = replace(
                everyone, rest=replace(everyone.rest, mapper=WorkerMapper(map, workers))
            )
            popularity = Popularity.of(everyone, model.config.min_rating, timeline)
    if judged.outcomes is None:
        figures["lists"] = summarise_lists(
            judged.served, popularity, model.ensemble.members.listable, ks
        )
    else:
        figures |= summarise(judged.outcomes)
        targets = model.ensemble.objective.targets(own.cases.holdout.hidden)
        if unknown := len(targets) - len(judged.outcomes):
            notes.append(
                f"Left {counted(unknown, 'row')} unjudged, since the model does not know their "
                "user or item."
            )
    return figures | {"notes": notes}


def _sampled(cases: Cases, model: Model, notes: list[str]) -> Cases:
    settings, rng = model.config.evaluation, generator(model.config.seed, "fresh")
    if model.ensemble.objective.ranks:
        chosen = cases.select(np.sort(rng.permutation(len(cases))[: settings.catalogue_rows]))
    else:
        chosen = cases.sample(settings.max_rows, rng)
    if len(chosen) < len(cases):
        notes.append(f"Judged a sample of {len(chosen):,} of the {len(cases):,} users.")
    return chosen


def _judge(model: Model, named: NamedCases, ks: list[int], workers: Workers) -> Judged:
    """Lists or ratings, with no figures yet."""
    ensemble, cases = model.ensemble, named.cases
    if ensemble.objective.ranks:
        return Judged({}, None, serve_segments(model, cases, max(ks), workers))
    rated = ModelEngine(model).known.has_item
    targets = ensemble.objective.targets(within_catalogue(cases.holdout.hidden, len(rated)))
    holdout = answerable(Holdout(cases.holdout.visible, targets), rated)
    known = Cases(cases.user_nums, holdout).select(np.flatnonzero(holdout.hidden.lengths))
    if not len(known):
        raise InputError(
            "No rating can be judged: that takes a user and an item that the model knows."
        )
    return Judged({}, evaluate_cases(replace(model, users=named.users), known, workers), {})


def _compare(
    first: Judged, own: NamedCases, second: Judged, theirs: NamedCases, ks: list[int]
) -> Figures:
    if not first.served:
        return compare_ratings(first.outcomes, second.outcomes)
    tables = by_user(first.served, own.users, ks), by_user(second.served, theirs.users, ks)
    return compare_lists(*tables, ks[0])
