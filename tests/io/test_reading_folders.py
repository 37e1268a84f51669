"""Folders of Parquet and Delta tables, each read both whole and in pieces."""

import json
import os
import pickle
import shutil
import struct
import subprocess
import sys
import uuid
import zlib
from datetime import date, datetime

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, write_deltalake

from bdecf.config.loading import load_config
from bdecf.data.reading import read_dataset
from bdecf.errors import InputError
from bdecf.io.reading.parquet import parquet_files, parquet_schema, pieces_of, read_pieces
from bdecf.training.partitioning import Shared, read_partitions
from bdecf.training.sources import Sources

PAIRS = {"user": ["a", "b", "c"], "item": [1, 2, 3]}
ROWS = [("a", 1), ("b", 2), ("c", 3)]


def write(file, columns=PAIRS, **options):
    file.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), file, row_group_size=2, **options)
    return file


def put(file, text=""):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(text)


def rows_of(path):
    """As tuples, in the order of the columns. Pieces must give the same as the whole."""

    def rows(table):
        columns = [
            [value for chunk in table.chunks(at) for value in chunk.to_pylist()]
            for at in range(len(table.names))
        ]
        assert len(columns[0]) == table.row_count
        return list(zip(*columns, strict=True))

    whole = rows(read_pieces(pieces_of(path)))
    sent = pickle.loads(pickle.dumps(pieces_of(path, 2)))  # as to a worker
    assert [row for piece in sent for row in rows(read_pieces([piece]))] == whole
    return whole


def notes_of(path):
    return " ".join(read_dataset(path).summary()["notes"])


def refused(path, message):
    with pytest.raises(InputError, match=message):
        read_dataset(path)


def test_a_date_in_a_folders_name_is_the_time(tmp_path):
    write(tmp_path / "date=1970-01-02/0.parquet", {"user": ["a"], "item": [1]})
    write(tmp_path / "date=1970-01-03/0.parquet", {"user": ["a"], "item": [2]})
    assert (read_dataset(tmp_path).times / 86_400e6).tolist() == [1, 2]


def test_keys_are_exact_text_with_their_escapes_undone(tmp_path):
    values = {"007": "007", "7": "7", "__HIVE_DEFAULT_PARTITION__": None, "a%2Fb+%25=é": "a/b+%=é"}
    for text in values:
        write(tmp_path / f"user%20id={text}/raw/_shop=x/k=v.parquet", {"item": [1]})
    assert read_pieces(pieces_of(tmp_path)).names == ["item", "user id", "_shop"]
    assert rows_of(tmp_path) == [(1, value, "x") for value in values.values()]
    refused(tmp_path, "row 1 of user%20id=__HIVE_DEFAULT_PARTITION__/.* has no user")


def test_a_column_that_the_files_have_too_is_theirs(tmp_path):
    write(tmp_path / "date=2024-05-01/0.parquet", {"item": [1], "Date": ["2024-05-01 10:30"]})
    assert rows_of(tmp_path) == [(1, "2024-05-01 10:30")]


def test_keys_that_do_not_fit_together_are_refused(tmp_path):
    write(tmp_path / "a/date=1/0.parquet"), write(tmp_path / "a/0.parquet")
    refused(tmp_path / "a", "different columns: only one has 'date'")
    write(tmp_path / "b/date=1/date=2/0.parquet")
    refused(tmp_path / "b", "give 'date' two values")


@pytest.mark.parametrize("name", ["000000_0", "PART.PARQUET", "part.snappy", "a.parquet/b.csv"])
def test_parquet_is_read_under_any_name(tmp_path, name):
    file = write(tmp_path / name)
    write(tmp_path / "z.parquet", {"user": ["z"], "item": [9]})
    assert rows_of(tmp_path) == [*ROWS, ("z", 9)]
    assert len(read_dataset(file)) == 3


def test_markers_are_silent_and_other_files_without_rows_are_named(tmp_path):
    write(tmp_path / "0.parquet")
    pq.write_metadata(pa.table(PAIRS).schema, tmp_path / "_common_metadata")
    for name in ("_SUCCESS", "._SUCCESS.crc", ".0.parquet.crc", ".DS_Store", "a_$folder$"):
        put(tmp_path / name, "x")
    write(tmp_path / f".{uuid.uuid4().hex}.partial")
    assert rows_of(tmp_path) == ROWS and "Passed over" not in notes_of(tmp_path)
    put(tmp_path / "README.md", "About"), put(tmp_path / "000001_0")
    assert "Passed over 2 files with no rows: '000001_0', 'README.md'." in notes_of(tmp_path)


