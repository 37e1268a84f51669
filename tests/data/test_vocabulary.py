import pickle
from decimal import Decimal
from uuid import UUID

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bdecf.data.vocabulary import Vocabulary
from bdecf.errors import InputError
from bdecf.io.ids import as_ids


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ("007", ["007"]),
        (7, ["7"]),
        (np.int64(7), ["7"]),
        ([], []),
        (["NA", "null", "1e5", " a "], ["NA", "null", "1e5", " a "]),
        ([2**63 + 1, 2**70, -1, "x"], [str(2**63 + 1), str(2**70), "-1", "x"]),
        ([Decimal("12.00"), UUID(int=1)], ["12", "00000000-0000-0000-0000-000000000001"]),
        (np.array([2**63 + 1], np.uint64), [str(2**63 + 1)]),
        (np.array([1e14, 3.0]), ["100000000000000", "3"]),
        (np.array(["a", "b"]), ["a", "b"]),
        (pd.Series(["b", "a", "b"], dtype="category"), ["b", "a", "b"]),
        (pa.chunked_array([[1], [2]]), ["1", "2"]),
        (range(2), ["0", "1"]),
    ],
)
def test_ids_become_exact_text(values, expected):
    ids = as_ids(values)
    assert ids.type == pa.string()
    assert ids.to_pylist() == expected


@pytest.mark.parametrize(
    "values",
    [1.5, 2.0**53, True, None, [["a"]], "\ud800", np.array([2.0**53]), np.float32([2**24])],
)
def test_what_cannot_be_an_exact_id_is_refused(values):
    with pytest.raises(InputError):
        as_ids(values)


@settings(max_examples=30, deadline=None)
@given(st.lists(st.text(max_size=2), unique=True, max_size=60), st.lists(st.text(max_size=2)))
def test_numbers_are_positions_one_at_a_time_or_together(ids, others):
    vocabulary = Vocabulary(ids)
    wanted = ids + others
    expected = [ids.index(id_) if id_ in ids else -1 for id_ in wanted]
    assert vocabulary.nums(wanted).tolist() == expected
    assert [vocabulary.nums(id_)[0] for id_ in wanted] == expected
    assert vocabulary.take(range(len(ids))).to_pylist() == ids


def test_extending_keeps_old_numbers_and_the_original():
    vocabulary = Vocabulary(["z", "b"])
    assert vocabulary.extended(["c", "z", 1, "c"]).ids.to_pylist() == ["z", "b", "1", "c"]
    assert len(vocabulary) == 2


def test_a_repeated_id_is_named():
    with pytest.raises(InputError, match="'7'"):
        Vocabulary(["007", "7", 7])


def test_pickling_leaves_the_index_behind():
    vocabulary = Vocabulary(range(100))
    size = len(pickle.dumps(vocabulary))
    assert vocabulary.nums([42, "x"]).tolist() == [42, -1]
    assert len(pickle.dumps(vocabulary)) == size
    assert pickle.loads(pickle.dumps(vocabulary)).nums(42).tolist() == [42]
