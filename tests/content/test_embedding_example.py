"""examples/embeddings, with a stand-in for the model and, where it is installed, the model."""

import runpy
import subprocess
import sys
from importlib.util import find_spec

import numpy as np
import pandas as pd
import pytest

from bdecf.data.synthetic import GENRES, synthetic_items
from tests.support import ITEMS, ROOT, ratings, train_briefly

SCRIPT = ROOT / "examples/embeddings/embed_movies.py"
example = runpy.run_path(str(SCRIPT))
COLD = [f"i{item}" for item in range(ITEMS, ITEMS + len(GENRES))]


def movies():
    """As movies.csv has them. The last eight, one of each genre, have no rating."""
    items = synthetic_items(ITEMS + len(GENRES))
    genres = items["title"].str.split().str[0]
    return pd.DataFrame({"movieId": items["item"], "title": items["title"], "genres": genres})


def stand_in(texts):
    return np.array([[genre in text for genre in GENRES] for text in texts], np.float32)


def share_of_favourite_genres(items):
    """How often a user's best cold item is of the genre that they rated most. Chance is 1/8."""
    settings = {"members": {"ease": {"kind": "ease"}, "features": {"kind": "features"}}}
    model = train_briefly(ratings(), None, settings, items=items, item_features="embedding")
    genres = movies().set_index("movieId")["genres"]
    liked = ratings().groupby("user")["item"].agg(lambda ids: genres[ids].mode()[0])
    lists = model.recommend(list(liked.index), k=1, candidates=COLD)
    return np.mean(genres[lists["item"]].to_numpy() == liked[lists["user"]].to_numpy())


def test_both_of_movielens_files_are_described_alike(tmp_path):
    (tmp_path / "movies.dat").write_text("1::Léon (1994)::Crime|Drama\n2::Up::\n", "latin-1")
    (tmp_path / "movies.csv").write_text(
        "movieId,title,genres\n1,Léon (1994),Crime|Drama\n2,Up,(no genres listed)\n", "utf-8"
    )
    for file in tmp_path.iterdir():
        texts = example["describe"](example["read_movies"](file))
        assert texts == ["Léon (1994). Crime, Drama", "Up."]


def test_vectors_in_a_parquet_file_place_cold_items(tmp_path):
    example["embed"](movies(), stand_in).to_parquet(tmp_path / "movies.parquet")
    assert share_of_favourite_genres(tmp_path / "movies.parquet") > 0.4


@pytest.mark.slow
@pytest.mark.skipif(not find_spec("sentence_transformers"), reason="needs sentence-transformers")
def test_the_script_with_the_real_model(tmp_path):
    given, made = tmp_path / "movies.csv", tmp_path / "movies.parquet"
    movies().to_csv(given, index=False)
    subprocess.run([sys.executable, SCRIPT, given, made], check=True)
    assert np.stack(pd.read_parquet(made)["embedding"]).shape == (len(movies()), 384)
    assert share_of_favourite_genres(made) > 0.4
