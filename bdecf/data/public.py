"""Public data sets, by name. To add one, write its parsers and an entry in `PUBLIC_SETS`."""

import hashlib
import html
import os
import zipfile
import zlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import chain, compress
from pathlib import Path

import pyarrow as pa
from pyarrow import csv as arrow_csv

from bdecf.data.items import ItemInfo, read_items
from bdecf.errors import InputError

FOLDER_VARIABLE = "BDECF_DATA"


@dataclass(frozen=True)
class Member:
    """A file in an archive. Its checksum still holds if the archive is packed again."""

    name: str
    sha256: str
    parse: Callable[..., pa.Table]
    # The names and checksums of other files, which `parse` takes after this one.
    companions: tuple[tuple[str, str], ...] = ()


@dataclass(frozen=True)
class PublicSet:
    url: str
    ratings: Member
    items: Member | None = None
    saved_as: str | None = None  # if the address does not end in a telling name

    @property
    def archive(self) -> str:
        return self.saved_as or self.url.rpartition("/")[2]


def _ratings(separator: bytes, *roles: str, header_lines: int = 0) -> Callable[[bytes], pa.Table]:
    return lambda content: arrow_csv.read_csv(
        pa.BufferReader(content.replace(separator, b"\t")),
        arrow_csv.ReadOptions(column_names=["user", "item", *roles], skip_rows=header_lines),
        arrow_csv.ParseOptions(delimiter="\t"),
    )


def _fields(content: bytes, encoding: str, separator: str) -> list[list[str]]:
    return [line.decode(encoding).split(separator) for line in content.splitlines()]


def _described(rows: Iterable[tuple[str, str, Iterable[str]]]) -> pa.Table:
    """An item table from each item's id, title and genres."""
    return pa.Table.from_pylist(
        [{"item": id_, "title": title, "text": " ".join([title, *g])} for id_, title, g in rows]
    )


# The order of the flags that end each line of u.item, after the one for "unknown".
_ML_100K_GENRES = (
    "Action Adventure Animation Children's Comedy Crime Documentary Drama Fantasy Film-Noir "
    "Horror Musical Mystery Romance Sci-Fi Thriller War Western"
)


def _ml_100k_items(content: bytes) -> pa.Table:
    genres, rows = _ML_100K_GENRES.split(), _fields(content, "latin-1", "|")
    return _described((row[0], row[1], compress(genres, map(int, row[6:]))) for row in rows)


def _ml_1m_items(content: bytes) -> pa.Table:
    rows = _fields(content, "latin-1", "::")
    return _described((id_, title, genres.split("|")) for id_, title, genres in rows)


def _anime_items(content: bytes) -> pa.Table:
    # The names were scraped from web pages, and keep their character references.
    rows = _fields(content, "utf-8", "\t")[1:]
    return _described((row[0], html.unescape(row[1]), row[2].split(", ")) for row in rows)


def _libraries(content: bytes) -> pa.Table:
    """Line n is user n's library: a count, and then the items."""
    libraries = [line.split()[1:] for line in content.decode().splitlines()]
    users = [str(user) for user, library in enumerate(libraries) for _ in library]
    return pa.table({"user": users, "item": list(chain.from_iterable(libraries))})


def _bags_of_words(content: bytes, vocabulary: bytes) -> pa.Table:
    """Line n is item n's bag: a count, and then `word:times` for each word."""
    words = vocabulary.decode().splitlines()
    texts = []
    for line in content.decode().splitlines():
        pairs = (map(int, entry.split(":")) for entry in line.split()[1:])
        texts.append(" ".join(words[word] for word, times in pairs for _ in range(times)))
    return pa.table({"item": list(map(str, range(len(texts)))), "text": texts})


_GROUPLENS = "https://files.grouplens.org/datasets/movielens"
_CASEREC = (
    "https://raw.githubusercontent.com/caserec/Datasets-for-Recommender-Systems/"
    "4180b4dc4103452c591a1718560d29bdf1f48540/Processed%20Datasets"
)

