"""How long the `paper` preset should train: one learner's epochs double until validation stalls.

Each length is a whole schedule. The figure is NDCG@10 against 100 others, on validation rows.
"""

import time
from dataclasses import replace
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory

import typer
from measuring import emit

from bdecf.config.loading import load_config
from bdecf.config.space import changed
from bdecf.distributed.jobs import InProcess
from bdecf.evaluation.validation import tuning_score
from bdecf.model.stack import NEXT_STACK
from bdecf.training.read import prepare
from bdecf.training.sources import Sources
from bdecf.tuning.rounds import Rounds

LEARNER, LEAST_GAIN = "gaussian-1", 0.003
SETTINGS = {"learner.max_steps": None, "stack.rows": "out-of-fold", "stack.sampled": 200}


def main(data: str, first: int = 4) -> None:
    inputs = prepare(Sources(data), load_config("paper", overrides=SETTINGS))
    alone = inputs.config.model_copy(update={"members": {LEARNER: inputs.config.members[LEARNER]}})
    rounds, here, best = Rounds.of(inputs, 0), InProcess(), 0.0
    for epochs in (first * 2**doublings for doublings in count()):
        start, config = time.perf_counter(), changed(alone, LEARNER, {"epochs": epochs})
        with TemporaryDirectory() as folder:
            fits = rounds.fit(replace(inputs, config=config), Path(folder), here)
        examples = rounds.records(config, fits, here)[NEXT_STACK]
        score = tuning_score(config, examples, examples.features[..., 0], "sampled")
        emit("validation", epochs=epochs, ndcg=score, seconds=round(time.perf_counter() - start))
        if score < best + LEAST_GAIN:
            return
        best = score


if __name__ == "__main__":
    typer.run(main)
