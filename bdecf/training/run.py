"""A whole run, from the user's files to a saved model and its metrics."""

import logging
import math
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from dataclasses import asdict, replace
from functools import partial
from itertools import islice
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

from bdecf.config.run import Config
from bdecf.data.dataset import columns_taken
from bdecf.distributed.jobs import Workers
from bdecf.distributed.start import open_workers, runs_here
from bdecf.errors import InputError
from bdecf.evaluation.summary import LIST_LENGTH
from bdecf.members.together import Together
from bdecf.model.ensemble import Ensemble
from bdecf.model.members import Members
from bdecf.model.model import Model
from bdecf.model.stack import NEXT_STACK
from bdecf.model.storage import load_model, save_model, saved_id, saved_partitions
from bdecf.training.evaluate import evaluate_test
from bdecf.training.fit import fit_all
from bdecf.training.fit_jobs import run_fits
from bdecf.training.fit_store import FitKey, Record
from bdecf.training.folds import WHOLE, Plan, make_plan
from bdecf.training.halves import with_fitted_uncertainty
from bdecf.training.last_periods import Judge, LastPeriods, later_figures
from bdecf.training.memory import check_memory, machine_memory, reserve_memory
from bdecf.training.partitioning import room_for_partitions
from bdecf.training.progress import Progress
from bdecf.training.read import Inputs, prepare
from bdecf.training.records import Records, joined, latest, write_records
from bdecf.training.replay import Replay, RunFits, first_tested
from bdecf.training.responses import with_responses
from bdecf.training.resuming import resumed
from bdecf.training.run_folder import RunFolder
from bdecf.training.score import out_of_fold
from bdecf.training.sources import Sources
from bdecf.training.stack import Stacked, stack_members, validation_figures

log = logging.getLogger("bdecf")


class Learned(NamedTuple):
    stacked: Stacked
    fits: dict[FitKey, Record]
    records: Records  # for a refresh to add to
    last_periods: LastPeriods | None


def launch(
    sources: Sources,
    config: Config,
    run: RunFolder,
    address: str | None,
    workers: int | None,
    progress: Progress,
) -> Model:
    if sources.earlier is not None and run.path.resolve().is_relative_to(sources.earlier.resolve()):
        raise InputError("--from leaves its run as it is, so --out must lie outside it.")
    here, config = runs_here(address), resumed(run.path, config)
    with ExitStack() as open_until_done:
        with progress.stage("read"):
            room_for = room_for_partitions(sources, config, run.path, address, workers)
            inputs = prepare(sources, config, open_until_done.enter_context(room_for))
        describe(inputs.summary)
        room = check_memory(inputs, here, machine_memory())
        most = room if workers is None else workers
        start = partial(open_workers, address, most, config.threads, config.deterministic)
        return run_training(inputs, run, start, progress)


def describe(summary: dict[str, Any]) -> None:
    sizes = f"{summary['rows']:,} rows, {summary['users']:,} users and {summary['items']:,} items"
    log.info("Took %s: %s.", sizes, columns_taken(summary))
    for note in summary["notes"]:
        log.info("%s", note)


def run_training(
    inputs: Inputs,
    run: RunFolder,
    start_workers: Callable[[], AbstractContextManager[Workers]],
    progress: Progress,
    fit_store: Path | None = None,
) -> Model:
    """Workers start only once the data and the folder have been accepted."""
    config, store = inputs.config, fit_store or run.fits
    plan = None if inputs.replayed else make_plan(inputs)

    with run.claim(config, inputs.fingerprint), ExitStack() as open_until_done:
        if run.is_finished:
            log.info("This run is already finished.")
            try:
                return load_model(run.model)
            except InputError as error:
                raise InputError(f"{error} Delete that folder, and this rebuilds it.") from None
        with progress.stage("start"):
            workers = open_until_done.enter_context(start_workers())
            inputs.sum_on(workers)
        fit = partial(
            run_fits, inputs, store=store, events=run.events, workers=workers, progress=progress
        )
        if plan is None:
            learned = _by_replay(inputs, fit, run, workers, progress)
        else:
            learned = _by_folds(inputs, plan, store, run, workers, progress)
        _tell_users_met(inputs, learned.fits)
        with progress.stage("stack"):
            ensemble = with_fitted_uncertainty(inputs, learned.stacked.ensemble, fit)
            ensemble = with_responses(inputs, ensemble)
        with progress.stage("save"):
            model = _assemble(inputs, ensemble)
            validation = validation_figures(inputs, learned.stacked.held_out, run.out_of_fold)
            save_model(model, run.model)
            if learned.records:
                write_records(run.path, learned.records, model.ensemble, model.users)
            if model.partitions:
                model = replace(model, partitions=saved_partitions(run.model))
        tested = None
        if inputs.test is not None:
            with progress.stage("evaluate"):
                tested = evaluate_test(model, inputs, run, workers)
        elif config.test and learned.last_periods:
            run.write_test_arrays(
                replace(learned.last_periods, model_id=saved_id(run.model)).to_arrays()
            )
            tested = learned.last_periods.figures([LIST_LENGTH])
        run.write_metrics(
            {
                "objective": config.objective,
                "data": inputs.summary,
                "test": tested,
                "later": later_figures(learned.last_periods) if plan is None else None,
                "validation": validation,
                "set_aside": model.ensemble.calibrator.set_aside(),
                "seconds": progress.seconds,
                "fits": [
                    {"member": m, "fold": f, **asdict(x)} for (m, f), x in learned.fits.items()
                ],
            }
        )
    progress.finish()
    return model


