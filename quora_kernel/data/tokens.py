"""Punctuation is split off and case is kept. Words are numbered by how often they occur."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

# A run of letters and digits of any script, or any other single character that is not a space.
TOKEN = re.compile(r"[^\W_]+|\S")


@dataclass(frozen=True)
class Corpus:
    words: list[str]  # by id: the padding "", then the most frequent first
    tokens: np.ndarray  # every question's ids, end to end
    offsets: np.ndarray  # question i is tokens[offsets[i] : offsets[i + 1]]


def offsets_of(lengths: np.ndarray) -> np.ndarray:
    return np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])


def code_points(texts: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """All the texts' characters end to end, and where each text starts."""
    points = np.frombuffer("".join(texts).encode("utf-32-le"), np.int32)
    return points, offsets_of(np.fromiter(map(len, texts), np.int64, len(texts)))


def tokenize(texts: Sequence[str]) -> Corpus:
    """The ids equal those of Keras' `Tokenizer(filters="", lower=False)` on the spaced-out text."""
    # Arrow splits at spaces, so that the pattern only has to see each distinct piece once.
    split = pc.ascii_split_whitespace(pa.array(texts, pa.large_string()))
    pieces, piece_offsets = split.flatten().dictionary_encode(), split.offsets.to_numpy()
    del split
    numbers: dict[str, int] = {}  # in order of first appearance, which breaks ties in frequency
    spelled = [
        [numbers.setdefault(word, len(numbers)) for word in TOKEN.findall(piece)]
        for piece in pieces.dictionary.to_pylist()
    ]
    expanded = pa.array(spelled, pa.large_list(pa.int32())).take(pieces.indices)
    tokens, offsets = expanded.flatten().to_numpy(), expanded.offsets.to_numpy()[piece_offsets]

    by_frequency = np.argsort(-np.bincount(tokens, minlength=len(numbers)), kind="stable")
    ids = (np.argsort(by_frequency) + 1).astype(np.int32)
    words = list(numbers)
    return Corpus(["", *(words[number] for number in by_frequency)], ids[tokens], offsets)


def keep_frequent(corpus: Corpus, training_rows: int, limit: int) -> Corpus:
    """Drop every token that is not among the `limit` most frequent words of the training rows."""
    counts = np.bincount(
        corpus.tokens[: corpus.offsets[training_rows]], minlength=len(corpus.words)
    )
    frequent = counts > 0
    frequent[np.argsort(-counts, kind="stable")[limit:]] = False
    kept = frequent[corpus.tokens]
    return Corpus(corpus.words, corpus.tokens[kept], offsets_of(kept)[corpus.offsets])
