"""Counts that describe a question's text."""

import re
from collections.abc import Sequence

import numpy as np
import torch
from scipy import sparse

from quora_kernel.data.tokens import Corpus, code_points

COUNT_COLUMNS = 4  # words, distinct words, characters, upper-case characters
RAREST_CHARACTER = 1e-4  # share of the questions that a character must occur in to get a column
STATISTICS_BLOCK = 20_000  # rows at a time, which keeps the work in the CPU's cache
SPACE_RUN = re.compile(r"\s\s+")
CODE_POINTS = 0x110000


def tally(items: np.ndarray, offsets: np.ndarray, kinds: int) -> sparse.csr_array:
    """How often each item occurs in each row, where `offsets` cuts `items` into rows."""
    ones, shape = np.ones(len(items), np.float32), (len(offsets) - 1, kinds)
    occurrences = sparse.csr_array((ones, items, offsets.astype(np.int32)), shape)
    return occurrences @ sparse.identity(
        kinds, np.float32, "csr"
    )  # adds up repeats without sorting


def count_block(
    texts: Sequence[str], tokens: np.ndarray, offsets: np.ndarray
) -> tuple[np.ndarray, sparse.csr_array]:
    """The four counts, and the characters as `CountVectorizer(analyzer="char")` counts them."""
    points, bounds = code_points(texts)
    present = np.flatnonzero(np.bincount(points, minlength=1))
    upper, space = np.zeros((2, present.max(initial=0) + 1), bool)
    upper[present] = [chr(point).isupper() for point in present]
    space[present] = [chr(point).isspace() for point in present]
    capitals = np.diff(np.searchsorted(np.flatnonzero(upper[points]), bounds))
    distinct = np.diff(tally(tokens, offsets, tokens.max(initial=0) + 1).indptr)
    counts = np.column_stack([np.diff(offsets), distinct, np.diff(bounds), capitals]).astype(
        np.float32
    )

    folded = [text.lower() for text in texts]
    spaces = space[points]
    for row in np.unique(
        np.searchsorted(bounds, np.flatnonzero(spaces[1:] & spaces[:-1]), "right") - 1
    ):
        folded[row] = SPACE_RUN.sub(" ", folded[row])
    points, bounds = code_points(folded)
    return counts, tally(points, bounds, points.max(initial=0) + 1)


def count_statistics(
    texts: Sequence[str], corpus: Corpus
) -> tuple[list[sparse.csr_array], np.ndarray]:
    """The unscaled statistics, in blocks of rows; and the characters that have a column."""
    blocks, questions_with = [], np.zeros(CODE_POINTS, np.int64)
    for start in range(0, len(texts), STATISTICS_BLOCK):
        offsets = corpus.offsets[start : start + STATISTICS_BLOCK + 1]
        tokens = corpus.tokens[offsets[0] : offsets[-1]]
        blocks.append(
            count_block(texts[start : start + STATISTICS_BLOCK], tokens, offsets - offsets[0])
        )
        seen = np.bincount(blocks[-1][1].indices)
        questions_with[: len(seen)] += seen
    common = np.flatnonzero(questions_with >= RAREST_CHARACTER * len(texts))
    for place, (counts, tallied) in enumerate(blocks):
        tallied.resize(len(counts), CODE_POINTS)
        blocks[place] = sparse.hstack([sparse.csr_array(counts), tallied[:, common]], "csr")
    return blocks, common


def question_statistics(texts: Sequence[str], corpus: Corpus) -> tuple[np.ndarray, np.ndarray]:
    """Standardised logarithms, which keep a huge question in range; and each column's character, mean and spread."""
    blocks, common = count_statistics(texts, corpus)
    for block in blocks:
        np.log1p(block.data, out=block.data)
    sums = [
        [np.bincount(one.indices, one.data**power, one.shape[1]) for power in (1, 2)]
        for one in blocks
    ]
    mean, square = np.sum(sums, 0) / len(texts)
    spread = np.sqrt(np.maximum(square - mean**2, 1e-4))  # the floor is for constant columns
    statistics = torch.empty(
        len(texts), len(mean), dtype=torch.float16
    )  # torch converts many times faster than NumPy
    for rows, block in zip(statistics.split(STATISTICS_BLOCK), blocks, strict=True):
        rows.copy_(torch.from_numpy((block.toarray() - np.float32(mean)) / np.float32(spread)))
    return statistics.numpy(), np.array(
        [np.r_[[0] * COUNT_COLUMNS, common], mean, spread], np.float32
    )
