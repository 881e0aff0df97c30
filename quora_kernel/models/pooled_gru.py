"""A GRU pooled by its maximum and its mean, straight into the logits. It suits small data."""

import torch
from torch import Tensor, nn

from quora_kernel.models.gru import GRU_CELL
from quora_kernel.models.layers import ChannelDropout, Dense
from quora_kernel.models.recurrent import Batch, Recurrent


class PooledGru(nn.Module):
    def __init__(
        self, embedding_width: int, statistics_width: int, hidden: int, outputs: int = 1
    ) -> None:
        super().__init__()
        self.recurrent = Recurrent(GRU_CELL, embedding_width, hidden, ChannelDropout(0.15))
        self.head = nn.Sequential(nn.Dropout(0.25), Dense(4 * hidden + statistics_width, outputs))

    def forward(self, batch: Batch) -> Tensor:
        pools = batch.pool(batch.read(self.recurrent))
        logits: Tensor = self.head(torch.cat([pools.max, pools.mean, batch.statistics], 1))
        return logits.squeeze(1)
