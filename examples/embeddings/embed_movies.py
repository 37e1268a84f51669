"""Turn MovieLens titles and genres into vectors that `bdecf train --item-features` takes.

python embed_movies.py ml-latest-small/movies.csv movies.parquet
"""

import argparse
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
Encode = Callable[[list[str]], np.ndarray]  # one row for each text


def read_movies(path: Path) -> pd.DataFrame:
    """Either movies.csv, or the movies.dat of ML-1M."""
    if path.suffix == ".dat":
        names = ["movieId", "title", "genres"]
        return pd.read_csv(path, sep="::", names=names, encoding="latin-1", engine="python")
    return pd.read_csv(path)


def describe(movies: pd.DataFrame) -> list[str]:
    """Such as "Heat (1995). Action, Crime"."""
    genres = movies["genres"].fillna("").replace("(no genres listed)", "").str.replace("|", ", ")
    return (movies["title"] + ". " + genres).str.strip().tolist()


def load_encoder(model: str = MODEL) -> Encode:
    from sentence_transformers import SentenceTransformer

    return SentenceTransformer(model).encode


def embed(movies: pd.DataFrame, encode: Encode) -> pd.DataFrame:
    """The table with the column `embedding`, which holds one vector in each cell."""
    return movies.assign(embedding=list(encode(describe(movies))))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("movies", type=Path, help="movies.csv or movies.dat")
    parser.add_argument("out", type=Path, help="the Parquet file to write")
    parser.add_argument("--model", default=MODEL, help="a model's name on the hub, or its folder")
    arguments = parser.parse_args()
    embed(read_movies(arguments.movies), load_encoder(arguments.model)).to_parquet(arguments.out)


if __name__ == "__main__":
    main()
