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
    points, bounds = code_points(texts)
    characters = points.view("U1")
    capitals = np.flatnonzero(np.strings.isupper(characters)).searchsorted(bounds)
    distinct = tally(tokens, offsets, tokens.max(initial=0) + 1).indptr
    counts = np.diff([offsets, distinct, bounds, capitals]).T  # each was a running total

    # As `CountVectorizer(analyzer="char")` counts: in lower case, with a run of spaces as one.
    folded = [text.lower() for text in texts]
    is_space = np.strings.isspace(characters)
    doubled = np.flatnonzero(is_space[1:] & is_space[:-1])
    for row in np.unique(bounds.searchsorted(doubled, "right") - 1):
        folded[row] = re.sub(r"\s\s+", " ", folded[row])
    points, bounds = code_points(folded)
    return counts.astype(np.float32), tally(points, bounds, points.max(initial=0) + 1)


def counted(texts: Texts) -> list[Counts]:
    """Block by block. Fitting and transforming the same texts counts them once."""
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
        present = [tallied.indices for _, tallied in counted(texts)]  # a character once for a text
        texts_with = np.bincount(np.concatenate(present))
        common = np.flatnonzero(texts_with >= RAREST_CHARACTER * rows)
        total = squares = torch.zeros((), dtype=torch.float64)
        for block in counted(texts):
            values = logarithms(block, common)
            total = total + values.sum(0, dtype=torch.float64)
            squares = squares + values.square().sum(0, dtype=torch.float64)
        mean = total / rows
        spread = (squares / rows - mean**2).clamp(min=1e-4).sqrt()  # a column may be constant
        characters = np.pad(common, (COUNT_COLUMNS, 0))  # the four counts' columns have none
        lexicon.learned["statistics"] = np.stack([characters, mean, spread], dtype=np.float32)

    def transform(self, texts: Texts, words: Words) -> np.ndarray:
        characters, mean, spread = torch.tensor(words.learned["statistics"])
        common = characters[COUNT_COLUMNS:].long().numpy()
        blocks = [((logarithms(one, common) - mean) / spread).half() for one in counted(texts)]
        return torch.cat(blocks).numpy()
