"""The test of a replay: its last periods, judged before the stack learns from them.

The saved model has learned from those periods, so it cannot be tested on them again. A run keeps
the lists that were tested, and `evaluate` reads those.
"""

import json
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from bdecf.data.seeds import generator
from bdecf.data.splits import Cases, answerable
from bdecf.data.timeline import shown_time
from bdecf.distributed.jobs import Workers
from bdecf.evaluation.baselines import Popularity
from bdecf.evaluation.compared import Compared
from bdecf.evaluation.list_summary import Catalogue, summarise_compared
from bdecf.evaluation.segments import RETURNING, SEGMENTS
from bdecf.evaluation.summary import LIST_LENGTH, summarise
from bdecf.members.learner.tower import part_of
from bdecf.model.ensemble import Ensemble
from bdecf.model.model import Model
from bdecf.training.evaluate import evaluate_cases, serve_segments
from bdecf.training.read import Inputs
from bdecf.training.replay import Turn

KEPT_LENGTH = 50  # of a list, which is the largest k that `evaluate` can be asked for
Figures = dict[str, Any]


@dataclass(frozen=True, eq=False)
class LastPeriods:
    segments: dict[str, Compared]
    catalogue: Catalogue  # at the last cut
    single_rows: Figures  # as `summarise` gives them
    model_id: str | None = None  # of the model that the run saved

    def figures(self, ks: list[int]) -> Figures:
        lists = summarise_compared(self.segments, self.catalogue, True, ks)
        return {"lists": lists | {"cut": self.first_cut}} | self.single_rows

    @property
    def first_cut(self) -> str:
        return shown_time(min(own.cuts.min() for own in self.segments.values()))

    def to_arrays(self) -> dict[str, np.ndarray]:
        counts, *sizes = self.catalogue
        text = json.dumps([sizes, self.single_rows, self.model_id]).encode()
        arrays = {"periods.counts": counts, "periods.figures": np.frombuffer(text, np.uint8)}
        for name, own in self.segments.items():
            arrays |= {f"periods.{name}.{key}": x for key, x in own.to_arrays().items()}
        return arrays

    @classmethod
    def from_arrays(cls, arrays: dict[str, np.ndarray]) -> "LastPeriods | None":
        """None if they are of another test."""
        if not (arrays := part_of(arrays, "periods")):
            return None
        sizes, *others = json.loads(arrays["figures"].tobytes())
        segments = {x: Compared.from_arrays(own) for x in SEGMENTS if (own := part_of(arrays, x))}
        return cls(segments, Catalogue(arrays["counts"], *sizes), *others)


def judge_periods(
    inputs: Inputs, ensemble: Ensemble, turns: list[Turn], workers: Workers, in_full: bool
) -> tuple[LastPeriods, pd.DataFrame | None] | None:
    """By `ensemble`'s stack, over each period's own members. Also gives single rows' outcomes.

    Unless `in_full`, only returning users' top 10s are judged. None if nobody can be.
    """
    config, found, outcomes, half_life = inputs.config, dict[str, list[Compared]](), [], None
    users, rows = (
        -(-x // len(turns)) for x in (config.evaluation.catalogue_rows, config.evaluation.max_rows)
    )
    for number, (period, members, questions, fold) in enumerate(turns):
        popularity = Popularity.of(
            fold.rows, config.min_rating, fold.stream, members.timeline, half_life
        )
        half_life, rng = popularity.half_life, generator(config.seed, "test", number)
        baseline = popularity.scores["popularity"].astype(np.float32)
        model = Model(
            replace(ensemble, members=members), inputs.users, inputs.items, fold.rows, baseline
        )
        cases = questions.everyone(rng)
        if not in_full:
            cases = cases.select(np.flatnonzero(cases.holdout.visible.lengths))
        length = KEPT_LENGTH if in_full else LIST_LENGTH
        for name, served in serve_segments(
            model, cases.select(slice(users)), length, workers
        ).items():
            found.setdefault(name, []).append(
                Compared.of(served, popularity, members.listable, period.cut)
            )
        if in_full and len(
            single := _single_rows(questions.next_rows(rows, rng), popularity, rows, rng)
        ):
            outcomes.append(evaluate_cases(model, single, workers))
    if not found:
        return None
    segments = {name: Compared.join(found[name]) for name in SEGMENTS if name in found}
    table = pd.concat(outcomes, ignore_index=True) if outcomes else None
    figures = {} if table is None else summarise(table)
    return LastPeriods(segments, Catalogue.of(popularity, members.listable), figures), table


def later_figures(tested: LastPeriods | None) -> Figures:
    """What metrics.json has under `later`, whatever else was tested."""
    if tested is None or RETURNING not in tested.segments:
        return {"note": "No user came back in the last periods to test `later` on.", "segments": {}}
    returning = replace(tested, segments={RETURNING: tested.segments[RETURNING]})
    return returning.figures([LIST_LENGTH])["lists"]


def _single_rows(
    cases: Cases, popularity: Popularity, most: int, rng: np.random.Generator
) -> Cases:
    fair = replace(cases, holdout=answerable(cases.holdout, popularity.counts > 0))
    return fair.select(np.flatnonzero(fair.holdout.hidden.lengths)).sample(most, rng)
