import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from keras_preprocessing.text import Tokenizer
from sklearn.feature_extraction.text import CountVectorizer

from quora_kernel.data import statistics
from quora_kernel.data.tokens import keep_frequent, tokenize

AWKWARD = "abAB12 _'?\t\n\x1c\xa0\xe9\u0130\u03a3\u4e2d\U0001f600"
TEXTS = st.lists(st.text(AWKWARD, max_size=20) | st.text(max_size=8), min_size=1, max_size=12)


def spaced(text):
    return " ".join("".join(char if char.isalnum() else f" {char} " for char in text).split())


def sequences(corpus):
    return [part.tolist() for part in np.split(corpus.tokens, corpus.offsets[1:-1])]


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
    corpus = keep_frequent(tokenize(["a b a", "c b a", "c c c d"]), training_rows=2, limit=2)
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
        blocks, _ = statistics.count_statistics(texts, tokenize(texts))
    assert (
        np.vstack([block.toarray() for block in blocks]).tolist()
        == np.hstack([counts, characters]).tolist()
    )


def test_statistics_are_standardised_logarithms():
    texts = ["a" * 90_000, "A b", "", "b b b?"]
    scaled, _ = statistics.question_statistics(texts, tokenize(texts))
    characters = np.log1p([90_000, 3, 0, 6])
    assert scaled[:, 2] == pytest.approx(
        (characters - characters.mean()) / characters.std(), abs=2e-3
    )