@pytest.mark.parametrize("name", ["_1.parquet", ".1.parquet", "_temporary/0/1.parquet", "._1"])
def test_rows_under_a_hidden_name_are_refused(tmp_path, name):
    write(tmp_path / "0.parquet"), write(tmp_path / name)
    refused(tmp_path, f"{name} holds rows")


@pytest.mark.parametrize("name", ["late.csv", "_late.csv", "day=2/000000_0", ".old/a.jsonl"])
def test_a_file_of_another_format_is_refused(tmp_path, name):
    write(tmp_path / "0.parquet"), put(tmp_path / name, "user,item\nd,4\n")
    refused(tmp_path, f"{name} is not Parquet")


def test_links_are_followed(tmp_path):
    write(tmp_path / "elsewhere/0.parquet")
    write(tmp_path / "blob", {"user": ["z"], "item": [9]})
    (tmp_path / "log/day=2").mkdir(parents=True)
    (tmp_path / "log/day=1").symlink_to("../elsewhere")
    (tmp_path / "log/day=2/0.parquet").symlink_to(tmp_path / "blob")
    assert rows_of(tmp_path / "log") == [*((*row, "1") for row in ROWS), ("z", 9, "2")]


@pytest.mark.parametrize(
    ("target", "message"),
    [
        ("absent", "link is a broken link"),
        ("link", "link is a broken link"),
        (".", "link is a link to a folder that holds it"),
        ("..", "link is a link to a folder that holds it"),
        ("a", "link are the same"),
        ("a/0.parquet", "link are the same"),
    ],
)
def test_a_link_that_would_lose_or_double_rows_is_refused(tmp_path, target, message):
    write(tmp_path / "log/a/0.parquet")
    (tmp_path / "log/link").symlink_to(target)
    refused(tmp_path / "log", message)


def test_a_pipe_in_the_folder_is_not_waited_for(tmp_path):
    write(tmp_path / "0.parquet"), os.mkfifo(tmp_path / "1.parquet")
    refused(tmp_path, "1.parquet is neither a file nor a folder")


@pytest.mark.parametrize(
    "damage",
    [lambda x: b"", lambda x: x[:-20], lambda x: x[:4] + bytes(30) + x[34:]],
    ids=["empty", "cut short", "a page"],
)
def test_an_unreadable_part_is_named(tmp_path, damage):
    write(tmp_path / "0.parquet")
    file = write(tmp_path / "1.parquet")
    file.write_bytes(damage(file.read_bytes()))
    refused(tmp_path, f"{file} cannot be read")


@pytest.mark.parametrize("store_schema", [False, True])
def test_sparks_far_dates_do_not_overflow(tmp_path, store_schema):
    times = [datetime(1, 1, 1), datetime(2024, 5, 1, 0, 0, 0, 7), datetime(9999, 12, 31)]
    options = {"use_deprecated_int96_timestamps": True, "store_schema": store_schema}
    file = write(tmp_path / "0.parquet", {"time": times}, **options)
    assert pq.read_metadata(file).schema.column(0).physical_type == "INT96"
    assert rows_of(file) == [(time,) for time in times]


@pytest.mark.parametrize(
    ("name", "sign", "files"),
    [
        ("Iceberg", "metadata/00001-a.metadata.json", "data/day=1"),
        ("Hudi", ".hoodie/hoodie.properties", "day=1"),
        ("Paimon", "snapshot/snapshot-1", "day=1/bucket-0"),
    ],
)
def test_another_table_format_is_refused_by_name_from_any_depth(tmp_path, name, sign, files):
    file = write(tmp_path / "table" / files / "0.parquet")
    put(tmp_path / "table" / sign, "{}")
    refused(tmp_path, f"holds an Apache {name} table")
    refused(tmp_path / "table", f"is an Apache {name} table")
    for part in (file, file.parent, tmp_path / "table" / files.partition("/")[0]):
        refused(part, f"lies inside an Apache {name} table")


def test_hive_acid_is_refused_and_names_that_resemble_it_are_not(tmp_path):
    write(tmp_path / "base_20240501/0.parquet")
    assert rows_of(tmp_path) == ROWS
    write(tmp_path / "delta_0000002_0000002_0000/000000_0")
    refused(tmp_path, "is a Hive ACID table")


