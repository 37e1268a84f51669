import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from bdecf.data.features import MOST_DIRECTIONS, FeatureEncoder
from bdecf.data.items import read_items
from bdecf.errors import InputError
from bdecf.io.reading.features import feature_names

TABLE = pd.DataFrame(
    {
        "item": [1, 2, 3, 4],
        "brand_id": [17, 17, None, 23],
        "tags": [["red", "wool"], ["red"], None, ["wool", "long coat"]],
        "price": [1.5, None, 20, 1000],
        "vector": [np.array([1, 0.0]), np.array([0.5, 2]), None, np.array([-1, 0.25])],
    }
)
NAMES = ["brand_id", "tags", "price", "vector"]


def encoded(source, names):
    info = read_items(source, features=feature_names(names))
    encoder = FeatureEncoder.fit(info.features)
    return encoder, encoder.encode(info.features, len(info.ids)).toarray()


def column(*values, name="x"):
    return pd.DataFrame({"item": range(len(values)), name.partition(":")[0]: values})


def test_each_type_is_found_and_encoded():
    encoder, matrix = encoded(TABLE, NAMES)
    assert encoder.names == ("brand_id:tags", "price:number", "tags:tags", "vector:vector")
    half, centred = np.sqrt(0.5), np.array([[1, 0], [0.5, 2], [-1, 0.25]]) - [1 / 6, 0.75]
    unit = centred / np.linalg.norm(centred, axis=1, keepdims=True)
    expected = [
        [1, 1, 0, 0, half, half, *unit[0]],
        [1, 0, 0, 0, 1, 0, *unit[1]],
        [0] * 2 + [1] + [0] * 5,
        [0, 0, 0, 1, 0, 1, *unit[2]],
    ]
    np.testing.assert_allclose(matrix, expected, atol=1e-6)


@pytest.mark.parametrize("suffix", ["csv", "parquet", "json"])
def test_every_format_gives_the_same_matrix(tmp_path, suffix):
    more = {"orient": "records"} if suffix == "json" else {"index": False}
    getattr(TABLE, f"to_{suffix}")(tmp_path / f"items.{suffix}", **more)
    _, matrix = encoded(tmp_path / f"items.{suffix}", NAMES)
    np.testing.assert_array_equal(matrix, encoded(TABLE, NAMES)[1])


def test_case_spaces_and_marks_for_missing_values_change_nothing(tmp_path):
    (tmp_path / "items.csv").write_text(
        'Item;Brand ID;TAGS;Price;vector\n4;23;Wool|long  coat;$1000;"[-1, 0.25]"\n'
        "1;17.0; RED | wool|red;1,5;[1 0]\n2;17;red|;n/a;(0.5,2)\n3;NULL;;20;\n"
    )
    _, matrix = encoded(tmp_path / "items.csv", " brand_id, tags,price,Vector,")
    np.testing.assert_array_equal(matrix, encoded(TABLE, NAMES)[1])


def test_a_file_without_a_header_has_features_by_position(tmp_path):
    (tmp_path / "movies.dat").write_text("1::Heat::Crime|Drama\n2::Up::Drama\n3::It::Horror\n")
    assert encoded(tmp_path / "movies.dat", "3")[1].tolist() == [[1], [1], [0]]
    with pytest.raises(InputError, match=r"no column 'genres'.*go by position, 1 to 3"):
        encoded(tmp_path / "movies.dat", "genres")


@pytest.mark.parametrize(
    ("name", "values", "type_", "tags"),
    [
        ("x:category", [1, 1, 2], "category", ["1"]),
        ("x:category", ["a|b", "a|b", "a"], "category", ["a|b"]),
        ("x:tags", [[1, 2], [2], [3.0, 1]], "tags", ["1", "2"]),
        ("x:vector", ["1 2", "2 3", ""], "vector", []),
        ("x", ["1", "2", "1|2"], "tags", ["1", "2"]),
        ("x", [True, False, True], "tags", ["true"]),
        ("x", ["yes", "", "yes"], "tags", ["yes"]),
        ("x", pd.to_datetime(["2020-01-01", None, "2021-05-06"]), "number", []),
        ("paid", [1, 1, 2], "number", []),
        ("sellerId", [1, 1, 2], "tags", ["1"]),
    ],
)
def test_a_type_follows_the_values_unless_it_is_given(name, values, type_, tags):
    (found,) = encoded(column(*values, name=name), name)[0].columns
    assert (found.type, found.tags) == (type_, tags)


