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
    occurrences = sparse.csr_array(
        (np.ones(len(items), np.float32), items, offsets.astype(np.int32)), (len(offsets) - 1, kinds)
    )
    return occurrences @ sparse.identity(kinds, np.float32, "csr")  # adds up repeats without sorting


def count_block(texts: Sequence[str], tokens: np.ndarray, offsets: np.ndarray) -> tuple[np.ndarray, sparse.csr_array]:
    """The four counts, and the characters as `CountVectorizer(analyzer="char")` counts them."""
    points, bounds = code_points(texts)
    present = np.flatnonzero(np.bincount(points, minlength=1))
    upper, space = np.zeros((2, present.max(initial=0) + 1), bool)
    upper[present] = [chr(point).isupper() for point in present]
    space[present] = [chr(point).isspace() for point in present]
    capitals = np.diff(np.searchsorted(np.flatnonzero(upper[points]), bounds))
    distinct = np.diff(tally(tokens, offsets, tokens.max(initial=0) + 1).indptr)
    counts = np.column_stack([np.diff(offsets), distinct, np.diff(bounds), capitals]).astype(np.float32)

    folded = [text.lower() for text in texts]
    spaces = space[points]
    for row in np.unique(np.searchsorted(bounds, np.flatnonzero(spaces[1:] & spaces[:-1]), "right") - 1):
        folded[row] = SPACE_RUN.sub(" ", folded[row])
    points, bounds = code_points(folded)
    characters = tally(points, bounds, points.max(initial=0) + 1)
    characters.resize(len(texts), CODE_POINTS)
    return counts, characters


def count_statistics(
    texts: Sequence[str], corpus: Corpus, characters: np.ndarray | None = None
) -> tuple[list[sparse.csr_array], np.ndarray]:
    """The unscaled statistics in blocks of rows, and the characters that have a column: by default, the common ones."""
    blocks, questions_with = [], np.zeros(CODE_POINTS, np.int64)
    for start in range(0, len(texts), STATISTICS_BLOCK):
        offsets = corpus.offsets[start : start + STATISTICS_BLOCK + 1]
        tokens = corpus.tokens[offsets[0] : offsets[-1]]
        blocks.append(count_block(texts[start : start + STATISTICS_BLOCK], tokens, offsets - offsets[0]))
        seen = np.bincount(blocks[-1][1].indices)
        questions_with[: len(seen)] += seen
    common = np.flatnonzero(questions_with >= RAREST_CHARACTER * len(texts)) if characters is None else characters
    for place, (counts, tallied) in enumerate(blocks):
        blocks[place] = sparse.hstack([sparse.csr_array(counts), tallied[:, common]], "csr")
    return blocks, common


def question_statistics(texts: Sequence[str], corpus: Corpus) -> tuple[np.ndarray, np.ndarray]:
    """(questions, columns), standardised after a logarithm; and (3, columns): each one's character, mean and spread."""
    blocks, characters = count_statistics(texts, corpus)
    for block in blocks:
        np.log1p(block.data, out=block.data)
    width = blocks[0].shape[1]
    mean, square = (
        sum(np.bincount(block.indices, block.data**power, width) for block in blocks) / len(texts) for power in (1, 2)
    )
    spread = np.sqrt(np.maximum(square - mean**2, 1e-4))  # the floor is for constant columns
    scaling = np.array([np.pad(characters, (COUNT_COLUMNS, 0)), mean, spread], np.float32)
    statistics = torch.empty(len(texts), width, dtype=torch.float16)  # torch converts many times faster than NumPy
    for rows, block in zip(statistics.split(STATISTICS_BLOCK), blocks, strict=True):
        rows.copy_(torch.from_numpy((block.toarray() - scaling[1]) / scaling[2]))
    return statistics.numpy(), scaling
