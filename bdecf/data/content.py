"""Items' text as a bag of words."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

# Scripts that put no space between words: Thai, Lao, Myanmar, Khmer, kana and Han. Hangul has
# spaces, but joins particles to its words, so it gains from the same treatment.
_UNSPACED = re.compile(
    "([\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3005-\u3007\u3040-\u30ff\u3400-\u9fff"
    "\uac00-\ud7af\U00020000-\U000323af]+)"
)


@dataclass(frozen=True)
class Lexicon:
    """The words that count, in the order of their columns.

    >>> lexicon = Lexicon.fit(["Red fish, blue fish", ""])
    >>> lexicon.words
    ['blue', 'fish', 'red']
    >>> lexicon.count(["One fish, two FISH"]).toarray().tolist()
    [[0.0, 2.0, 0.0]]
    """

    words: list[str]

    @classmethod
    def fit(cls, texts: Sequence[str], max_words: int = 8000) -> "Lexicon":
        """Keep the words that most texts use, less English stop words."""
        # Imported here because it takes a second, and a model without content never needs it.
        from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS, CountVectorizer

        def terms(text: str) -> set[str]:
            return set(_terms(text)) - ENGLISH_STOP_WORDS

        plain = _plain(texts)
        if not any(map(terms, plain)):
            return cls([])
        vectorizer = CountVectorizer(analyzer=terms)
        usage = np.bincount(vectorizer.fit_transform(plain).indices)
        # Its own max_features breaks ties by an unstable sort, which varies between CPUs.
        kept = np.sort(np.argsort(-usage, kind="stable")[:max_words])
        return cls(vectorizer.get_feature_names_out()[kept].tolist())

    def count(self, texts: Sequence[str]) -> sparse.csr_array:
        """Texts × words, in float32. Words outside the lexicon are passed over."""
        if not self.words or not len(texts):
            return sparse.csr_array((len(texts), len(self.words)), dtype=np.float32)
        from sklearn.feature_extraction.text import CountVectorizer

        vectorizer = CountVectorizer(analyzer=_terms, vocabulary=self.words, dtype=np.float32)
        return sparse.csr_array(vectorizer.transform(_plain(texts)))


def _plain(texts: Sequence[str]) -> list[str]:
    """Texts in one case and one Unicode form, with a space for all that is not part of a word."""
    folded = [unicodedata.normalize("NFKC", text or "").casefold() for text in texts]
    # Python's \w leaves out combining marks, and so would cut Indic words at every vowel.
    spaced = pc.replace_substring_regex(pa.array(folded, pa.large_string()), r"[^\pL\pM\pN]+", " ")
    return spaced.to_pylist()


def _terms(text: str) -> Iterator[str]:
    """Words of two characters or more; of an unspaced script, each character and each pair."""
    for place, run in enumerate(_UNSPACED.split(text)):
        if place % 2:
            yield from run
            yield from map("".join, pairwise(run))
        else:
            yield from (word for word in run.split() if len(word) > 1)
