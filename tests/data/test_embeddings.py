from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.decomposition import PCA

from quora_kernel.data.embedding import FileBlock, FlagBlock, blocks_of
from quora_kernel.data.lexicon import Lexicon, Words
from quora_kernel.data.look_up import look_up, one_edit_away, wanted_keys
from quora_kernel.data.packing import packed, subwords_of
from quora_kernel.data.texts import Texts
from quora_kernel.data.tokens import tokenize
from quora_kernel.options.fasttext import train_fasttext
from quora_kernel.options.narrowing import NarrowBlock, principal_axes
from quora_kernel.options.synonyms import nearest_words
from quora_kernel.runtime.clock import Clock
from quora_kernel.runtime.errors import KernelError
from quora_kernel.tasks.other_data import read_questions
from quora_kernel.workbench.catalogue import load_recipe
from tests.data.test_vector_files import put


def found(words, keys, steps):
    keys = [key for key in keys if key.lower() in wanted_keys(words, steps)]
    rows = look_up(words, keys, steps)
    return {word: keys[row] if row >= 0 else None for word, row in zip(words, rows, strict=True)}


def test_the_first_places_chain():
    expected = {
        "Dog": "Dog",
        "cities": "city",
        "box": "boxes",
        "Cats": "Cat",
        "buses": "bus",
        "pony": "ponies",
        "PARIS": "paris",
        "na\xefve": "nave",
        "zebra": None,
        "?": None,
    }
    keys = ["dog", "Dog", "city", "boxes", "cats", "Cat", "bus", "ponies", "paris", "nave"]
    assert found(list(expected), keys, ("exact", "number", "lower", "plain")) == expected


def test_spelling_prefers_frequent_words_and_spares_numbers_and_short_or_huge_words():
    expected = {
        "horse": "horse",
        "house": "house",
        "cat": "cat",
        "2018": "2018",
        "QUORA": "Quora",
        "hoase": "horse",
        "Housse": "house",
        "quor": "Quora",
        "cot": None,
        "2019": None,
        "hosue": None,
        "horse" * 20_000: None,
    }
    keys = ["house", "horse", "cat", "2018", "Quora", "quora"]
    assert found(list(expected), keys, ("exact", "any-case", "one-edit")) == expected


def levenshtein(a, b):
    if not a or not b:
        return len(a + b)
    if a[0] == b[0]:
        return levenshtein(a[1:], b[1:])
    return 1 + min(levenshtein(a[1:], b), levenshtein(a, b[1:]), levenshtein(a[1:], b[1:]))


WORDS = st.lists(st.text("ab\xe9", min_size=1, max_size=4), max_size=8, unique=True)


@given(WORDS, WORDS)
def test_one_edit_equals_a_plain_search(wrong, known):
    near = [
        [index for index, other in enumerate(known) if levenshtein(word, other) <= 1]
        for word in wrong
    ]
    assert one_edit_away(wrong, known) == [min(indices, default=-1) for indices in near]


def test_flags():
    words = ["", "NASA", "Paris", "McCoy", "cat", "I"]
    rows = np.array([-1, 0, 1, -1, 2, 3])
    seen = SimpleNamespace(words=words, ids=range(6), rows=lambda *_: rows)
    flags = FlagBlock(("glove",), ("exact",)).transform(None, seen)
    assert flags.tolist() == [
        [0, 0, 0, 0],
        [1, 1, 0, 0],
        [0, 1, 1, 0],
        [0, 1, 0, 1],
        [0, 0, 0, 0],
        [1, 1, 1, 0],
    ]


@pytest.fixture
def file_block(tmp_path):
    put(tmp_path, "glove", b"both 1 2\nfirst 3 4\n")
    put(tmp_path, "paragram", b"both 11 22\nsecond 5 6\n")
    put(tmp_path, "wiki-news", b"unheard 1 2 3\n")
    texts = Texts([], tokenize(["both first second neither nor"]), {})

    def table_of(block):
        lexicon = Lexicon({"words": packed(texts.corpus.words)}, {"exact"})
        block.fit(texts, lexicon, SimpleNamespace(folder=tmp_path, clock=Clock()))
        return block.transform(texts, Words(texts.corpus.words, lexicon))

    return table_of


def test_a_weighted_sum_gives_a_missing_files_weight_to_the_other(file_block):
    table = file_block(FileBlock(("glove", "paragram"), (0.7, 0.3), ("exact",), "zero"))
    assert table.tolist() == [[0, 0], [4, 8], [3, 4], [5, 6], [0, 0], [0, 0]]


