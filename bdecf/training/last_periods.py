"""The test of a replay: its last periods, judged before the stack learns from them.

The saved model has learned from those periods, so it cannot be tested on them again. A run keeps
the lists that were tested, and `evaluate` reads those.
"""

import json
from dataclasses import dataclass, field, replace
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
from bdecf.training.run_folder import RunFolder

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


@dataclass
class Judge:
    """Judges one stack, over each period's own members.

    Unless `in_full`, only returning users' top 10s are judged.
    """

    inputs: Inputs
    ensemble: Ensemble
    workers: Workers
    n_periods: int
    in_full: bool
    lists: dict[str, list[Compared]] = field(default_factory=dict)
    single_rows: list[pd.DataFrame] = field(default_factory=list)  # their outcomes
    half_life: float | None = None  # of recent popularity, as chosen at the first cut
    catalogue: Catalogue | None = None
    judged: int = 0

    def add(self, turn: Turn) -> None:
        (period, members, questions, fold), inputs = turn, self.inputs
        config, limits = inputs.config, inputs.config.evaluation
        users, rows = (-(-x // self.n_periods) for x in (limits.catalogue_rows, limits.max_rows))
        popularity = Popularity.of(
            fold.population, config.min_rating, members.timeline, self.half_life
        )
        self.half_life, rng = popularity.half_life, generator(config.seed, "test", self.judged)
        self.catalogue, self.judged = Catalogue.of(popularity, members.listable), self.judged + 1
        ensemble = replace(self.ensemble, members=members)
        baseline = popularity.scores["popularity"].astype(np.float32)
        model = Model(ensemble, inputs.users, inputs.items, fold.rows, baseline)
        cases, length = questions.everyone(rng), KEPT_LENGTH
        if not self.in_full:
            cases, length = cases.select(np.flatnonzero(cases.holdout.visible.lengths)), LIST_LENGTH
        served = serve_segments(model, cases.select(slice(users)), length, self.workers)
        for name, own in served.items():
            compared = Compared.of(own, popularity, members.listable, period.cut)
            self.lists.setdefault(name, []).append(compared)
        if self.in_full:
            single = _single_rows(questions.next_rows(rows, rng), popularity, rows, rng)
            self.single_rows += [evaluate_cases(model, single, self.workers)] if len(single) else []

    def finish(self, run: RunFolder) -> LastPeriods | None:
        """None if nobody could be judged. The single rows' outcomes go to the run's folder."""
        if not self.lists or self.catalogue is None:
            return None
        segments = {x: Compared.join(self.lists[x]) for x in SEGMENTS if x in self.lists}
        figures: Figures = {}
        if self.single_rows:
            run.write_outcomes(table := pd.concat(self.single_rows, ignore_index=True))
            figures = summarise(table)
        return LastPeriods(segments, self.catalogue, figures)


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
