"""Synonym augmentation: training words are swapped for their nearest neighbours."""

import numpy as np
import torch
from torch import Tensor

from quora_kernel.data.embedding import Lexicon

NEIGHBOURS = 10
NEIGHBOUR_WORDS = 100_000  # the most frequent words have neighbours, and can be one
NEIGHBOUR_BLOCK = 512


def synonyms_key(file: str) -> tuple[str, str]:
    return "synonyms", file


def nearest_words(file: str, lexicon: Lexicon) -> np.ndarray:
    """(words, 10) ids, the nearest by cosine first. A word with no neighbours has its own id there.

    Case is ignored, so that "King" is no neighbour of "king". Numbers, punctuation and words
    without a vector of their own take no part.
    """
    words, vectors = lexicon.words, lexicon.vectors(file)
    neighbours = np.repeat(np.arange(len(words), dtype=np.int32)[:, None], NEIGHBOURS, 1)
    taking_part = [
        index
        for index, word in enumerate(words[: NEIGHBOUR_WORDS + 1])
        if word.isalpha() and word in vectors.row_of
    ]
    spokesword: dict[
        str, int
    ] = {}  # of a word's spellings, the lower-case one, or else the most frequent
    for index in taking_part:
        if words[index].islower() or words[index].lower() not in spokesword:
            spokesword[words[index].lower()] = index
    ids = np.array(list(spokesword.values()), np.int32)
    if len(ids) < 2:
        return neighbours
    rows = [vectors.row_of[words[index]] for index in ids]
    unit = torch.nn.functional.normalize(torch.from_numpy(vectors.values[rows]).float())
    for start in range(0, len(ids), NEIGHBOUR_BLOCK):
        cosines = unit[start : start + NEIGHBOUR_BLOCK] @ unit.T
        cosines.diagonal(start).fill_(-torch.inf)
        best = cosines.topk(min(NEIGHBOURS, len(ids) - 1)).indices.numpy()
        neighbours[ids[start : start + NEIGHBOUR_BLOCK], : best.shape[1]] = ids[best]
        lexicon.tick()
    neighbours[taking_part] = neighbours[
        [spokesword[words[index].lower()] for index in taking_part]
    ]
    return neighbours


def swap_synonyms(ids: Tensor, neighbours: Tensor, rate: float) -> Tensor:
    chance, choice = torch.rand(2, *ids.shape, device=ids.device)
    return torch.where(chance < rate, neighbours[ids, (choice * neighbours.shape[1]).long()], ids)
