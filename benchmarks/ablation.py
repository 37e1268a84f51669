"""What each member and the meta-MLP add to a run, and what they cost.

Each is left out in turn, and the stack is fitted again to the plain validation rows. A user is
judged by a copy of the stack that never saw them, over the catalogue as the candidates estimate it.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import typer
from measuring import emit

from bdecf.config.run import Config
from bdecf.config.space import STACK, changed
from bdecf.distributed.jobs import Job, Placement, gather
from bdecf.distributed.start import open_workers
from bdecf.evaluation.bootstrap import Bootstrap
from bdecf.evaluation.ranks import gains
from bdecf.model.examples import Examples, make_examples
from bdecf.model.members import Members
from bdecf.model.stack import feature_sources
from bdecf.model.storage import load_model
from bdecf.trainers.stack import fit_stack
from bdecf.training.fit import fit_all
from bdecf.training.folds import make_plan
from bdecf.training.progress import Progress
from bdecf.training.read import prepare
from bdecf.training.run_folder import RunFolder
from bdecf.training.score import members_of
from bdecf.training.sources import Sources

STEPS = 200  # a third of the usual, since the stack is fitted some twenty times
# Where the members' mean retrieves badly, the usual few candidates would flatter every stack.
CANDIDATES = {"retrieved": 200, "sampled": 56}


def ndcg(examples: Examples, scores: np.ndarray) -> np.ndarray:
    return gains(examples.ranks(scores)[:, 0], "NDCG@10")


def stacked(
    _: Placement, config: Config, examples: Examples, columns: list[int]
) -> Iterator[np.ndarray]:
    examples = replace(examples, features=examples.features.take(columns, 2))
    yield ndcg(examples, fit_stack(config, examples).scores)


def restacking(fitted: Members, examples: Examples, left_out: set[str]) -> Job:
    config = fitted.config
    kept = {name: member for name, member in config.members.items() if name not in left_out}
    if left_out >= config.learners.keys():
        left_out = left_out | {"disagreement"}
    columns = [
        at for at, source in enumerate(feature_sources(fitted)) if source.name not in left_out
    ]
    changes = {"members": kept, "stack": config.stack.model_copy(update={"steps": STEPS})}
    return Job("Stack", stacked, (config.model_copy(update=changes), examples, columns))


def main(split: Path, run: Path, workers: int | None = None) -> None:
    """RUN is of the split's train.csv, with split=last-item. Seconds are one worker's."""
    folder = RunFolder(run)
    inputs, metrics = (
        prepare(Sources(split / "train.csv"), load_model(run).config),
        folder.read_metrics(),
    )
    inputs = replace(inputs, config=changed(inputs.config, STACK, CANDIDATES))
    config, plan = inputs.config, make_plan(inputs)
    parts = {name: {name} for name in config.members} | {"the learners": set(config.learners)}
    seconds: Counter[str] = Counter({"the meta-MLP": metrics["seconds"]["stack"]})
    for fit in metrics["fits"]:
        seconds.update({part: fit["seconds"] for part in parts if fit["member"] in parts[part]})

    with open_workers(None, workers) as pool:
        fits = fit_all(inputs, plan, folder.fits, folder.events, pool, Progress())
        fitted, plain = members_of(inputs, plan, fits, plan.folds), plan.validations[0]
        examples = make_examples(fitted, plain.cases, plain.rankable)
        shared = pool.share(examples)
        jobs = {part: restacking(fitted, shared, own) for part, own in parts.items()}
        jobs["nothing"] = restacking(fitted, shared, set())
        found = dict(zip(jobs, gather(pool, list(jobs.values())), strict=True))
    mean = examples.features[..., : len(config.members)].mean(2)
    found["the meta-MLP"] = ndcg(examples, mean)

    bootstrap = Bootstrap(pd.DataFrame(found), examples.users)
    emit("whole", ndcg=f"{bootstrap.mean('nothing'):.4f}")
    for part in (*parts, "the meta-MLP"):
        gain = bootstrap.difference("nothing", part)
        emit("adds", part=part, ndcg=f"{gain:+.4f}", seconds=round(seconds[part], 1))


if __name__ == "__main__":
    typer.run(main)