def test_a_spark_stream_is_read_only_if_its_log_lists_every_file(tmp_path):
    for name, log in (("a.parquet", "9.compact"), ("b.parquet", "10")):
        write(tmp_path / name)
        entry = json.dumps({"path": f"hdfs://moved/{name}", "action": "add"})
        put(tmp_path / "_spark_metadata" / log, f"v1\n{entry}")
    assert rows_of(tmp_path) == ROWS * 2
    write(tmp_path / "c.parquet")
    refused(tmp_path, "_spark_metadata does not list c.parquet")


def test_files_that_databricks_overwrote_or_never_committed_are_refused(tmp_path):
    old, new = "part-0-tid-1-a.parquet", "part-0-tid-2-a.parquet"
    write(tmp_path / new), put(tmp_path / "_started_2")
    refused(tmp_path, f"{new} is overwritten or unfinished")
    put(tmp_path / "_committed_2", json.dumps({"added": [new], "removed": [old]}))
    assert rows_of(tmp_path) == ROWS
    write(tmp_path / old)
    refused(tmp_path, f"{old} is overwritten or unfinished")


def commit(folder, version, *actions):
    """For what other writers do to a Delta table, and deltalake cannot."""
    put(folder / f"_delta_log/{version:020}.json", "\n".join(map(json.dumps, actions)))


def action(folder, kind):
    """The first of its kind in the first commit."""
    lines = (folder / f"_delta_log/{0:020}.json").read_text().splitlines()
    return next(record[kind] for record in map(json.loads, lines) if kind in record)


def test_removed_files_stay_removed_also_after_a_checkpoint(tmp_path):
    write_deltalake(folder := tmp_path / "a é#", pa.table(PAIRS))
    (table := DeltaTable(folder)).delete("user = 'b'")
    assert rows_of(folder) == [("a", 1), ("c", 3)]
    table.create_checkpoint()
    (folder / f"_delta_log/{0:020}.json").unlink()
    write_deltalake(folder, pa.table({"user": ["d"], "item": [4]}), mode="append")
    put(folder / "stray.csv", "user,item\ne,5\n")
    assert sorted(rows_of(folder)) == [("a", 1), ("c", 3), ("d", 4)]
    assert len(parquet_files(folder)) == 2
    assert "2 files outside version 2 of the Delta table: 'stray.csv', 'part-" in notes_of(folder)
    DeltaTable(folder).delete()
    refused(folder, "has no rows")


@pytest.mark.parametrize("mapping", ["none", "name", "id"])
def test_partition_columns_come_from_the_log_with_their_types(tmp_path, mapping):
    rows = [("007", 1, date(2024, 5, 1)), ("a b/%41é", 2, date(2024, 5, 2)), (None, 3, None)]
    table = pa.table(list(zip(*rows, strict=True)), ["user", "item", "date"])
    mode = {"delta.columnMapping.mode": mapping}
    write_deltalake(tmp_path, table, partition_by=["user", "date"], configuration=mode)
    assert set(rows_of(tmp_path)) == set(rows)
    assert parquet_schema(tmp_path).types == [pa.string(), pa.int64(), pa.date32()]


@pytest.mark.parametrize("mapping", ["name", "id"])
def test_columns_that_swap_names_keep_their_values(tmp_path, mapping):
    write_deltalake(tmp_path, pa.table(PAIRS), configuration={"delta.columnMapping.mode": mapping})
    metadata = action(tmp_path, "metaData")
    schema = json.loads(metadata["schemaString"])
    schema["fields"][0]["name"], schema["fields"][1]["name"] = "item", "user"
    commit(tmp_path, 1, {"metaData": metadata | {"schemaString": json.dumps(schema)}})
    assert read_dataset(tmp_path).items.ids.to_pylist() == ["a", "b", "c"]


def test_an_added_column_is_blank_in_older_files(tmp_path):
    write_deltalake(tmp_path, pa.table(PAIRS))
    later = pa.table({"user": ["d"], "item": [4], "rating": [5.0]})
    write_deltalake(tmp_path, later, mode="append", schema_mode="merge")
    assert set(rows_of(tmp_path)) == {*((*row, None) for row in ROWS), ("d", 4, 5.0)}


