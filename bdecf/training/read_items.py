"""The items' part of the read stage: the table, and what the members take of it."""

from dataclasses import dataclass, field

import numpy as np
from scipy import sparse

from bdecf.config.run import Config
from bdecf.data.content import Lexicon
from bdecf.data.features import FeatureEncoder, has_content
from bdecf.data.items import ItemInfo, read_items
from bdecf.data.vocabulary import Vocabulary
from bdecf.errors import InputError
from bdecf.io.reading import ReadOptions, Source
from bdecf.io.reading.options import for_item_files
from bdecf.io.reading.raw import counted, shown
from bdecf.members.kinds import needs_features, reads_text


@dataclass(frozen=True, eq=False)
class Catalogue:
    """The rated items and, after them, any others that a member can score."""

    items: Vocabulary
    lexicon: Lexicon | None = None
    content: sparse.csr_array | None = None  # items × words
    encoder: FeatureEncoder | None = None
    features: sparse.csr_array | None = None  # items × features
    identity: list[str] = field(default_factory=list)  # for the run's fingerprint


def read_item_table(
    source: Source,
    options: ReadOptions,
    features: tuple[str, ...],
    rated: Vocabulary,
    notes: list[str],
) -> ItemInfo:
    info = read_items(source, for_item_files(options), features)
    absent = rated.ids.filter(Vocabulary(info.ids).nums(rated.ids) < 0)
    if len(absent) == len(rated):
        raise InputError(
            f"No id in --items is an item of the ratings: it has {shown(info.ids[0])}, and they "
            f"have {shown(absent[0])}. Ids are exact text, so leading zeros and case count."
        )
    notes += [f"--items: {note}" for note in info.notes]
    if len(absent):
        notes.append(
            f"--items lacks {len(absent):,} of the {len(rated):,} rated items, "
            f"such as {shown(absent[0])}."
        )
    return info


def make_catalogue(
    info: ItemInfo, rated: Vocabulary, config: Config, notes: list[str]
) -> Catalogue:
    lexicon = _lexicon(info) if wants_text(config) else None
    by_features = bool(info.features) and scores_by_features(config)
    items = rated.extended(info.ids) if lexicon or by_features else rated
    content, identity = None, []
    if lexicon is not None:
        texts = info.aligned(info.texts, items).to_pylist()
        content, identity = lexicon.count(texts), [*items.ids.to_pylist(), *texts]
    if not info.features:
        return Catalogue(items, lexicon, content, identity=identity)

    if not (by_features or config.learners):
        raise InputError(
            "No member of this run reads --item-features. Add a Bayesian learner or, for "
            "ranking, a member of the kind `features`."
        )
    if not by_features and config.objective == "ranking":
        notes.append("No member has the kind `features`, so features do not place unrated items.")
    encoder = FeatureEncoder.fit(info.features)
    features = encoder.encode(info.features_of(items.ids), len(items))
    if not features[: len(rated)].nnz:
        raise InputError("No rated item has any of the --item-features, so they teach nothing.")
    notes += encoder.notes(info.features)
    if by_features:
        described = has_content(content, features)[len(rated) :]
        if lost := int(np.count_nonzero(~described)):
            notes.append(f"Nothing describes {counted(lost, 'unrated item')}, which no list shows.")
    identity += [*items.ids.to_pylist(), *encoder.names, info.features_digest()]
    return Catalogue(items, lexicon, content, encoder, features, identity)


def wants_text(config: Config) -> bool:
    return config.objective == "ranking" and any(map(reads_text, config.members.values()))


def scores_by_features(config: Config) -> bool:
    return config.objective == "ranking" and any(map(needs_features, config.members.values()))


def _lexicon(info: ItemInfo) -> Lexicon | None:
    """None if the items have no words."""
    if info.texts is None or not len(info.texts):
        return None
    lexicon = Lexicon.fit(info.texts.to_pylist())
    return lexicon if lexicon.words else None