@pytest.mark.parametrize(
    ("table", "names", "message"),
    [
        (TABLE, "tagz", "no column 'tagz'.*Did you mean 'tags'"),
        (TABLE, "tags:words", "After a colon comes one of category"),
        (TABLE, "item", "the item's own id"),
        (TABLE, "tags,TAGS", "'tags' twice"),
        (TABLE, " ,", "names no column"),
        (TABLE, [3], "as names"),
        (TABLE, 3, "as names"),
        (TABLE, "tags:number", r"row 1, column 'tags': 'red\|wool' is no finite number"),
        (column([1.0, 2], [1.0]), "x", "row 2, column 'x': .*length 1, and those above it 2"),
        (column([1.0, 2], [1.0, None]), "x", "row 2.*NaN or infinity"),
        (column([1.0, 2], [1.0, 1e300]), "x", "row 2.*NaN or infinity"),
        (column([[1.0]], [[2.0]]), "x", "not a flat list"),
        (column({"a": 1}, {"a": 2}), "x", "not a flat list"),
        (column("[0.1 0.2 ... 0.9]", ""), "x", "Save the table as Parquet"),
        (column([0.0] * 9000, None), "x", "limit of 8,192"),
        (column("1", "2", "ask"), "x", "row 3.*'ask' is no finite number.*x:category"),
        (column(1, 2, np.inf), "x", "row 3.*'inf' is no finite number"),
        (column("sku-a", "sku-b", ""), "x", "like an id"),
        (column(None, np.nan), "x", "blank for every item"),
        (column("a", "A"), "x", "same for every item"),
        (column(2, 2), "x", "same for every item"),
    ],
)
def test_what_can_be_no_feature_is_refused(table, names, message):
    with pytest.raises(InputError, match=message):
        encoded(table, names)


@pytest.mark.parametrize(
    ("values", "remark"),
    [
        (["a,b", "a,b", "c"], "no such value for 1 of 3 items. Only | separates tags, so 'a,b' is"),
        ([1, 2, None], "(if they are codes, train with x:category). It is blank for 1 of 3 items"),
    ],
)
def test_a_note_says_how_a_column_was_taken(values, remark):
    features = read_items(column(*values), features=["x"]).features
    assert remark in FeatureEncoder.fit(features).notes(features)[0]


def test_a_saved_encoder_encodes_new_items_alike(tmp_path):
    encoder, matrix = encoded(TABLE, NAMES)
    pq.write_table(encoder.to_table(), tmp_path / "encoder")
    saved = FeatureEncoder.from_table(pq.read_table(tmp_path / "encoder"))
    new = TABLE.tail(1).assign(tags="wool|unheard-of", price=10**6).rename(columns=str.upper)
    features = read_items(new, features=saved.names).features
    np.testing.assert_array_equal(saved.encode(features, 1).toarray(), matrix[3:])
    longer = read_items(new.assign(VECTOR=[[1.0, 2, 3]]), features=saved.names).features
    with pytest.raises(InputError, match="length 3, and the model was trained on length 2"):
        saved.encode(longer, 1)


def test_long_vectors_keep_their_cosines_along_the_leading_directions():
    rng = np.random.default_rng(0)
    vectors = 5 + rng.normal(size=(300, 20)) @ rng.normal(size=(20, 200))
    lists = pa.FixedSizeListArray.from_arrays(vectors.ravel(), 200)
    _, matrix = encoded(pa.table({"item": [f"{n:03}" for n in range(300)], "x": lists}), "x")
    centred = vectors - vectors.mean(0)
    centred /= np.linalg.norm(centred, axis=1, keepdims=True)
    assert matrix.shape[1] == MOST_DIRECTIONS
    np.testing.assert_allclose(matrix @ matrix.T, centred @ centred.T, atol=1e-4)
