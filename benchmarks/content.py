"""Content members on citeulike-t, and item features beside them on ML-100K."""

import io
import runpy
import zipfile
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import typer
from measuring import at_ten, emit
from scipy import sparse
from sklearn.feature_extraction.text import TfidfVectorizer

from bdecf.config.loading import from_layers, read_preset
from bdecf.data.interactions import Interactions
from bdecf.data.public import public_items
from bdecf.data.reading import read_dataset
from bdecf.distributed.start import open_workers
from bdecf.evaluation.ranks import rank_among, ranking_metrics
from bdecf.members.forms import sorted_top
from bdecf.model.members import Members
from bdecf.model.model import Model
from bdecf.model.ranker import Ranker
from bdecf.model.scores import MemberScores
from bdecf.training.fit import fit_all
from bdecf.training.folds import Fold, Plan
from bdecf.training.progress import Progress
from bdecf.training.read import prepare
from bdecf.training.run import run_training
from bdecf.training.run_folder import RunFolder
from bdecf.training.sources import Sources

app = typer.Typer(help=__doc__, add_completion=False)
NAME = "citeulike-t"
CUTOFFS = (50, 100, 150, 200, 250, 300)
# Two of the default's ten learners, which keeps a run to minutes on two cores.
MEMBERS = ("gaussian-1", "laplace-2", "ease", "als", "neighbours", "nearest", "cdl", "tfidf")
ALONE = {
    "als": {"kind": "als", "factors": 64, "l2": 10, "confidence": 40},
    "lda": {"kind": "lda"},
    "cdl": {"kind": "cdl"},
    "tfidf": {"kind": "tfidf"},
}
CONTENT = ("cdl", "tfidf")
EXAMPLE = Path(__file__).parent.parent / "examples/embeddings/embed_movies.py"
# The content members, and the --item-features.
DESCRIPTIONS = {
    "tfidf": (("tfidf",), ()),
    "embedding": (("features",), ("embedding",)),
}


def catalogue() -> pd.DataFrame:
    items = public_items(NAME)
    assert items is not None and items.texts is not None
    return pd.DataFrame({"item": items.ids.to_pandas(), "text": items.texts.to_pandas()})


def libraries(name: str = NAME) -> pd.DataFrame:
    dataset = read_dataset(name)
    users, items = dataset.users.take(dataset.user_nums), dataset.items.take(dataset.item_nums)
    return pd.DataFrame({"user": users.to_pandas(), "item": items.to_pandas()})


def train(ratings: pd.DataFrame, run: Path, without: tuple[str, ...] = (), **more: Any) -> Model:
    default = read_preset("default")["members"]
    members = {name: default[name] for name in MEMBERS if name not in without}
    layer = {"members": members, "test": False, "split": "last-item"}
    layer["evaluation"] = {"catalogue_rows": 1000}
    inputs = prepare(Sources(ratings, catalogue()), from_layers([layer], more))
    with open_workers(None, None) as workers:
        return run_training(inputs, RunFolder(run), lambda: nullcontext(workers), Progress())


def scores(model: Model, users: np.ndarray, items: np.ndarray) -> dict[str, np.ndarray]:
    """Each model's scores for a row of items for each user."""
    parts = []
    for batch in model.ensemble.members.batches(len(users)):
        found = Ranker(model.ensemble, model.rows.select(users[batch])).predict(items[batch])
        parts.append(np.concatenate([found.score[None], found.members]))
    return dict(zip(["ensemble", *model.config.members], np.concatenate(parts, 1), strict=True))


