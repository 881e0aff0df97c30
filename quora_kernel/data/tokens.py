"""Punctuation is split off and case is kept. Words are numbered by how often they occur."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import regex

UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Line_Break=SA}"  # with Thai, Lao, Khmer and Burmese
MARK = r"\p{M}\u200c\u200d"  # accents, vowel signs and joiners
TOKEN = (
    rf"(?V1)[{UNSPACED}][{MARK}]*"  # a character of a script that has no spaces,
    rf"|[\p{{L}}\p{{N}}][[\p{{L}}\p{{N}}--[{UNSPACED}]]{MARK}]*"  # a run of letters and digits,
    r"|[^\s\x1c-\x1f]"  # or any other character but a space
)


class Corpus(NamedTuple):
    words: list[str]  # by id: the padding "", then the most frequent first
    tokens: np.ndarray  # every text's ids, end to end
    offsets: np.ndarray  # text i is tokens[offsets[i] : offsets[i + 1]]


def tokenize(texts: Sequence[str], pattern: str = TOKEN) -> Corpus:
    """The ids equal those of Keras' `Tokenizer(filters="", lower=False)` on the spaced-out text."""
    # Arrow splits at spaces, so that the pattern only has to see each distinct piece once.
    split = pc.ascii_split_whitespace(pa.array(texts, pa.large_string()))
    pieces = split.flatten().dictionary_encode()
    words_in = regex.compile(pattern).findall
    numbers: dict[str, int] = {}  # in order of first appearance, which breaks ties in frequency
    spelled = [
        [numbers.setdefault(word, len(numbers)) for word in words_in(piece)]
        for piece in pieces.dictionary.to_pylist()
    ]
    expanded = pa.array(spelled, pa.large_list(pa.int32())).take(pieces.indices)
    tokens = expanded.flatten().to_numpy()
    offsets = expanded.offsets.to_numpy()[split.offsets.to_numpy()]

    by_frequency = np.argsort(-np.bincount(tokens, minlength=len(numbers)), kind="stable")
    ids = (np.argsort(by_frequency) + 1).astype(np.int32)
    words = list(numbers)
    return Corpus(["", *(words[number] for number in by_frequency)], ids[tokens], offsets)
