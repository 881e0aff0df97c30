"""The 2nd place's network: a GRU pooled four ways, beside the question's statistics."""

import torch
from torch import Tensor, nn

from quora_kernel.models.gru import GRU_CELL
from quora_kernel.models.layers import Dense, WideDropout
from quora_kernel.models.recurrent import Batch, Recurrent


class StatsGru(nn.Module):
    def __init__(
        self, embedding_width: int, statistics_width: int, hidden: int, outputs: int = 1
    ) -> None:
        super().__init__()
        self.recurrent = Recurrent(GRU_CELL, embedding_width, hidden)
        self.statistics = nn.Sequential(
            nn.Linear(statistics_width, 32), nn.ReLU(), nn.Linear(32, 16), nn.ReLU()
        )
        joined = 4 * 2 * hidden + 16  # four pools of two directions, and the statistics
        self.head = nn.Sequential(
            nn.BatchNorm1d(joined),
            nn.ReLU(),
            WideDropout(0.25),
            Dense(joined, 64),
            nn.BatchNorm1d(64),
            nn.ReLU(),
            nn.Dropout(0.1),
            nn.Linear(64, outputs),
        )

    def forward(self, batch: Batch) -> Tensor:
        # For plain PyTorch, batch.padded(states) gives a tensor and a mask.
        states = batch.read(self.recurrent)
        pools = batch.pool(states)  # max, mean, first and last, each (rows, 2 * hidden)
        logits: Tensor = self.head(torch.cat([*pools, self.statistics(batch.statistics)], 1))
        return logits.squeeze(1)