def hide_items(
    ratings: pd.DataFrame, items: pd.Series, rng: np.random.Generator
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The ratings less those of a tenth of the items, and a row of hidden items for each user.

    The first in a row is the user's own, and the other 100 are not.
    """
    hidden = items.sample(frac=0.1, random_state=rng)
    kept, held = ratings[~ratings["item"].isin(hidden)], ratings[ratings["item"].isin(hidden)]
    own = held[held["user"].isin(kept["user"])].groupby("user")["item"].agg(list)
    own, pool = own[own.map(len) <= len(hidden) - 100], hidden.to_numpy(str)
    rows = [[rng.choice(x), *rng.choice(np.setdiff1d(pool, x), 100, False)] for x in own]
    return kept, pd.DataFrame(rows, own.index)


def numbered(model: Model, cases: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    items = model.items.nums(cases.to_numpy().ravel().tolist())
    return model.users.nums(cases.index), items.reshape(cases.shape)


def first_among(scores: np.ndarray) -> np.ndarray:
    """The rank of each row's first item."""
    return rank_among(scores[:, 0], scores[:, 1:], np.ones(100))


@app.command()
def cold(out: Path, seed: int = 0) -> None:
    """A tenth of the items are hidden. One of a user's is ranked against 100 others of them."""
    texts = catalogue()
    kept, cases = hide_items(libraries(), texts["item"], np.random.default_rng(seed))
    model = train(kept, out / "cold")
    users, items = numbered(model, cases)

    by_item = texts.set_index("item")["text"][model.items.ids.to_pylist()]
    vectors = sparse.csr_array(TfidfVectorizer().fit_transform(by_item))
    profiles = model.rows.select(users).to_csr() @ vectors
    cosines = [(profiles * vectors[column]).sum(axis=1) for column in items.T]
    found = scores(model, users, items) | {"TF-IDF cosine": np.transpose(cosines)}
    for name in ("ensemble", *CONTENT, "TF-IDF cosine"):
        ranks = first_among(found[name])
        emit("cold", model=name, users=len(users), **at_ten(ranking_metrics(ranks)))


def embedded_movies() -> pd.DataFrame:
    """ML-100K's titles and genres as text, as tags, and as the example's vectors."""
    info, example = public_items("ml-100k"), runpy.run_path(str(EXAMPLE))
    assert info is not None
    movies = pa.table({"item": info.ids, "title": info.titles, "text": info.texts}).to_pandas()
    pairs = zip(movies["title"], movies["text"], strict=True)
    movies["genres"] = ["|".join(text.removeprefix(title).split()) for title, text in pairs]
    return example["embed"](movies, example["load_encoder"]())


@app.command()
def embeddings(out: Path, seeds: int = 3) -> None:
    """As `cold`, on ML-100K, by what describes the items. It needs sentence-transformers."""
    movies, ratings = embedded_movies(), libraries("ml-100k")
    for name, (kinds, features) in DESCRIPTIONS.items():
        by_seed = []
        for seed in range(seeds):
            kept, cases = hide_items(ratings, movies["item"], np.random.default_rng(seed))
            members = {kind: {"kind": kind} for kind in ("ease", *kinds)}
            config = from_layers([{"members": members, "test": False, "seed": seed}])
            inputs = prepare(Sources(kept, movies, item_features=features), config)
            run = RunFolder(out / f"{name}-{seed}")
            model = run_training(inputs, run, partial(open_workers, None, 0), Progress())
            by_seed.append(first_among(scores(model, *numbered(model, cases))["ensemble"]))
            emit("embeddings", model=name, seed=seed, **at_ten(ranking_metrics(by_seed[-1])))
        ranks = np.concatenate(by_seed)
        emit("embeddings", model=name, cases=len(ranks), **at_ten(ranking_metrics(ranks)))


@app.command()
def warm(out: Path) -> None:
    """Leave one out, with the content members and without."""
    for name, without in {"with-content": (), "without-content": CONTENT}.items():
        train(libraries(), out / name, without, test=True)
        test = RunFolder(out / name).read_metrics()["test"]
        emit("warm", model=name, **at_ten(test["sampled"]["ensemble"]))


def longest_lists(members: Members, rows: Interactions) -> dict[str, np.ndarray]:
    """Of each member, and of their mean."""
    lists: dict[str, list[np.ndarray]] = {name: [] for name in (*members.names, "their mean")}
    for batch in members.batches(rows.n_users):
        scored = MemberScores(members, rows.select(batch))
        tables = [*(table for _, table in scored.tables()), scored.keys]
        for own, table in zip(lists.values(), tables, strict=True):
            own.append(sorted_top(np.where(scored.pool.weights > 0, table, -np.inf), CUTOFFS[-1]))
    return {name: np.concatenate(parts) for name, parts in lists.items()}


@app.command()
def recall(archive: Path, out: Path, p: int, users: int = 1000) -> None:
    """On the split with up to P training items for each user, from citeulike-t.zip."""

    def read(part: str) -> pd.DataFrame:
        with zipfile.ZipFile(archive) as files:
            lines = io.TextIOWrapper(files.open(f"{NAME}/splits/cf-{part}-{p}-users.dat"))
            pairs = [(str(n), item) for n, line in enumerate(lines) for item in line.split()[1:]]
        return pd.DataFrame(pairs, columns=["user", "item"])

    ratings, wanted = read("train"), read("test").groupby("user")["item"].agg(list)
    wanted = wanted.sample(min(users, len(wanted)), random_state=0)
    inputs = prepare(
        Sources(ratings, catalogue()), from_layers([{"members": ALONE, "test": False}])
    )
    rows = inputs.train.select(inputs.users.nums(wanted.index))

    def report(name: str, lists: np.ndarray) -> None:
        shares = [
            np.isin(listed, inputs.items.nums(ids)).cumsum() / len(ids)
            for listed, ids in zip(lists, wanted, strict=True)
        ]
        curve = np.mean(shares, axis=0)
        emit("recall", p=p, model=name, **{f"@{k}": round(curve[k - 1], 3) for k in CUTOFFS})

    # Each member alone is fitted to every training row, as the published protocol has it.
    whole = Plan([Fold("whole", inputs.population)], [])
    with open_workers(None, None) as workers:
        fits = fit_all(inputs, whole, out / "fits", out / "events", workers, Progress())
    weights = {name: [fit.weights] for (name, _), fit in fits.items()}
    members = Members(inputs.config, weights, inputs.train.item_counts, exact=True)
    for name, lists in longest_lists(members, rows).items():
        report(name, lists)
    if p > 1:  # a stack learns from users who have a rating to spare
        ensemble = train(ratings, out / f"p{p}").ensemble
        batches = ensemble.members.batches(rows.n_users, masked=True)
        found = [Ranker(ensemble, rows.select(x)).top_k(CUTOFFS[-1]).items for x in batches]
        report("ensemble", np.concatenate(found))


if __name__ == "__main__":
    app()
