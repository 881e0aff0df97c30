"""The padded engine, for cuDNN: two one-way calls on right-padded rows are exact, and fast."""

from collections.abc import Sequence

import torch
from torch import Tensor

from quora_kernel.engine.batch import Batch, Embedding, Pools, Recurrent, Window
from quora_kernel.engine.products import pad_to


class PaddedBatch(Batch):
    def read(self, layer: Recurrent, states: Tensor | None = None) -> Tensor:
        if states is None:
            states = self.embedding.vectors(self.tokens)
        dtype = self.embedding.dtype
        inputs = pad_to(layer.word_layers(states.to(dtype)), 8)

        # Each place's mirror image within its own text, in the flattened batch.
        rows, steps = (torch.arange(size, device=inputs.device) for size in self.tokens.shape)
        mirror = rows[:, None] * len(steps) + (self.lengths[:, None] - 1 - steps) % len(steps)

        def mirrored(values: Tensor) -> Tensor:
            return values.flatten(0, 1).index_select(0, mirror.flatten()).view(values.shape)

        with torch.autocast("cuda", enabled=dtype == torch.float16):
            forwards, _ = layer.directions[0](inputs)
            backwards, _ = layer.directions[1](mirrored(inputs))
        return torch.cat([forwards, mirrored(backwards)], -1)

    def pool(self, states: Tensor) -> Pools:
        beyond = ~self.mask[..., None]
        last = (self.lengths - 1)[:, None, None].expand(-1, 1, states.shape[2])
        return Pools(
            max=states.masked_fill(beyond, -torch.inf).max(1).values.float(),
            mean=states.masked_fill(beyond, 0).sum(1, dtype=torch.float32) / self.lengths[:, None],
            first=states[:, 0].float(),
            last=states.gather(1, last)[:, 0].float(),
        )

    def padded(self, states: Tensor | None = None) -> tuple[Tensor, Tensor]:
        if states is None:
            states = self.embedding.vectors(self.tokens)
        return states.float().masked_fill(~self.mask[..., None], 0), self.mask.clone()


def padded_engine(windows: Sequence[Window], embedding: Embedding) -> list[PaddedBatch]:
    return [PaddedBatch(window, embedding) for window in windows]
