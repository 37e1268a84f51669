"""Which members a replay fits at each cut, and with what share of their usual training.

A member's training goes by what it adds: its weight in the sum that best foretells the records.
"""

from dataclasses import dataclass, field, replace
from enum import Enum, auto

import numpy as np

from bdecf.config.run import Config
from bdecf.members.kinds import carries_on, find_kind, may_carry_on
from bdecf.members.tables import Weights
from bdecf.model.stack import blended
from bdecf.training.workload import Workload

# One that can carry on spreads its training over the replay.
FIRST, ON_THE_WAY, LAST, REFRESH = 0.65, 0.07, 0.15, 0.1
BRIEF = 0.3  # for one that cannot, if the fit will soon be discarded or adds nothing
# Shares of the weighted sum. Ten weights that cannot be below 0 add up to something by chance.
COUNTS, LEARNERS_EARN = 0.03, (0.1, 0.4)  # from their least training to all of it
# A learner's first fit reads the geometric mean of this many users and of those that all of its
# training would. That is enough to show its worth, and is all of a small log's first fit.
TRIAL_USERS = 1000
MOST_CHEAP = 20.0  # of `Workload`, past which even a cheap kind is not fitted at every late cut
LEAST_EFFORT = 0.02  # that is worth a fit of its own


class Stop(Enum):
    FIRST = auto()  # the first cut
    WEIGHED = auto()  # the second, when it is known what each member adds
    TESTED = auto()  # the first of the last periods
    LATE = auto()  # each of the others
    END = auto()


@dataclass
class Schedule:
    workload: Workload
    is_refresh: bool
    shares: dict[str, float] | None = None  # each member's highest yet, with the learners as one
    due: float = 0.0  # by now, to a learner that earns all
    spent: dict[str, float] = field(default_factory=dict)

    @property
    def config(self) -> Config:
        return self.workload.config

    def weigh(self, weights: np.ndarray, scale: np.ndarray) -> None:
        """From a weighted sum of the `blended` features, and their standard deviations."""
        sizes = weights * scale[: len(weights)]
        shares = dict(zip(blended(self.config), sizes / (sizes.sum() or 1), strict=True))
        learners = self.config.learners
        shares |= dict.fromkeys(learners, sum(shares[name] for name in learners))
        before = self.shares or {}
        self.shares = {x: max(float(shares[x]), before.get(x, 0)) for x in self.config.members}

    def to_arrays(self) -> Weights:
        """For a refresh, which goes by what the members added in the run that it follows."""
        return {} if self.shares is None else {"shares": np.array([*self.shares.values()])}

    def restore(self, arrays: Weights) -> None:
        if "shares" in arrays:
            self.shares = dict(zip(self.config.members, arrays["shares"].tolist(), strict=True))

    def efforts(self, stop: Stop, new_rows: float) -> dict[str, float]:
        """Of the members to fit. `new_rows` is the share that came since the last stop."""
        usual = {Stop.FIRST: FIRST, Stop.END: LAST}.get(stop, ON_THE_WAY)
        if self.is_refresh:
            usual = REFRESH if stop is Stop.END else LEAST_EFFORT
        step = 0 if stop is Stop.WEIGHED else max(usual, new_rows)
        self.due += step
        efforts = {name: self._effort(name, stop, step) for name in self.config.members}
        for name, effort in efforts.items():
            self.spent[name] = self.spent.get(name, 0) + effort
        return {name: round(effort, 4) for name, effort in efforts.items() if effort}

    def foreseen(self, stops: list[Stop], share: float) -> list[dict[str, float]]:
        """The efforts at these stops, if any member that is not yet weighed earns this share."""
        ahead, efforts = replace(self, spent=dict(self.spent)), []
        for stop in stops:
            if ahead.shares is None and stop is not Stop.FIRST:
                ahead.shares = dict.fromkeys(self.config.members, share)
            efforts.append(ahead.efforts(stop, 0))
        return efforts

    @property
    def resting(self) -> list[str]:
        """Those that add nothing and cost something. They wait for the end, so records have them
        stale and lists have them fresh, and the meta-MLP must not read them."""
        return list(filter(self._rests, self.config.members))

    def _rests(self, name: str) -> bool:
        kind = find_kind(self.config.members[name].kind)
        # A content member may add little overall, and still be all that a new item has.
        if self.shares is None or kind.cheap or kind.reads_content:
            return False
        return self.shares[name] < (LEARNERS_EARN[0] if name in self.config.learners else COUNTS)

    def carries_on(self, name: str) -> bool:
        """A refresh would sooner carry a learner on roughly than train it afresh."""
        return (may_carry_on if self.is_refresh else carries_on)(self.config.members[name])

    def _effort(self, name: str, stop: Stop, step: float) -> float:
        share = 1.0 if self.shares is None else self.shares[name]
        if find_kind(self.config.members[name].kind).cheap and not self.carries_on(name):
            late = BRIEF * (self.workload.fits({name: 1}) < MOST_CHEAP)
            return {Stop.WEIGHED: 0, Stop.LATE: late, Stop.END: 1}.get(stop, BRIEF)
        if self._rests(name) and stop not in (Stop.FIRST, Stop.END):
            return 0
        if not self.carries_on(name):
            last = BRIEF if self._rests(name) else 1
            return {Stop.WEIGHED: 0, Stop.LATE: 0, Stop.END: last}.get(stop, BRIEF)
        if name not in self.config.learners:
            return step
        least = self._least(name)
        earned = float(np.interp(share, LEARNERS_EARN, (0, 1)))
        if self.shares is None and stop is Stop.FIRST:
            earned = least
        effort = max(earned * self.due - self.spent.get(name, 0), least * step)
        return effort if step or effort > LEAST_EFFORT else 0

    def _least(self, name: str) -> float:
        """The share of its training that a learner gets whatever it adds."""
        learner = self.config.learners[name]
        read = learner.epochs * self.workload.shape.users
        if learner.max_steps:
            read = min(read, learner.max_steps * learner.batch_users)
        return min(1, (TRIAL_USERS / read) ** 0.5 / FIRST)
