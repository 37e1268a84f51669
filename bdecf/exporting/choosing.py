"""Which members an export keeps, by what each adds to the others."""

import numpy as np

from bdecf.errors import InputError
from bdecf.exporting import fitting
from bdecf.exporting.tables import scorers_of
from bdecf.exporting.teaching import Overview
from bdecf.members.learner.scorer import LearnerScorer
from bdecf.model.model import Model

# By default, as many learners are kept as fit in these. Without ties, they have the time to spare.
TOWER_COLUMNS, MOST_TOWERS = {True: 200, False: 512}, {True: 3, False: 8}
TIED_KINDS, ENOUGH_WITHOUT_TIES = ("ease", "neighbours"), 0.975
KEPT_KINDS = ("ease", "neighbours", "transitions", "trend", "repeat")
COPIED_KINDS = ("als", "cdl", "lda", "features", "lift")
MOST_COPIES, LEAST_GAIN = 2, 0.008  # in nats


def eligible_learners(model: Model) -> dict[str, LearnerScorer]:
    """Those that have a dot product. A model that has nothing to export is refused."""
    eligible = {n: x for n, x in scorers_of(model, LearnerScorer).items() if x.settings.skip}
    if not (eligible or any(m.kind in KEPT_KINDS for m in model.config.members.values())):
        raise InputError(
            "An export is made of learners with skip=true and of the kinds "
            f"{', '.join(KEPT_KINDS)}, and this model has none of them."
        )
    return eligible


def needs_ties(model: Model, eligible: dict[str, LearnerScorer], overview: Overview) -> bool:
    """Whether sums over a user's items add much to the learners. They take a third of the time."""
    if not eligible:
        return True
    cheap = [
        *map(list(model.config.members).index, eligible),
        *_of_kinds(model, ("trend", "repeat", "transitions")),
    ]
    without, with_ties = (
        fitting.chance_of_hit(overview, members)
        for members in (cheap, cheap + _of_kinds(model, TIED_KINDS))
    )
    return without < ENOUGH_WITHOUT_TIES * with_ties


def choose_towers(
    model: Model,
    eligible: dict[str, LearnerScorer],
    overview: Overview,
    count: int | None,
    tied: bool,
) -> dict[str, LearnerScorer]:
    names = list(model.config.members)
    if count is None:
        widest = max((scorer.settings.width for scorer in eligible.values()), default=1)
        count = int(np.clip(TOWER_COLUMNS[tied] // widest, 1, MOST_TOWERS[tied]))
    elif count > len(eligible):
        raise InputError(f"--learners is {count}, but the model has {len(eligible)} to export.")
    sample = Overview(*(field[::3] for field in overview))
    kept = fitting.choose_learners(
        sample, list(map(names.index, eligible)), _of_kinds(model, KEPT_KINDS), count
    )
    return {names[member]: eligible[names[member]] for member in kept}


def choose_copies(model: Model, towers: list[str], by_way: list[Overview]) -> list[str]:
    """Of the members that can be cut to a low rank, those that add most in some way of asking."""
    names = list(model.config.members)
    kept = [*map(names.index, towers), *_of_kinds(model, KEPT_KINDS)]
    gains = {
        names[member]: max(fitting.gain(own, kept, member) for own in by_way)
        for member in _of_kinds(model, COPIED_KINDS)
    }
    best = sorted(gains, key=gains.__getitem__, reverse=True)[:MOST_COPIES]
    return [name for name in best if gains[name] > LEAST_GAIN]


def _of_kinds(model: Model, wanted: tuple[str, ...]) -> list[int]:
    """The first member of each of these kinds, and all neighbour members, which share ties."""
    kinds = [member.kind for member in model.config.members.values()]
    return [
        m
        for m, kind in enumerate(kinds)
        if kind in wanted and (kind == "neighbours" or m == kinds.index(kind))
    ]
