"""Whatever follows a cut, the training rows and what is decided from them are the same."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bdecf.config.decisions import DECIDED
from bdecf.data.merging import as_dataset
from bdecf.training.partitioning import Shared
from bdecf.training.read import prepare
from bdecf.training.sources import Sources
from tests.support import DAY, tiny_config

CUT = 1_717_200_000
KINDS = ["view", "cart", "purchase", "return"]


def rows(rng, count, first_day, last_day):
    return pd.DataFrame(
        {
            "user": rng.integers(12, size=count),
            "item": rng.integers(25, size=count),
            "time": CUT + DAY * rng.integers(first_day, last_day, count),
            "rating": rng.integers(1, rng.integers(3, 11), count),
            "event": rng.choice(KINDS, count, p=rng.dirichlet([3, 1, 3, 1])),
            "quantity": rng.choice([1, 2, -1], count, p=[0.7, 0.2, 0.1]),
        }
    )


def training(inputs):
    """In the order that members read them, by id, since later rows may bring more ids."""
    parts = [(inputs.users, inputs.train)]
    for stored in inputs.others[0].train if inputs.others else ():
        parts.append(stored.settled.read(inputs.train))
    tables = []
    for users, own in parts:
        data = as_dataset(own, users, inputs.items)
        ids = {
            "user_nums": users.take(data.user_nums),
            "item_nums": data.items.take(data.item_nums),
        }
        tables.append(pd.DataFrame(data.arrays | ids))
    table = pd.concat(tables).sort_values("user_nums", kind="stable").reset_index(drop=True)
    return table, inputs.config.model_dump(include=set(DECIDED))


@settings(derandomize=True, max_examples=30, deadline=None)
@given(
    st.integers(0, 1000),
    st.sets(st.sampled_from(["rating", "event", "quantity"])),
    st.sampled_from([{}, {"repeats": False}]),
    st.sampled_from(["date", "file"]),
)
def test_later_rows_change_no_training_row(seed, columns, chosen, split):
    rng, columns = np.random.default_rng(seed), ["user", "item", "time", *sorted(columns)]
    before = pd.concat(
        [rows(rng, 4, -30, 0).assign(event=KINDS, quantity=-1), rows(rng, 200, -30, 0)]
    )
    found = []
    for count in (150, 400):
        later = rows(rng, count, 0, 30)
        later["rating"] += 10 if count < 200 else 5
        sources = Sources(pd.concat([before, later])[columns], test_after=CUT)
        if split == "file":
            sources = Sources(before[columns], test_file=later[columns])
        found.append(training(prepare(sources, tiny_config(chosen))))
    pd.testing.assert_frame_equal(found[0][0], found[1][0])
    assert found[0][1] == found[1][1]


@pytest.mark.parametrize("partition_rows", [None, 100])
def test_training_has_every_earlier_pair_and_the_test_none_of_them(
    partition_rows, tmp_path, small_sample
):
    every = rows(np.random.default_rng(0), 500, -30, 30)[["user", "item", "time", "rating"]]
    every["user"] += 12 * (every.index % 3)
    config = tiny_config({"repeats": False, "partition_rows": partition_rows})
    shared = Shared(tmp_path, map) if partition_rows else None
    inputs = prepare(Sources(every, test_after=CUT), config, shared)
    earlier = every[every["time"] < CUT].groupby(["user", "item"])["time"].max()
    assert sorted(training(inputs)[0]["times"] // 10**6) == sorted(earlier)
    holdout = inputs.test_users.holdout
    assert not np.isin(holdout.hidden.pair_keys(), holdout.visible.pair_keys()).any()
    # The saved model still reads each pair's latest row.
    own = every[every["user"].astype(str).isin(inputs.users.ids.to_pylist())]
    assert sorted(inputs.rows.times // 10**6) == sorted(own.groupby(["user", "item"])["time"].max())
