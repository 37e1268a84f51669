import numpy as np
import pyarrow as pa
import pytest

from bdecf.errors import InputError
from bdecf.io.reading import read_pairs
from bdecf.io.writing import check_output_path, write_table

IDS = [
    "007",
    "NA",
    "=1+1",
    'a,"b"',
    " padded ",
    "two\nlines",
    "a\rb",
    "c\r\nd",
    "e\r",
    "Zoë",
    str(2**63 + 1),
]
PAIRS = pa.table({"user": IDS, "item": IDS[::-1]})


@pytest.mark.parametrize("name", ["out.csv", "out.parquet", "out.JSONL"])
def test_ids_come_back_exactly_from_batches(tmp_path, name):
    write_table(iter([PAIRS[:3], PAIRS[:0], PAIRS[3:]]), tmp_path / name)
    assert read_pairs(tmp_path / name).equals(PAIRS)
    assert [path.name for path in tmp_path.iterdir()] == [name]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("out.csv", 'item,score,known\n"7",0.1,true\n"8",nan,false\n'),
        (
            "out.jsonl",
            '{"item": "7", "score": 0.1, "known": true}\n'
            '{"item": "8", "score": null, "known": false}\n',
        ),
    ],
)
def test_text_formats(tmp_path, name, expected):
    scores = np.float32([0.1, np.nan])
    table = pa.table({"item": ["7", "8"], "score": scores, "known": [True, False]})
    write_table(table, tmp_path / name)
    assert (tmp_path / name).read_text() == expected


def test_a_failure_leaves_the_earlier_file(tmp_path):
    def failing():
        yield PAIRS
        raise RuntimeError("scoring failed")

    path = tmp_path / "out.csv"
    path.write_text("earlier")
    with pytest.raises(RuntimeError, match="scoring failed"):
        write_table(failing(), path)
    assert path.read_text() == "earlier"
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize(
    ("name", "message"),
    [("out.txt", ".csv, .parquet, .jsonl"), ("absent/out.csv", "no folder"), ("a.csv", "a folder")],
)
def test_unusable_paths_are_refused(tmp_path, name, message):
    (tmp_path / "a.csv").mkdir()
    with pytest.raises(InputError, match=message):
        check_output_path(tmp_path / name)
