"""Synonym augmentation: training words are swapped for their nearest neighbours."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor

from quora_kernel.data.embedding import FileBlock
from quora_kernel.data.features import Features
from quora_kernel.data.inputs import Fitting, Input
from quora_kernel.data.lexicon import Words
from quora_kernel.data.texts import Texts
from quora_kernel.training.fit import Fit
from quora_kernel.training.kit import Option
from quora_kernel.training.model import Model

NEIGHBOURS = 10
NEIGHBOUR_WORDS = 100_000  # the most frequent words have neighbours, and can be one
NEIGHBOUR_BLOCK = 512


def nearest_words(words: Sequence[str], vectors: np.ndarray) -> np.ndarray:
    """(words, 10) ids, the nearest by cosine first. A word with no neighbours has its own there.

    Case is ignored, so that "King" is no neighbour of "king". Numbers, punctuation and words
    without a vector take no part.
    """
    neighbours = np.repeat(np.arange(len(words), dtype=np.int32)[:, None], NEIGHBOURS, 1)
    candidates = np.flatnonzero(vectors[: NEIGHBOUR_WORDS + 1].any(1)).tolist()
    taking_part = [index for index in candidates if words[index].isalpha()]
    spokesword: dict[str, int] = {}  # of a word's spellings, the lower-case or the most frequent
    for index in taking_part:
        if words[index].islower() or words[index].lower() not in spokesword:
            spokesword[words[index].lower()] = index
    ids = np.array(list(spokesword.values()), np.int32)
    if len(ids) < 2:
        return neighbours
    unit = torch.nn.functional.normalize(torch.from_numpy(vectors[ids]).float())
    for start in range(0, len(ids), NEIGHBOUR_BLOCK):
        cosines = unit[start : start + NEIGHBOUR_BLOCK] @ unit.T
        cosines.diagonal(start).fill_(-torch.inf)
        best = cosines.topk(min(NEIGHBOURS, len(ids) - 1)).indices.numpy()
        neighbours[ids[start : start + NEIGHBOUR_BLOCK], : best.shape[1]] = ids[best]
    spokeswords = [spokesword[words[index].lower()] for index in taking_part]
    neighbours[taking_part] = neighbours[spokeswords]
    return neighbours


@dataclass(frozen=True)
class Neighbours(Input):
    block: FileBlock

    def parts(self) -> Sequence[Input]:
        return [self.block]

    def transform(self, texts: Texts, words: Words) -> np.ndarray:
        return nearest_words(words.words, words.array(self.block, texts))


def swap_synonyms(neighbours: Tensor, rate: float, ids: Tensor) -> Tensor:
    chance, choice = torch.rand(2, *ids.shape, device=ids.device)
    return torch.where(chance < rate, neighbours[ids, (choice * neighbours.shape[1]).long()], ids)


def start_swapping(model: Model) -> None:
    neighbours = model.dataset.arrays["synonyms"]
    model.dataset.augment = partial(swap_synonyms, neighbours, model.method.synonym_rate)


class Synonyms(Option):
    setting = "synonym_rate"

    def before_fit(self, features: Features, texts: Texts, fitting: Fitting) -> None:
        for member, inputs in features.inputs.items():
            if member.method.synonym_rate:
                block = FileBlock(member.method.files[:1], (1.0,), ("exact",), "zero")
                inputs["synonyms"] = Neighbours(block)

    def plan(self, fits: Sequence[Fit], fitting: Fitting) -> None:
        for fit in fits:
            if "synonyms" in fit.files:
                fit.adjustments.append(start_swapping)
