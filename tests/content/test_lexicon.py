import subprocess
import sys

import numpy as np
import pytest

from bdecf.data.content import Lexicon


def test_the_most_widely_used_words_are_kept_and_counted():
    texts = ["The cat, the CAT and the dog", "cat eel eel eel eel", "dog"]
    lexicon = Lexicon.fit(texts, max_words=2)
    assert lexicon.words == ["cat", "dog"]
    counts = Lexicon(lexicon.words).count(texts)
    assert counts.dtype == np.float32
    assert counts.toarray().tolist() == [[2, 1], [1, 0], [0, 1]]


@pytest.mark.parametrize("texts", [[], ["", ""], ["the", " ?! "]])
def test_texts_without_words_give_no_columns(texts):
    assert Lexicon.fit(texts).count(["some text", ""]).shape == (2, 0)


@pytest.mark.parametrize(
    ("text", "word"),
    [
        ("深度学习推荐系统", "学习"),
        ("これは猫です", "猫"),
        ("ภาษาไทยง่าย", "ไท"),
        ("新しいiPhoneケース", "iphone"),
        ("Война и МИР", "мир"),
        ("हिन्दी किताब", "किताब"),
        ("Le\u0301on", "léon"),
    ],
)
def test_other_scripts(text, word):
    lexicon = Lexicon.fit([text, ""])
    assert lexicon.count([text, ""]).toarray()[:, lexicon.words.index(word)].tolist() == [1, 0]


def test_a_saved_lexicon_loads_without_scikit_learn():
    program = "import sys, bdecf.data.content as c; c.Lexicon([]); exit('sklearn' in sys.modules)"
    subprocess.run([sys.executable, "-c", program], check=True)
