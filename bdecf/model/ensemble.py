"""The members, the stack and the calibrator together. Users and items go by number here."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from bdecf.data.moments import Situation
from bdecf.members.learner.tower import part_of
from bdecf.members.tables import Weights
from bdecf.model.blend import Blend
from bdecf.model.calibration import Intervals, Temperature
from bdecf.model.members import Members
from bdecf.model.objectives import Objective, objective_of
from bdecf.model.responses import RESPONSES, Responses
from bdecf.model.stack import LATER_STACK, Stack, trending_weights
from bdecf.model.visits import Visits

LEAST_CANDIDATES = 40  # for a top 10
OF_CONTEXT = "context_weight"  # among the arrays: that of the context's lift beside `trending`
# For each `Situation`, those of the variance between the learners and of that within each.
OF_UNCERTAINTY = "uncertainty_weights"
UNFITTED = np.tile(np.array([1, 0.5], np.float32), (len(Situation), 1))


@dataclass(frozen=True, eq=False)
class Ensemble:
    members: Members
    arrays: Weights  # of the stacks and the calibrator, as they are stored
    # The feature that ranks for a user with no history. Members know nothing of such a user, and
    # lean to what was popular long ago.
    trending: str | None = None

    def on(self, device: str) -> "Ensemble":
        """With any plug-ins scoring on this device. Our own kinds always score on the CPU."""
        members = self.members.on(device)
        return self if members is self.members else replace(self, members=members)

    @cached_property
    def objective(self) -> Objective:
        return objective_of(self.members.config)

    @cached_property
    def stack(self) -> Stack:
        return Stack.of(self.members.config, self.arrays)

    @cached_property
    def later_stack(self) -> Stack | None:
        """For users who return after the data ends."""
        if f"{LATER_STACK}.base" not in self.arrays:
            return None
        return Stack.of(self.members.config, self.arrays, LATER_STACK)

    @cached_property
    def visits(self) -> Visits:
        return Visits(**arrays) if (arrays := part_of(self.arrays, "visits")) else Visits.unfitted()

    @cached_property
    def responses(self) -> Responses | None:
        return Responses(**arrays) if (arrays := part_of(self.arrays, RESPONSES)) else None

    @cached_property
    def calibrator(self) -> Temperature | Intervals:
        arrays = part_of(self.arrays, "calibrator")
        if self.objective.ranks:
            return Temperature(**arrays)
        return Intervals(**arrays, objective=self.objective)

    @property
    def n_features(self) -> int:
        return len(self.arrays["stack.centre"])

    @cached_property
    def n_candidates(self) -> int:
        """How many items the stack ranks; on a small catalogue, all."""
        settings, n_items = self.members.config.stack, self.members.n_items
        if settings.shortlist and n_items > 2 * (settings.shortlist + settings.sampled):
            # In formats 1 and 2, only lists were held to this floor, and not their probabilities.
            return max(settings.shortlist, 0 if self.members.exact else LEAST_CANDIDATES)
        return n_items

    @cached_property
    def max_uncertainty(self) -> tuple[np.ndarray, np.float32]:
        """Of an item that no learner knows: the uncertainty by `Situation`, and the variance."""
        spread, variance = self.arrays["stack.max_uncertainty"]
        if (prior := self.members.prior_variance) is not None:
            variance = max(variance, np.float32(prior))
        situations = np.arange(len(Situation))
        return self.uncertainty(np.full(len(situations), spread), variance, situations), variance

    def uncertainty(
        self, spread: np.ndarray, variance: np.ndarray, situations: np.ndarray
    ) -> np.ndarray:
        """From the spread between the learners, and the variance within each."""
        if self.members.prior_variance is None:
            return spread
        between, within = self.arrays.get(OF_UNCERTAINTY, UNFITTED).T[:, situations]
        return np.sqrt(between * np.square(spread) + within * self.stack.unit**2 * variance)

    def stacks_for(self, traits: np.ndarray) -> list[tuple[Stack, np.ndarray]]:
        """The stacks that suit these users, each with a mask of its own."""
        rest, found = np.ones(len(traits), bool), []
        for stack, suits in (
            (self._trending_stack, traits[:, 1] == 0),
            (self.later_stack, traits[:, 0] == int(Situation.LATER)),
            (self.stack, True),
        ):
            if stack is not None and (own := rest & suits).any():
                found.append((stack, own))
                rest = rest & ~own
        return found

    @cached_property
    def blend(self) -> Blend | None:
        if (weights := self.arrays.get("blend")) is None:
            return None
        if (trending := self._trending_stack) is not None:
            weights = np.vstack([weights, trending.network.linear[0, : weights.shape[1]]])
        return Blend.of(self.members, weights)

    @cached_property
    def _trending_stack(self) -> Stack | None:
        if self.trending is None:
            return None
        of_context = float(self.arrays.get(OF_CONTEXT, 0))
        weights = trending_weights(self.members.config, self.trending, of_context)
        return Stack.linear(weights, self.n_features)
