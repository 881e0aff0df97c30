"""From the prepared arrays to the batches of an epoch. Within a batch, rows come longest first."""

from collections.abc import Mapping

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from quora_kernel.data.statistics import COUNT_COLUMNS
from quora_kernel.data.synonyms import swap_synonyms
from quora_kernel.engine.layouts import PaddedBatch, RaggedBatch
from quora_kernel.engine.products import round_up
from quora_kernel.settings import Method


def longest_first(rows: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    return rows[np.argsort(-lengths[rows], kind="stable")]


def draw_batches(
    rows: np.ndarray, lengths: np.ndarray, steps: int, method: Method, rng: Generator
) -> list[np.ndarray]:
    """Every row once. Random batches are the default, since batches of one length train worse."""
    order = (
        longest_first(rng.permutation(rows), lengths)
        if method.batches == "sorted"
        else rng.permutation(rows)
    )
    batches = np.array_split(order, steps)
    return [longest_first(batches[step], lengths) for step in rng.permutation(steps)]


def batch_cap(lengths: np.ndarray, method: Method) -> int:
    """The most tokens that a training batch keeps of a question: a percentile of its own lengths, within the limit."""
    longest = (
        lengths.max()
        if method.length_percentile == 100
        else np.percentile(lengths, method.length_percentile)
    )
    return min(int(np.ceil(longest)), method.train_length)


class Dataset:
    """One model's arrays, on its device. `rows` are questions' numbers, and `cap` the most tokens to keep."""

    def __init__(
        self, arrays: Mapping[str, Tensor], method: Method, engine: str, dtype: torch.dtype
    ) -> None:
        self.arrays, self.method, self.engine, self.dtype = arrays, method, engine, dtype
        self.device = arrays["tokens"].device
        # On the host, so that choosing a batch's shape never waits for a GPU. An empty question is one padding token.
        self.lengths: np.ndarray = arrays["offsets"].diff().clamp(min=1).cpu().numpy()
        self.blocks = [block for name, block in arrays.items() if name.startswith("block")]
        self.counts = [arrays[name] for name in ("statistics", "features") if name in arrays]
        if method.statistics == "counts":
            self.counts[0] = self.counts[0][:, :COUNT_COLUMNS]
        # With none, there is a column of zeros, so that networks need no special case.
        self.counts = self.counts or [torch.zeros(len(self.lengths), 1, device=self.device)]
        self.widths = [sum(part.shape[1] for part in parts) for parts in (self.blocks, self.counts)]

    def window(
        self, rows: Tensor, cap: int | Tensor, steps: int, training: bool
    ) -> tuple[Tensor, Tensor]:
        """The ids, right-padded to (rows, steps), and the lengths."""
        tokens, first = self.arrays["tokens"], self.arrays["offsets"][rows][:, None]
        whole = self.arrays["offsets"][rows + 1][:, None] - first
        kept, step = whole.clamp(max=cap), torch.arange(steps, device=self.device)
        head = (
            0 if self.method.keep == "end" else kept if self.method.keep == "start" else kept // 2
        )
        places = first + step + (step >= head) * (whole - kept)
        ids = tokens.take(places.clamp(max=len(tokens) - 1)) * (step < kept)
        if training and self.method.synonym_rate:
            ids = swap_synonyms(ids, self.arrays["synonyms"], self.method.synonym_rate)
        return ids, kept[:, 0].clamp(min=1)

    def vectors(self, ids: Tensor) -> Tensor:
        # Through fp32 where the target is bf16: torch's direct conversion is not vectorised.
        joined = torch.cat([torch.embedding(block, ids) for block in self.blocks], -1)
        return (joined.float() if self.dtype == torch.bfloat16 else joined).to(self.dtype)

    def statistics(self, rows: Tensor) -> Tensor:
        return torch.cat([part.index_select(0, rows) for part in self.counts], 1).float()

    def unpadded_ids(self, rows: Tensor, cap: int, training: bool) -> tuple[np.ndarray, np.ndarray]:
        ids, lengths = (tensor.numpy() for tensor in self.window(rows, cap, cap, training))
        return ids[np.arange(cap) < lengths[:, None]], lengths

    def batch(self, rows: Tensor, cap: int, training: bool = False) -> PaddedBatch | RaggedBatch:
        if self.engine != "ragged":
            ids, lengths = self.window(rows, cap, cap, training)
            return PaddedBatch(self.vectors(ids), ids, lengths, self.statistics(rows))
        tokens, counts = self.unpadded_ids(rows, cap, training)
        vocabulary, words = np.unique(tokens, return_inverse=True)
        vocabulary = np.resize(
            vocabulary, round_up(len(vocabulary), 64)
        )  # saves padding the vectors for oneDNN
        return RaggedBatch(
            self.vectors(torch.from_numpy(vocabulary)),
            vocabulary,
            words,
            counts,
            self.statistics(rows),
        )