def with_deletion_vector(folder, columns, deleted):
    """One file in groups of two rows, and a vector as the Delta protocol lays it out."""
    table = pa.table(columns | {"shop": ["a b%"] * len(columns["user"])})
    settings = {"delta.enableDeletionVectors": "true"}
    write_deltalake(folder, table, partition_by="shop", configuration=settings)
    old, file = action(folder, "add"), write(parquet_files(folder)[0], columns)
    # One 32-bit Roaring bitmap, with one array of 16-bit values.
    bitmap = struct.pack("<IQIIIHHI", 1681511377, 1, 0, 12346, 1, 0, len(deleted) - 1, 16)
    bitmap += struct.pack(f"<{len(deleted)}H", *deleted)
    stored = folder / f"deletion_vector_{uuid.UUID(int=0)}.bin"
    stored.write_bytes(
        struct.pack(">BI", 1, len(bitmap)) + bitmap + struct.pack(">I", zlib.crc32(bitmap))
    )
    vector = {"storageType": "u", "pathOrInlineDv": "0" * 20, "offset": 1}
    vector |= {"sizeInBytes": len(bitmap), "cardinality": len(deleted)}
    new = old | {"size": file.stat().st_size, "deletionVector": vector}
    commit(folder, 1, {"remove": {"path": old["path"], "dataChange": True}}, {"add": new})
    return stored


def test_rows_in_a_deletion_vector_stay_deleted(tmp_path, monkeypatch):
    monkeypatch.setattr("bdecf.io.reading.parquet.BATCH_ROWS", 3)
    columns = {"user": [*"abcdef", None, "h"], "item": list(range(8))}
    vector = with_deletion_vector(folder := tmp_path / "a é", columns, [0, 2, 3, 5])
    assert [item for _, item, _ in rows_of(folder)] == [1, 4, 6, 7]
    refused(folder, "row 7 of .* has no user")
    vector.unlink()
    refused(folder, "cannot be read")


def test_a_partitioned_read_of_a_table_has_the_whole_reads_summary(tmp_path):
    columns = {"user": [f"u{n // 2}" for n in range(40)], "item": [n % 7 for n in range(40)]}
    with_deletion_vector(folder := tmp_path / "table", columns, [0, 1, 9])
    put(folder / "stray.csv", "x")
    config = load_config().model_copy(update={"partition_rows": 20})
    sources, shared = Sources(folder), Shared(tmp_path / "rows", map)
    found = read_partitions(sources, sources.options, config, None, None, shared)
    whole = read_dataset(folder)
    assert found.summary | {"fingerprint": whole.fingerprint} == whole.summary()
    assert (len(whole), len(whole.users)) == (37, 19)


def test_a_part_of_a_delta_table_and_a_folder_around_it_are_refused(tmp_path):
    write_deltalake(folder := tmp_path / "lake/table", pa.table(PAIRS), partition_by="item")
    (tmp_path / "links").mkdir()
    (tmp_path / "links/one").symlink_to(folder / "item=1")
    for part in (folder / "item=1", parquet_files(folder)[0], tmp_path / "links"):
        refused(part, f"lies inside a Delta table, {folder},")
    refused(tmp_path / "lake", f"holds a Delta table, {folder}. Give the table's own folder")


def test_a_delta_table_that_is_damaged_or_too_new_is_refused(tmp_path):
    write_deltalake(whole := tmp_path / "whole", pa.table(PAIRS))
    add = action(whole, "add")
    protocol = {"minReaderVersion": 3, "minWriterVersion": 7}
    protocol |= {"readerFeatures": ["unheardOf"], "writerFeatures": ["unheardOf"]}
    for number, (version, change, message) in enumerate(
        [
            (1, {"add": add | {"path": "gone.parquet"}}, "gone.parquet, which is missing"),
            (1, {"add": add | {"path": (whole / add["path"]).as_uri()}}, "shallow clone"),
            (1, {"protocol": protocol}, "unheardOf"),
            (1, {"add": {"path": 1}}, "cannot be read"),
            (2, {"add": add}, "cannot be read"),  # a commit is lost
        ]
    ):
        commit(folder := shutil.copytree(whole, tmp_path / str(number)), version, change)
        refused(folder, f"The Delta table {folder} .*{message}")


def test_an_escape_in_a_tables_path_does_not_lead_to_another_table(tmp_path):
    write_deltalake(tmp_path / "a b", pa.table(PAIRS))
    refused(shutil.copytree(tmp_path / "a b", tmp_path / "a%20b"), "a % escape in its path")


def test_plain_parquet_does_not_import_deltalake(tmp_path):
    write(tmp_path / "0.parquet")
    program = (
        "import pathlib, sys; from bdecf.io.reading.parquet import pieces_of; "
        "print(pieces_of(pathlib.Path(sys.argv[1]))[0].rows, 'deltalake' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", program, tmp_path]) == b"3 False\n"