@pytest.mark.parametrize(("unknown", "distinct"), [("shared", 1), ("noise", 3)])
def test_unknown_words_get_random_vectors(file_block, unknown, distinct):
    table = file_block(FileBlock(("glove",), (1.0,), ("exact",), unknown))
    assert table[:3].tolist() == [[0, 0], [1, 2], [3, 4]]
    assert table[3:].all()
    assert len(np.unique(table[3:], axis=0)) == distinct


def test_vectors_that_cover_nothing_or_differ_in_width_are_refused(file_block, tmp_path):
    with pytest.raises(KernelError, match=r"wiki-news has vectors for only 0.0%"):
        file_block(FileBlock(("wiki-news",), (1.0,), ("exact",), "zero"))
    put(tmp_path, "wiki-news", b"both 1 2 3\n")
    with pytest.raises(KernelError, match="one width"):
        file_block(FileBlock(("glove", "wiki-news"), (1.0, 1.0), ("exact",), "zero"))


def test_pme_emas_models_are_the_six_pairs():
    pairs = {
        frozenset(block.files for block in blocks_of(member).values())
        for member in load_recipe("pme-ema").members()
    }
    assert [len(pair) for pair in pairs] == [2] * 6


def test_neighbours_skip_case_variants_and_unknown_words_and_reach_the_last_block(monkeypatch):
    monkeypatch.setattr("quora_kernel.options.synonyms.NEIGHBOUR_BLOCK", 3)
    angles = {"King": 0, "king": 0, "kings": 0.1, "queen": 0.3, "?": 0.01, "turnip": 1.5}
    values = np.array([(np.cos(angle), np.sin(angle)) for angle in angles.values()], np.float16)
    words = ["", "unheard", *angles]
    table = nearest_words(words, np.vstack([np.zeros((2, 2)), values]))
    nearest = {
        word: [words[index] for index in row[:3]] for word, row in zip(words, table, strict=True)
    }
    assert nearest["king"] == nearest["King"] == ["kings", "queen", "turnip"]
    assert nearest["turnip"] == ["queen", "kings", "king"]
    assert (nearest["unheard"], nearest["?"]) == (["unheard"] * 3, ["?"] * 3)


def test_fasttext_learns_which_words_are_alike_and_repeats(demo):
    corpus = tokenize(read_questions(demo).texts)
    vectors, again = (train_fasttext(corpus, 20, 15)[0] for _ in range(2))
    assert np.array_equal(vectors, again)
    assert not vectors[0].any()
    cats, dogs, paint = (vectors[corpus.words.index(word)] for word in ("cats", "dogs", "paint"))
    assert np.corrcoef(cats, dogs)[0, 1] > np.corrcoef(cats, paint)[0, 1]


def test_equal_subwords_share_a_bucket_and_none_crosses_a_words_end():
    words = ["cat", "cats", "a", "", "concatenate", "\u4e2d\u6587"]
    runs = [
        (f"<{word}>"[at : at + size], owner)
        for size in range(3, 7)
        for owner, word in enumerate(words)
        for at in range(len(word) + 3 - size)
    ]
    buckets, owners = subwords_of(words, 2**31)
    assert owners.tolist() == [owner for _, owner in runs]
    assert (
        len(set(zip(runs_only := [run for run, _ in runs], buckets, strict=True)))
        == len(set(runs_only))
        == len(set(buckets))
    )


@pytest.mark.parametrize(
    "texts",
    [["a"], ["", "x " * 5000 + "y " * 5000, ""], [f"w{number % 3000}" for number in range(40_000)]],
)
def test_fasttext_takes_tiny_huge_and_one_word_questions(texts):
    vectors, _ = train_fasttext(corpus := tokenize(texts), 8, 1)
    assert vectors.shape == (len(corpus.words), 8)
    assert np.isfinite(vectors).all()


def test_narrowing_keeps_the_principal_components_of_blocks_on_one_scale():
    rng = np.random.default_rng(0)
    hidden = rng.normal(size=(500, 3))
    blocks = [
        (hidden @ rng.normal(size=(3, 10)) * scale + 1).astype(np.float16) for scale in (1, 0.05)
    ]
    counts = np.r_[0, np.ones(499)]
    narrow = NarrowBlock(3, (0, 1))
    learned = {str(narrow): principal_axes(blocks, counts, 3)}
    words = SimpleNamespace(learned=learned, array=lambda place, texts: blocks[place])
    table = narrow.transform(None, words).astype(float)
    scaled = [(block[1:] - block[1:].mean(0, float)) for block in blocks]
    expected = PCA(3).fit_transform(np.hstack([one / one.std() for one in scaled]))
    assert np.abs(table[1:]) == pytest.approx(np.abs(expected) * 0.5 / expected.std(), abs=0.02)
    assert not table[0].any()
    assert principal_axes(blocks, counts, 64).shape == (21, 20)
