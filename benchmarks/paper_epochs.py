"""How long the `paper` preset should train: one learner's epochs double until validation stalls.

Each length is a whole schedule. The figure is NDCG@10 against 100 others, on validation rows.
"""

import time
from itertools import count

import typer
from measuring import emit

from bdecf.config.loading import load_config
from bdecf.distributed.jobs import InProcess, Job, gather
from bdecf.training.fit import make_task
from bdecf.training.folds import make_plan
from bdecf.training.read import prepare
from bdecf.training.sources import Sources
from bdecf.tuning.trials import MemberTrialData, try_member

LEARNER, LEAST_GAIN = "gaussian-1", 0.003
SETTINGS = {"learner.max_steps": None, "stack.rows": "out-of-fold", "stack.sampled": 200}


def main(data: str, first: int = 4) -> None:
    inputs = prepare(Sources(data), load_config("paper", overrides=SETTINGS))
    plan, best = make_plan(inputs), 0.0
    tasks, rows = {LEARNER: make_task(inputs, LEARNER, plan.folds[0])}, plan.validations[0]
    trial = MemberTrialData(inputs.config, tasks, rows.cases, rows.rankable, "sampled")
    for epochs in (first * 2**doublings for doublings in count()):
        start, job = (
            time.perf_counter(),
            Job(LEARNER, try_member, (trial, LEARNER, {"epochs": epochs})),
        )
        (score,) = gather(InProcess(), [job])
        emit("validation", epochs=epochs, ndcg=score, seconds=round(time.perf_counter() - start))
        if score < best + LEAST_GAIN:
            return
        best = score


if __name__ == "__main__":
    typer.run(main)