def _by_replay(
    inputs: Inputs, fit: RunFits, run: RunFolder, workers: Workers, progress: Progress
) -> Learned:
    reserve_memory(inputs, workers)
    replay, earlier = Replay(inputs, fit, workers, progress), inputs.earlier
    stored = [earlier.records] if earlier and earlier.records else []
    assert inputs.replayed is not None
    ensemble, judge, first = earlier.ensemble if earlier else None, None, first_tested(inputs)
    count, load = len(inputs.replayed.periods) - first, inputs.workload
    in_full = inputs.config.test and inputs.test is None
    # Each period is judged as it comes, so that only its own members and rows are in memory.
    for turn in progress.staged("fit", islice(replay.turns(), first, None)):
        if ensemble is None:
            with progress.stage("stack"):
                ensemble = stack_members(
                    inputs, turn.members, joined(replay.records[:first]), workers, replay.unread
                ).ensemble
            progress.advance(load.stack(False), "testing the last periods")
        with progress.stage("evaluate"):
            judge = judge or Judge(inputs, ensemble, workers, count, in_full)
            judge.add(turn)
        progress.advance(load.test / count, "testing the last periods")
        del turn
    tested = judge.finish(run) if judge else None
    with progress.stage("fit"):
        members = replay.finish()
    with progress.stage("stack"):
        is_whole, is_new = bool(stored) or not earlier, any(replay.records)
        records = latest(joined(stored + replay.records), inputs.config)
        del judge, replay.records[:]  # they are as large as all that follows
        taught = records if is_new else {}
        stacked = stack_members(
            inputs, members, taught, workers, replay.unread, ensemble, is_whole, replay.unseen
        )
    arrays = stacked.ensemble.arrays | replay.schedule.to_arrays()
    stacked = stacked._replace(ensemble=replace(stacked.ensemble, arrays=arrays))
    return Learned(stacked, replay.fits, records if is_whole else {}, tested)


def _by_folds(
    inputs: Inputs, plan: Plan, store: Path, run: RunFolder, workers: Workers, progress: Progress
) -> Learned:
    with progress.stage("fit"):
        fits = fit_all(inputs, plan, store, run.events, workers, progress)
    with progress.stage("score"):
        records = joined([{NEXT_STACK: own} for own in out_of_fold(inputs, plan, fits, workers)])
    progress.advance(inputs.workload.records(), "stacking")
    # Members read rows, so the hidden ratings return as inputs, and few need fitting again.
    weights = {
        name: [fits.get((name, WHOLE), fits[name, fold.name]).weights for fold in plan.folds]
        for name in inputs.config.members
    }
    members = Members(inputs.config, weights, inputs.population.item_counts, plan.timeline)
    with progress.stage("stack"):
        earlier = inputs.earlier.ensemble if inputs.earlier else None
        stacked = stack_members(inputs, members, records, workers, earlier=earlier)
    progress.advance(inputs.workload.stack(bool(earlier)), "saving and testing")
    return Learned(stacked, {key: fit.record for key, fit in fits.items()}, {}, None)


def _tell_users_met(inputs: Inputs, fits: dict[FitKey, Record]) -> None:
    """Each fit draws its users afresh, and so does each learner."""
    missed = {name: 1.0 for name, learner in inputs.config.learners.items() if learner.max_steps}
    for (name, _), fit in fits.items():
        if name in missed:
            missed[name] *= max(0, 1 - fit.users / inputs.population.n_users)
    if any(missed.values()):
        log.info(
            "Each learner met about %.0f%% of the users, and together they met %.0f%%. To train "
            "them for longer, raise learner.max_steps.",
            100 * (1 - fmean(missed.values())),
            100 * (1 - math.prod(missed.values())),
        )


def _assemble(inputs: Inputs, ensemble: Ensemble) -> Model:
    return Model(
        ensemble,
        inputs.users,
        inputs.items,
        inputs.rows,
        ensemble.objective.baseline(inputs.population),
        inputs.titles,
        inputs.lexicon,
        inputs.text_ids,
        inputs.item_columns,
        inputs.feature_encoder,
        inputs.others[0].partitions if inputs.others else None,
        inputs.options,
        user_features=inputs.user_features,
        together=Together.of(inputs.saved_population, inputs.config.min_rating),
        live_mark=inputs.live_mark,
    )