PUBLIC_SETS: dict[str, PublicSet] = {
    "ml-100k": PublicSet(
        f"{_GROUPLENS}/ml-100k.zip",
        Member(
            "ml-100k/u.data",
            "06416e597f82b7342361e41163890c81036900f418ad91315590814211dca490",
            _ratings(b"\t", "rating", "timestamp"),
        ),
        Member(
            "ml-100k/u.item",
            "553841ebc7de3a0fd0d6b62a204ea30c1e651aacfb2814c7a6584ac52f2c5701",
            _ml_100k_items,
        ),
    ),
    "ml-1m": PublicSet(
        f"{_GROUPLENS}/ml-1m.zip",
        Member(
            "ml-1m/ratings.dat",
            "506d64ca44484487c11dc2d9a28de5c54948213e6b96285e298afe28d6ea4e0f",
            _ratings(b"::", "rating", "timestamp"),
        ),
        Member(
            "ml-1m/movies.dat",
            "0140fc2356357c1a851d0f52e893a1e4d3696df632c4141cea8d5bc3d621f0b9",
            _ml_1m_items,
        ),
    ),
    "anime": PublicSet(
        f"{_CASEREC}/Anime/anime.zip",
        Member(
            "anime/anime_ratings.dat",
            "30e4172121bc511b97155a8812a0fbfd0c72015adfd0e56e92fdb53d4741886b",
            _ratings(b"\t", "rating", header_lines=1),
        ),
        Member(
            "anime/anime_info.dat",
            "1fbbadd4cc02276e4119062810835a3a6930d40ed1bd7d32df8d867731cc518b",
            _anime_items,
        ),
    ),
    # Its item file has ragged rows and ids that look misaligned, so it is left out.
    "book-crossing": PublicSet(
        f"{_CASEREC}/BookCrossing/book_crossing.zip",
        Member(
            "book_crossing/book_ratings.dat",
            "703c6efadfee9bd790354b230fe948c61f246ba5e3642c67ace96501de6667b3",
            _ratings(b"\t", "rating", header_lines=1),
        ),
    ),
    "citeulike-t": PublicSet(
        "https://github.com/js05212/citeulike-t/archive/"
        "5bef3fb6c4b1602bdba4273981eec7d60de05d57.zip",
        Member(
            "citeulike-t/users.dat",
            "02d5d429b2c0362e0ed79f6ef204666b4092563d21493abf4dfb521e8a7078bf",
            _libraries,
        ),
        Member(
            "citeulike-t/mult.dat",
            "5ed81e6fdbf8d475122d4a18d622202571ac80f27be017e194a1957da585283d",
            _bags_of_words,
            (
                (
                    "citeulike-t/vocabulary.dat",
                    "d58f0e6ce40da9e57c7ad6bbb2d0f1351730e3ecfcbbdf14eec07d493ce539e1",
                ),
            ),
        ),
        saved_as="citeulike-t.zip",
    ),
}


def is_public(source: object) -> bool:
    """Whether a source names a public set. The user's own data of that name comes first."""
    if not isinstance(source, str | Path) or str(source) not in PUBLIC_SETS:
        return False
    # Any other folder of that name is the unpacked archive, or a run trained on the set.
    return not (Path(source).is_file() or any(Path(source).glob("*.parquet")))


def public_ratings(name: str) -> pa.Table:
    public_set = PUBLIC_SETS[name]
    return _read(public_set, public_set.ratings)


def public_items(name: str) -> ItemInfo | None:
    """Titles and text, as far as the set has them. None if it has neither, or is no set."""
    public_set = PUBLIC_SETS[str(name)] if is_public(name) else None
    if public_set is None or public_set.items is None:
        return None
    return read_items(_read(public_set, public_set.items))


def _read(public_set: PublicSet, member: Member) -> pa.Table:
    files = [(member.name, member.sha256), *member.companions]
    return member.parse(*(_checked_file(public_set, *file) for file in files))


def _checked_file(public_set: PublicSet, name: str, sha256: str) -> bytes:
    folder = os.environ.get(FOLDER_VARIABLE)
    supplied = Path(folder or "", public_set.archive).expanduser()
    path = supplied if folder and supplied.is_file() else _download(public_set)
    try:
        with zipfile.ZipFile(path) as archive:
            # GitHub names an archive's top folder after the commit, so any name will do.
            inside = {entry.partition("/")[2]: entry for entry in archive.namelist()}
            found = name if name in archive.namelist() else inside[name.partition("/")[2]]
            content = archive.read(found)
    except (OSError, EOFError, KeyError, zipfile.BadZipFile, zlib.error):
        problem = f"it has no readable {name}"
    else:
        if hashlib.sha256(content).hexdigest() == sha256:
            return content
        problem = f"{name} has the wrong checksum"
    if path != supplied:
        # A bad download left in the cache would fail every later attempt too.
        path.unlink(missing_ok=True)
    raise InputError(f"{path} is not the published archive: {problem}. {_advice(public_set)}")


def _download(public_set: PublicSet) -> Path:
    # Imported here because it brings in an HTTP stack, which most commands never need.
    import pooch

    cache = pooch.create(pooch.os_cache("bdecf"), base_url="", registry={public_set.archive: None})
    cache.urls[public_set.archive] = public_set.url
    try:
        return Path(cache.fetch(public_set.archive))
    except OSError as error:
        raise InputError(
            f"Could not download {public_set.archive} ({type(error).__name__}). "
            f"{_advice(public_set)}"
        ) from error


def _advice(public_set: PublicSet) -> str:
    return f"Fetch {public_set.url} into a folder, and set {FOLDER_VARIABLE} to that folder."
