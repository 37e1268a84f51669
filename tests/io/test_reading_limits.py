"""A small file that would fill the memory is refused before it does."""

import gzip
import zipfile

import openpyxl
import pandas as pd
import pytest

from bdecf.data.dataset import read_dataset
from bdecf.errors import InputError
from bdecf.io.reading import formats
from bdecf.io.reading.options import SMALL_BYTES


def test_text_that_unpacks_too_far(tmp_path):
    path = tmp_path / "blank.csv.gz"
    path.write_bytes(gzip.compress(b"user,item\nu,i\n" + b"\n" * SMALL_BYTES))
    with pytest.raises(InputError, match="limit of 200 times its size"):
        read_dataset(path)


def test_empty_lines_under_a_wide_header(tmp_path):
    path = tmp_path / "wide.csv"
    path.write_text("user,item" + ",x" * 1000 + "\n" * 30_000)
    with pytest.raises(InputError, match="cells in empty lines"):
        read_dataset(path)


def test_a_long_shared_string_in_many_cells(tmp_path):
    pd.DataFrame({"user": range(50), "item": 1}).to_excel(tmp_path / "plain.xlsx", index=False)
    row = b'<row><c><v>1</v></c><c t="s"><v>0</v></c></row>'
    replaced = {
        "xl/sharedStrings.xml": b"<sst><si><t>%b</t></si></sst>" % (b"a" * 10**6),
        "xl/worksheets/sheet1.xml": b"<worksheet><sheetData>%b</sheetData></worksheet>"
        % (row * 50),
    }
    with (
        zipfile.ZipFile(tmp_path / "plain.xlsx") as plain,
        zipfile.ZipFile(tmp_path / "long.xlsx", "w", zipfile.ZIP_DEFLATED) as long,
    ):
        for name in {*plain.namelist(), *replaced}:
            long.writestr(name, replaced.get(name) or plain.read(name))
    with pytest.raises(InputError, match="limit of 200 times its size"):
        read_dataset(tmp_path / "long.xlsx")


def test_a_far_cell_counts_only_if_it_holds_a_value(tmp_path):
    workbook = openpyxl.Workbook()
    workbook.active.append(["user", "item"])
    workbook.active.append([1, 2])
    workbook.active["XFD1048576"].number_format = "0.00"
    workbook.save(tmp_path / "far.xlsx")
    assert len(read_dataset(tmp_path / "far.xlsx")) == 1

    workbook.active["XFD1048576"] = 1
    workbook.save(tmp_path / "far.xlsx")
    with pytest.raises(InputError, match="spans 17,179,869,184 cells"):
        read_dataset(tmp_path / "far.xlsx")


def test_running_out_of_memory_is_a_message(tmp_path, monkeypatch):
    monkeypatch.setattr(formats, "read_text", lambda *_: bytes(2**60))
    (tmp_path / "large.csv").touch()
    with pytest.raises(InputError, match="does not fit in memory"):
        read_dataset(tmp_path / "large.csv")
