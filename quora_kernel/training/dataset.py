"""One model's view of the prepared arrays, on its device."""

from collections.abc import Hashable, Mapping

import numpy as np
import torch
from torch import Tensor

from quora_kernel.data.embedding import blocks_of, neighbours_of
from quora_kernel.data.statistics import COUNT_COLUMNS
from quora_kernel.engine.layouts import PaddedBatch, RaggedBatch, StaticBatch
from quora_kernel.engine.packing import Packing
from quora_kernel.runtime.store import Store
from quora_kernel.settings import Member


def arrays_of(member: Member) -> list[Hashable]:
    """The keys of all that a member reads."""
    limit = member.method.vocabulary_limit
    statistics = "statistics" if member.method.statistics != "none" else None
    keys = ("tokens", limit), ("offsets", limit), statistics, neighbours_of(member), *blocks_of(member)
    return [key for key in keys if key]


class DeviceArrays:
    """Moves each array to the device when it is first asked for, and keeps it there."""

    def __init__(self, arrays: Store | Mapping[Hashable, np.ndarray], device: str) -> None:
        self.arrays, self.device = arrays, torch.device(device)
        self.tensors: dict[Hashable, Tensor] = {}

    def __getitem__(self, key: Hashable) -> Tensor:
        if key not in self.tensors:
            self.tensors[key] = torch.from_numpy(np.require(self.arrays[key], requirements="W")).to(self.device)
        return self.tensors[key]


class Dataset:
    """`rows` are questions' numbers, on the device. `cap` is the most tokens to keep of each."""

    def __init__(self, arrays: DeviceArrays, member: Member, dtype: torch.dtype) -> None:
        self.method, self.device, self.dtype = member.method, arrays.device, dtype
        limit, neighbours = self.method.vocabulary_limit, neighbours_of(member)
        self.tokens, self.offsets = arrays["tokens", limit], arrays["offsets", limit]
        # On the host, so that choosing a batch's shape never waits for a GPU.
        # An empty question is read as one padding token.
        self.lengths: np.ndarray = np.diff(arrays.arrays["offsets", limit]).clip(1).astype(np.int32)
        self.blocks = [arrays[block] for block in blocks_of(member)]
        self.neighbours = arrays[neighbours] if neighbours else None
        if self.method.statistics == "none":  # a column of zeros, so that networks need no special case
            self.statistics = torch.zeros(len(self.lengths), 1, device=self.device)
        else:
            self.statistics = arrays["statistics"][:, : COUNT_COLUMNS if self.method.statistics == "counts" else None]
        self.embedding_width = sum(block.shape[1] for block in self.blocks)

    def window(self, rows: Tensor, cap: int | Tensor, steps: int, augment: bool) -> tuple[Tensor, Tensor]:
        """The ids, right-padded to (rows, steps), and the lengths."""
        first = self.offsets[rows][:, None]
        whole = self.offsets[rows + 1][:, None] - first
        kept = whole.clamp(max=cap)
        step = torch.arange(steps, device=self.device)
        head = 0 if self.method.keep == "end" else kept if self.method.keep == "start" else kept // 2
        places = first + step + (step >= head) * (whole - kept)
        ids = self.tokens[places.clamp(max=len(self.tokens) - 1)] * (step < kept)
        if augment and self.neighbours is not None:
            chance, choice = torch.rand(2, *ids.shape, device=self.device)
            swaps = self.neighbours[ids, (choice * self.neighbours.shape[1]).long()]
            ids = torch.where(chance < self.method.synonym_rate, swaps, ids)
        return ids, kept[:, 0].clamp(min=1)

    def vectors(self, ids: Tensor) -> Tensor:
        # Through fp32 where the target is bf16: torch's direct conversion is not vectorised.
        joined = torch.cat([torch.embedding(block, ids) for block in self.blocks], -1)
        return (joined.float() if self.dtype == torch.bfloat16 else joined).to(self.dtype)

    def padded(self, rows: Tensor, cap: int, augment: bool = False) -> PaddedBatch:
        ids, lengths = self.window(rows, cap, cap, augment)
        return PaddedBatch(self.vectors(ids), lengths, self.statistics[rows].float())

    def static(self, rows: Tensor, cap: Tensor, packing: Packing, augment: bool = False) -> StaticBatch:
        ids, lengths = self.window(rows, cap, len(packing.counts), augment)
        words = ids[packing.row, packing.step]
        each_its_own = torch.arange(len(words), device=self.device)
        return StaticBatch(packing, self.vectors(words), each_its_own, lengths, self.statistics[rows].float())

    def packed_ids(self, rows: Tensor, cap: int, augment: bool = False) -> tuple[Packing, Tensor, Tensor]:
        """The packing, its tokens' ids and the lengths. `rows` come longest first."""
        ids, lengths = self.window(rows, cap, cap, augment)
        packing = Packing(lengths.numpy(), self.device)
        return packing, ids[packing.row, packing.step], lengths

    def ragged(self, rows: Tensor, cap: int, augment: bool = False) -> RaggedBatch:
        packing, ids, lengths = self.packed_ids(rows, cap, augment)
        distinct, words = map(torch.from_numpy, np.unique(ids.numpy(), return_inverse=True))
        return RaggedBatch(packing, self.vectors(distinct), words, lengths, self.statistics[rows].float())
