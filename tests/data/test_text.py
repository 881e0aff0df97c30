from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from keras_preprocessing.text import Tokenizer
from sklearn.feature_extraction.text import CountVectorizer

from quora_kernel.data import statistics
from quora_kernel.data.features import Offsets, Tokens
from quora_kernel.data.lexicon import Lexicon, Words
from quora_kernel.data.packing import packed
from quora_kernel.data.texts import Texts
from quora_kernel.data.tokens import tokenize

AWKWARD = "abAB12 _'?\t\n\x1c\xa0\xe9\u0130\u03a3\U0001f600"
SPACED_SCRIPTS = st.characters(max_codepoint=0x52F, exclude_categories=["M"])
TEXTS = st.lists(
    st.text(AWKWARD, max_size=20) | st.text(SPACED_SCRIPTS, max_size=8), min_size=1, max_size=12
)


def spaced(text):
    return " ".join("".join(char if char.isalnum() else f" {char} " for char in text).split())


def sequences(corpus):
    return [part.tolist() for part in np.split(corpus.tokens, corpus.offsets[1:-1])]


def fitted(one, texts, **fitting):
    """What an input makes of the texts that it was fitted to."""
    texts = Texts(texts, tokenize(texts), {})
    lexicon = Lexicon({"words": packed(texts.corpus.words)}, ())
    one.fit(texts, lexicon, SimpleNamespace(**fitting))
    return one.transform(texts, Words(texts.corpus.words, lexicon))


@given(TEXTS)
def test_ids_equal_those_of_keras(texts):
    keras, corpus = Tokenizer(filters="", lower=False), tokenize(texts)
    keras.fit_on_texts(map(spaced, texts))
    assert corpus.words == ["", *keras.word_index]
    assert sequences(corpus) == keras.texts_to_sequences(map(spaced, texts))


def test_punctuation_is_split_off_and_case_and_accents_stay():
    corpus = tokenize(["Isn't Pok\xe9mon_2 OK??"])
    assert [corpus.words[token] for token in corpus.tokens] == [
        "Isn",
        "'",
        "t",
        "Pok\xe9mon",
        "_",
        "2",
        "OK",
        "?",
        "?",
    ]


def test_a_capped_vocabulary_counts_training_rows_only():
    texts = ["a b a", "c b a", "c c c d"]
    tokens, offsets = (fitted(kind(2), texts, training_rows=2) for kind in (Tokens, Offsets))
    corpus = tokenize(texts)._replace(tokens=tokens[: offsets[-1]], offsets=offsets)
    assert [[corpus.words[token] for token in row] for row in sequences(corpus)] == [
        ["a", "b", "a"],
        ["b", "a"],
        [],
    ]


@given(TEXTS)
def test_statistics_equal_plain_counts_and_countvectorizer(texts):
    texts = [*texts, "a", "a", "a"]
    words = [spaced(text).split() for text in texts]
    counts = [
        (len(w), len(set(w)), len(t), sum(map(str.isupper, t)))
        for w, t in zip(words, texts, strict=True)
    ]
    characters = CountVectorizer(analyzer="char", min_df=0.2).fit_transform(texts).toarray()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(statistics, "STATISTICS_BLOCK", 3)
        patch.setattr(statistics, "RAREST_CHARACTER", 0.2)
        scaled = fitted(statistics.Statistics(), texts)
    logarithms = np.log1p(np.hstack([counts, characters]))
    expected = (logarithms - logarithms.mean(0)) / logarithms.std(0).clip(0.01)
    assert scaled == pytest.approx(expected, abs=5e-3)


def test_statistics_are_standardised_logarithms():
    texts = ["a" * 90_000, "A b", "", "b b b?"]
    scaled = fitted(statistics.Statistics(), texts)
    characters = np.log1p([90_000, 3, 0, 6])
    assert scaled[:, 2] == pytest.approx(
        (characters - characters.mean()) / characters.std(), abs=2e-3
    )


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("हिन्दी किताब?", ["हिन्दी", "किताब", "?"]),
        ("我爱Python3和猫", ["我", "爱", "Python3", "和", "猫"]),
        ("น้ำดี", ["น้", "ำ", "ดี"]),
    ],
)
def test_marks_belong_to_their_word_and_scripts_without_spaces_go_by_character(text, words):
    corpus = tokenize([text])
    assert [corpus.words[token] for token in corpus.tokens] == words
