"""Counts that describe a text: its words, distinct words, characters, capitals, and each letter."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from scipy import sparse

from quora_kernel.data.inputs import Fitting, Input
from quora_kernel.data.lexicon import Lexicon, Words
from quora_kernel.data.packing import code_points
from quora_kernel.data.texts import Texts

COUNT_COLUMNS = 4
RAREST_CHARACTER = 1e-4  # share of the texts that a character must occur in to get a column
STATISTICS_BLOCK = 20_000  # rows at a time, which keeps the work in the CPU's cache
Counts = tuple[np.ndarray, sparse.csr_array]  # the four counts, and each character's


def tally(items: np.ndarray, offsets: np.ndarray, kinds: int) -> sparse.csr_array:
    """How often each item occurs in each row, where `offsets` cuts `items` into rows."""
    parts = np.ones(len(items), np.float32), items, offsets.astype(np.int32)
    occurrences = sparse.csr_array(parts, (len(offsets) - 1, kinds))
    return occurrences @ sparse.identity(kinds, np.float32, "csr")  # adds up without sorting


def count_block(texts: Sequence[str], tokens: np.ndarray, offsets: np.ndarray) -> Counts:
    """Characters are counted as `CountVectorizer(analyzer="char")` counts them."""
    points, bounds = code_points(texts)
    present = np.flatnonzero(np.bincount(points, minlength=1))
    upper, space = np.zeros((2, present.max(initial=0) + 1), bool)
    upper[present] = [chr(point).isupper() for point in present]
    space[present] = [chr(point).isspace() for point in present]
    capitals = np.diff(np.searchsorted(np.flatnonzero(upper[points]), bounds))
    distinct = np.diff(tally(tokens, offsets, tokens.max(initial=0) + 1).indptr)
    counts = np.column_stack([np.diff(offsets), distinct, np.diff(bounds), capitals])

    folded = [text.lower() for text in texts]
    spaces = space[points]
    doubled = np.flatnonzero(spaces[1:] & spaces[:-1])
    for row in np.unique(np.searchsorted(bounds, doubled, "right") - 1):
        folded[row] = re.sub(r"\s\s+", " ", folded[row])
    points, bounds = code_points(folded)
    return counts.astype(np.float32), tally(points, bounds, points.max(initial=0) + 1)


def counted(texts: Texts) -> list[Counts]:
    if not texts.counted:
        for start in range(0, len(texts.cleaned), STATISTICS_BLOCK):
            offsets = texts.corpus.offsets[start : start + STATISTICS_BLOCK + 1]
            tokens = texts.corpus.tokens[offsets[0] : offsets[-1]]
            block = texts.cleaned[start : start + STATISTICS_BLOCK]
            texts.counted.append(count_block(block, tokens, offsets - offsets[0]))
    return texts.counted


def logarithms(block: Counts, characters: np.ndarray) -> torch.Tensor:
    """Of the four counts and of these characters'. They keep a huge text in range."""
    counts, tallied = block
    tallied.resize(len(counts), max(tallied.shape[1], characters.max(initial=0) + 1))
    return torch.from_numpy(np.log1p(np.hstack([counts, tallied[:, characters].toarray()])))


@dataclass(frozen=True)
class Statistics(Input):
    """Standardised logarithms. It learns each column's character, mean and spread."""

    stage = "statistics"

    def fit(self, texts: Texts, lexicon: Lexicon, fitting: Fitting) -> None:
        rows = len(texts.cleaned)
        texts_with = np.bincount(np.concatenate([tallied.indices for _, tallied in counted(texts)]))
        common = np.flatnonzero(texts_with >= RAREST_CHARACTER * rows)
        total = squares = torch.zeros((), dtype=torch.float64)
        for block in counted(texts):
            values = logarithms(block, common)
            total = total + values.sum(0, dtype=torch.float64)
            squares = squares + values.square().sum(0, dtype=torch.float64)
        mean = total / rows
        spread = (squares / rows - mean**2).clamp(min=1e-4).sqrt()  # a column may be constant
        characters = np.pad(common, (COUNT_COLUMNS, 0))
        lexicon.learned["statistics"] = np.stack([characters, mean, spread], dtype=np.float32)

    def transform(self, texts: Texts, words: Words) -> np.ndarray:
        characters, mean, spread = torch.tensor(words.learned["statistics"])
        common = characters[COUNT_COLUMNS:].long().numpy()
        blocks = [((logarithms(one, common) - mean) / spread).half() for one in counted(texts)]
        return torch.cat(blocks).numpy()
