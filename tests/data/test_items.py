import json

import pandas as pd
import pyarrow as pa
import pytest

import bdecf
from bdecf.config.loading import load_config
from bdecf.data.items import read_items
from bdecf.errors import InputError
from bdecf.io.reading import ReadOptions
from bdecf.training.output_folder import claimed
from bdecf.training.read import prepare
from bdecf.training.sources import Sources
from tests.support import items_with_text, ratings, tiny_config


def test_items_are_sorted_with_their_titles_and_texts(tmp_path):
    path = tmp_path / "items.csv"
    path.write_text('Description,movieId,title\n"Two,\nlines",9,=1+1\n,10,NA\nx,007,\n')
    info = read_items(path)
    assert info.ids.to_pylist() == ["007", "10", "9"]
    assert info.titles.to_pylist() == ["", "NA", "=1+1"]
    assert info.texts.to_pylist() == ["x", "", "Two,\nlines"]


def test_an_absent_column_is_none_and_a_numeric_title_is_text():
    info = read_items(pd.DataFrame({"item": [1, 2, 3], "title": [1984.0, "Heat", None]}))
    assert info.titles.to_pylist() == ["1984", "Heat", ""]
    assert info.texts is None


def test_a_file_without_a_header(tmp_path):
    path = tmp_path / "movies.dat"
    path.write_text('1::"Heat", Part: 2::Crime|Drama\n2::Movie::Comedy\n')
    assert read_items(path).titles.to_pylist() == ['"Heat", Part: 2', "Movie"]


@pytest.mark.parametrize("name", ["ref", "item"])
def test_the_ratings_item_flag_applies_where_it_fits(name):
    info = read_items(pd.DataFrame({name: [5], "title": "Heat"}), ReadOptions(item_column="ref"))
    assert info.ids.to_pylist() == ["5"]


def test_a_repeated_item_is_named():
    with pytest.raises(InputError, match="item '2' more than once"):
        read_items(pd.DataFrame({"item": [1, 2, 2]}))


@pytest.mark.parametrize(
    ("line", "texts", "ignored"),
    [
        ("1|Heat|Crime", ["Crime"], None),
        ("1|Heat|01-Jan-1995", None, "1 column: '3'"),
        ("1|Heat|1995", None, "1 column: '3'"),
        ("1|Heat|Crime||http://example.invalid|0", None, "4 columns: '3', '4', '5', '6'"),
    ],
)
def test_an_unnamed_column_is_text_only_if_it_is_the_last_and_holds_words(
    tmp_path, line, texts, ignored
):
    (tmp_path / "u.item").write_text(line)
    info = read_items(tmp_path / "u.item")
    assert (info.titles.to_pylist(), info.texts and info.texts.to_pylist()) == (["Heat"], texts)
    assert info.notes[1:] == ([f"Ignored {ignored}."] if ignored else [])


def test_items_must_share_an_id_with_the_ratings():
    ratings = pd.DataFrame({"user": [1, 1, 2, 2], "item": [100, 101, 100, 101]})
    config = load_config("quick", None, {"test": False})

    def notes(*ids):
        items = pd.DataFrame({"item": ids, "title": "Heat", "price": 3})
        return " ".join(prepare(Sources(ratings, items), config).summary["notes"])

    with pytest.raises(InputError, match="it has '0100', and they have '100'"):
        notes("0100", "0101")
    assert "lacks 1 of the 2 rated items, such as '101'" in notes("100", "0101")
    assert "for filters, not as features: 'price'" in notes("100", "101")


@pytest.mark.parametrize("suffix", ["frame", "csv", "parquet", "json"])
def test_other_columns_are_the_same_text_in_every_format(tmp_path, suffix):
    source = frame = pd.DataFrame(
        {
            "item": [3, 1, 2],
            "title": "Heat",
            "brand": [" Acme ", None, "007"],
            "stock": [True, False, True],
            "size": [12345678901.0, None, 2.5],
        }
    )
    if suffix != "frame":
        source = tmp_path / f"items.{suffix}"
        more = {"orient": "records"} if suffix == "json" else {"index": False}
        getattr(frame, f"to_{suffix}")(source, **more)
    info = read_items(source)
    assert list(info.columns) == ["title", "brand", "stock", "size"]
    assert {name: column.to_pylist() for name, column in info.filter_columns.items()} == {
        "brand": ["", "007", "Acme"],
        "stock": ["false", "true", "true"],
        "size": ["", "2.5", "12345678901"],
    }


def test_vectors_and_images_are_no_columns_for_filters():
    columns = {"item": [1], "vector": [[0.5, 1.0]], "image": [b"\xff\xd8"], "tags": [["a", "b"]]}
    for table in (pa.table(columns), pd.DataFrame(columns).drop(columns="image")):
        info = read_items(table)
        assert {name: x.to_pylist() for name, x in info.columns.items()} == {"tags": ["a|b"]}
        assert info.notes[-1].startswith("Ignored")
        assert "'vector'" in info.notes[-1]


def test_columns_are_saved_and_follow_a_newer_table(model, tmp_path):
    def stock(recommender, *ids):
        inner = recommender._tables.model
        return inner.item_columns["stock"].take(inner.items.nums(ids)).to_pylist()

    stocked = model.with_items(items_with_text().head(2).assign(stock=[5, 6]))
    novel = pd.DataFrame({"item": ["i1", "novel"], "text": "Action film", "stock": [0, 9]})
    stocked.with_items(novel).save(tmp_path / "model")
    assert stock(bdecf.load(tmp_path / "model"), "i0", "i1", "i2", "novel") == ["5", "0", "", "9"]
    assert stock(stocked.with_items(novel.drop(columns="text")), "i0", "i1") == ["5", "0"]


def test_columns_change_the_fingerprint_but_not_for_a_folder_of_format_1(tmp_path):
    def fingerprint(**columns):
        items = items_with_text().assign(**columns)
        return prepare(Sources(ratings(), items), tiny_config()).fingerprint

    assert len({fingerprint(), fingerprint(stock=1), fingerprint(stock=2)}) == 3
    (tmp_path / "identity.json").write_text(
        json.dumps({"kind": "run", "fingerprint": fingerprint()})
    )
    settings = tiny_config().model_dump(mode="json")
    (tmp_path / "config.yaml").write_text(json.dumps(settings))
    with claimed(tmp_path, "run", fingerprint(stock=1), settings):
        assert "format" not in (tmp_path / "identity.json").read_text()
