"""One model's arrays on its device, and the batches that are cut from them."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from quora_kernel.data.statistics import COUNT_COLUMNS
from quora_kernel.engine.batch import Batch, Embedding, Engine, Window
from quora_kernel.engine.padded import padded_engine
from quora_kernel.engine.products import round_up
from quora_kernel.runtime.devices import product_dtype
from quora_kernel.settings import LONGEST_TEXT, Method, RunSettings


def engine_for(run: RunSettings, device: str, cpu_engine: Engine) -> tuple[Engine, torch.dtype]:
    if device != "cpu":
        return padded_engine, product_dtype(run, device)
    if run.engine == "padded" or cpu_engine is padded_engine:
        return padded_engine, torch.float32
    return cpu_engine, product_dtype(run, device)


def with_length_for(method: Method, lengths: np.ndarray) -> Method:
    """With a number in place of a training length of "auto"."""
    if method.train_length != "auto":
        return method
    usual = max(method.least_length, int(np.percentile(lengths, 99, method="higher")))
    if usual > LONGEST_TEXT:
        return replace(method, train_length=LONGEST_TEXT, keep="both")
    return replace(method, train_length=usual)


class Dataset:
    """`rows` are texts' numbers, and within a batch they come longest first."""

    def __init__(
        self, arrays: Mapping[str, Tensor], method: Method, engine: Engine, dtype: torch.dtype
    ) -> None:
        self.arrays = arrays
        self.method = method
        self.engine = engine
        self.device = arrays["tokens"].device
        # On the host, so that choosing a shape never waits for a GPU. An empty text is one token.
        self.lengths: Any = arrays["offsets"].diff().clamp(min=1).cpu().numpy()
        blocks = [arrays[name] for name in sorted(arrays) if name.startswith("block")]
        self.embedding = Embedding(blocks, arrays["ids"], dtype)
        self.counts = [arrays[name] for name in ("statistics", "features") if name in arrays]
        if method.statistics == "counts":
            self.counts[0] = self.counts[0][:, :COUNT_COLUMNS]
        if not self.counts:  # a column of zeros, so that networks need no special case
            self.counts = [torch.zeros(len(self.lengths), 1, device=self.device)]
        self.widths = [sum(part.shape[1] for part in parts) for parts in (blocks, self.counts)]
        self.augment: Callable[[Tensor], Tensor] = lambda tokens: tokens  # of a training batch

    def steps_for(self, length: Any) -> Any:
        """With fixed padding, how far a text is padded depends on its own length alone."""
        return round_up(length, self.method.train_length) if self.method.fixed_padding else length

    def window(self, rows: Tensor, cap: int, keep: str) -> Window:
        """With at most `cap` tokens of each text."""
        tokens = self.arrays["tokens"]
        first = self.arrays["offsets"][rows, None]
        whole = self.arrays["offsets"][rows + 1, None] - first
        kept = whole.clamp(max=cap)
        step = torch.arange(self.steps_for(cap), device=self.device)
        head = {"end": 0, "start": cap, "both": cap // 2}[keep]  # tokens before the cut
        places = first + torch.where(step < head, step, step + whole - kept)
        ids = tokens.take(places.clamp(max=len(tokens) - 1)).masked_fill(step >= kept, 0)
        statistics = torch.cat([part.index_select(0, rows) for part in self.counts], 1)
        return Window(ids, kept[:, 0].clamp(min=1), statistics.float())

    def draw(self, rows: np.ndarray, steps: int, rng: Generator) -> list[tuple[Tensor, int]]:
        """An epoch's batches, each with the most tokens that it keeps of a text.

        They are random by default, since batches of one length train worse.
        """
        method = self.method
        lengths = self.lengths

        def longest_first(rows: np.ndarray) -> Any:
            return rows[np.argsort(-lengths[rows], kind="stable")]

        rows = rng.permutation(rows)
        parts = np.array_split(longest_first(rows) if method.batches == "sorted" else rows, steps)
        batches = [longest_first(parts[step]) for step in rng.permutation(steps)]
        caps = [lengths[batch[0]] for batch in batches]
        if method.length_percentile < 100:
            caps = [np.percentile(lengths[batch], method.length_percentile) for batch in batches]
        caps = np.minimum(np.ceil(caps), method.train_length).astype(int).tolist()
        on_device = torch.from_numpy(np.concatenate(batches)).to(self.device)
        return list(zip(on_device.split(list(map(len, batches))), caps, strict=True))

    def training_batch(self, rows: Tensor, cap: int) -> Batch:
        tokens, lengths, statistics = self.window(rows, cap, self.method.keep)
        (batch,) = self.engine([Window(self.augment(tokens), lengths, statistics)], self.embedding)
        return batch
