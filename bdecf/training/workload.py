"""How much work each part of a run is, in about the seconds of one core.

Only their ratios matter, since `Progress` measures the pace.
"""

from collections.abc import Mapping
from dataclasses import dataclass

from bdecf.config.run import Config
from bdecf.data.population import Population
from bdecf.members.kinds import fit_cost
from bdecf.members.shape import DataShape
from bdecf.trainers.stack import CARRIED_SHARE

WORK_IN_A_SECOND = 5e10  # of `Cost.work`
FOR_A_ROW = 4e-7  # to set a fit up
FOR_A_USER, FOR_A_STEP = 3e-3, 0.012  # to score; of the stack


@dataclass(frozen=True)
class Workload:
    config: Config
    shape: DataShape

    @classmethod
    def of(cls, config: Config, population: Population) -> "Workload":
        return cls(config, DataShape.of_all(population))

    def fits(self, efforts: Mapping[str, float]) -> float:
        members = self.config.members
        work = sum(x * fit_cost(members[name], self.shape).work for name, x in efforts.items())
        return work / WORK_IN_A_SECOND + len(efforts) * FOR_A_ROW * self.shape.in_memory

    def records(self, cuts: int = 1) -> float:
        """At one of this many cuts."""
        stack, users = self.config.stack, self.shape.users
        returns = min(stack.timed, users / 4) * (self.config.split == "time")
        counting = FOR_A_ROW * self.shape.ratings * (self.config.split == "time")
        return counting + FOR_A_USER * (
            min((stack.max_rows + stack.newcomers) / cuts, users) + returns
        )

    def stack(self, carries_on: bool) -> float:
        steps = self.config.stack.steps * (CARRIED_SHARE if carries_on else 1)
        networks = 2 if self.config.split == "time" else 1
        return networks * FOR_A_STEP * steps * self.config.stack.cross_fits

    @property
    def test(self) -> float:
        limits, users = self.config.evaluation, self.shape.users
        asked = min(limits.max_rows, users) + min(limits.catalogue_rows, users)
        return FOR_A_USER * asked * self.config.test
