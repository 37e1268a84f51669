"""Write a leave-one-out split of DATA, for bdecf and its peers alike."""

from pathlib import Path

import numpy as np
import pandas as pd
import typer

from bdecf.config.loading import load_config
from bdecf.data.merging import SECOND
from bdecf.evaluation.outcomes import fixed_negatives
from bdecf.training.read import prepare
from bdecf.training.sources import Sources


def main(data: str, folder: Path, seed: int = 0) -> None:
    inputs = prepare(Sources(data), load_config(overrides={"seed": seed, "split": "last-item"}))
    train, cases = inputs.train, inputs.test
    assert cases is not None

    def table(users: np.ndarray, items: np.ndarray, **more: np.ndarray | None) -> pd.DataFrame:
        ids = {"user": inputs.users.take(users), "item": inputs.items.take(items)}
        given = {name: values for name, values in more.items() if values is not None}
        return pd.DataFrame({name: column.to_pandas() for name, column in ids.items()} | given)

    folder.mkdir(parents=True, exist_ok=True)
    seconds = None if train.times is None else train.times // SECOND
    ratings = table(train.entries()[0], train.items, rating=train.ratings, timestamp=seconds)
    ratings.to_csv(folder / "train.csv", index=False)

    parts = [cases.holdout.visible, cases.holdout.hidden]
    negatives = fixed_negatives(cases.user_nums, parts, train.item_counts > 0, 100, seed)
    items = np.column_stack([cases.holdout.hidden.compact().items, negatives])
    rows, places = (items >= 0).nonzero()
    answers = table(cases.user_nums[rows], items[rows, places], label=(places == 0).astype(int))
    answers.to_csv(folder / "answers.csv", index=False)


if __name__ == "__main__":
    typer.run(main)
