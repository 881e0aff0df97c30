"""Narrows the embedding to its principal components, which makes each word cheaper to read."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from quora_kernel.data.features import Features
from quora_kernel.data.inputs import Fitting, Input
from quora_kernel.data.lexicon import Lexicon, Words
from quora_kernel.data.texts import Texts
from quora_kernel.engine.products import multiply
from quora_kernel.training.kit import Option

PCA_WORDS = 10_000  # the commonest, which make up nearly all of the text
WORDS_AT_ONCE = 8192
SPREAD = 0.5  # of the result, about that of GloVe


def principal_axes(blocks: Sequence[np.ndarray], counts: np.ndarray, width: int) -> np.ndarray:
    """(columns + 1, width): a map from the blocks side by side, with its bias in the last row.

    Each block is centred and scaled to one spread. A word counts by the root of its count, so that
    "the" does not rule.
    """
    weights = torch.from_numpy(np.sqrt(counts) / np.sqrt(counts).sum()).float()
    columns = torch.from_numpy(np.hstack(blocks)).float()
    mean = weights @ columns
    columns.sub_(mean).mul_(weights.sqrt()[:, None])
    covariance = multiply(columns.T, columns).double()
    variances = covariance.diagonal().split([block.shape[1] for block in blocks])
    scales = torch.cat([own.mean().clamp(min=1e-12).rsqrt().expand(len(own)) for own in variances])
    values, axes = torch.linalg.eigh(scales[:, None] * covariance * scales)
    spread = values[-width:].mean().clamp(min=1e-12).sqrt()
    weight = (scales[:, None] * axes[:, -width:].flip(-1) * SPREAD / spread).float()
    return torch.cat([weight, -(mean @ weight)[None]]).numpy()


@dataclass(frozen=True)
class NarrowBlock(Input):
    width: int
    blocks: tuple[Input, ...]
    stage = "pca"

    def __str__(self) -> str:
        return " ".join(map(str, ["axes", self.width, *self.blocks]))

    def parts(self) -> Sequence[Input]:
        return self.blocks

    def fit(self, texts: Texts, lexicon: Lexicon, fitting: Fitting) -> None:
        words = Words(lexicon.vocabulary[:PCA_WORDS], lexicon)
        blocks = [block.transform(texts, words) for block in self.blocks]
        counts = np.bincount(texts.corpus.tokens)[:PCA_WORDS]
        lexicon.learned[str(self)] = principal_axes(blocks, counts, self.width)

    def transform(self, texts: Texts, words: Words) -> np.ndarray:
        axes = torch.from_numpy(words.learned[str(self)])
        blocks = [torch.from_numpy(words.array(block, texts)) for block in self.blocks]
        parts = zip(*(block.split(WORDS_AT_ONCE) for block in blocks), strict=True)
        narrow = [
            multiply(torch.cat(part, 1).float(), axes[:-1], axes[-1]).half() for part in parts
        ]
        table = torch.cat(narrow)
        table[0] = 0  # the padding
        return table.numpy()


class Narrowing(Option):
    setting = "pca_width"

    def add_inputs(self, features: Features) -> None:
        for member, inputs in features.inputs.items():
            if member.method.pca_width:
                blocks = [inputs.pop(name) for name in sorted(inputs) if name.startswith("block")]
                inputs["block"] = NarrowBlock(member.method.pca_width, tuple(blocks))
