"""What a run optimises. Each objective gives its hold-outs, loss, calibrator and figures."""

from bdecf.config.run import Config
from bdecf.objectives.base import Objective
from bdecf.objectives.ranking import Ranking
from bdecf.objectives.rating import Rating

OBJECTIVES: dict[str, type[Objective]] = {"ranking": Ranking, "rating": Rating}


def objective_of(config: Config) -> Objective:
    return OBJECTIVES[config.objective](config)
