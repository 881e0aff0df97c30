"""Narrows an embedding to its principal components, which makes each word cheaper to read."""

from collections.abc import Sequence

import numpy as np
import torch

from quora_kernel.data.embedding import blocks_of
from quora_kernel.engine.products import multiply
from quora_kernel.runtime.clock import Clock
from quora_kernel.runtime.devices import torch_threads
from quora_kernel.runtime.store import Store
from quora_kernel.settings import Member

PCA_WORDS = 10_000  # the commonest, which make up nearly all of the text
WORDS_AT_ONCE = 8192
SPREAD = 0.5  # of the result, about that of GloVe


def principal_axes(blocks: Sequence[np.ndarray], counts: np.ndarray, width: int) -> np.ndarray:
    """(columns + 1, width): a map from the blocks side by side, with its bias in the last row.

    Each block is centred and scaled to one spread. A word counts by the root of its count, so that "the" doesn't rule.
    """
    weights = torch.from_numpy(
        np.sqrt(counts[:PCA_WORDS]) / np.sqrt(counts[:PCA_WORDS]).sum()
    ).float()
    columns = torch.cat([torch.from_numpy(block[:PCA_WORDS]) for block in blocks], 1).float()
    mean = weights @ columns
    columns.sub_(mean).mul_(weights.sqrt()[:, None])
    covariance = multiply(columns.T, columns).double()
    variances = covariance.diagonal().split([block.shape[1] for block in blocks])
    scales = torch.cat([own.mean().clamp(min=1e-12).rsqrt().expand(len(own)) for own in variances])
    kept, axes = (
        part[..., -width:].flip(-1)
        for part in torch.linalg.eigh(scales[:, None] * covariance * scales)
    )
    weight = (scales[:, None] * axes * SPREAD / kept.mean().clamp(min=1e-12).sqrt()).float()
    return torch.cat([weight, -(mean @ weight)[None]]).numpy()


def narrowed(blocks: Sequence[np.ndarray], axes: np.ndarray) -> np.ndarray:
    """(words, width). The first word is the padding, and stays zero."""
    weight, bias = torch.from_numpy(axes[:-1]), torch.from_numpy(axes[-1])
    parts = zip(*(torch.from_numpy(block).split(WORDS_AT_ONCE) for block in blocks), strict=True)
    table = torch.cat([multiply(torch.cat(part, 1).float(), weight, bias).half() for part in parts])
    table[0] = 0
    return table.numpy()


def narrowed_key(member: Member, what: str = "narrowed") -> tuple[object, ...]:
    return what, member.method.pca_width, *blocks_of(member)


def store_narrowed(store: Store, members: Sequence[Member], clock: Clock) -> None:
    for key, member in {narrowed_key(one): one for one in members if one.method.pca_width}.items():
        if not store.has(key, narrowed_key(member, "axes")):
            with clock.stage("pca"), torch_threads(1):
                blocks = [store[block] for block in blocks_of(member)]
                counts = np.bincount(store["tokens", 0], minlength=len(blocks[0]))
                store[narrowed_key(member, "axes")] = axes = principal_axes(
                    blocks, counts, member.method.pca_width
                )
                store[key] = narrowed(blocks, axes)
