"""The 1st place's network: an LSTM under a convolution of kernel size 1."""

import torch
from torch import Tensor, nn

from quora_kernel.models.layers import ChannelDropout, Dense
from quora_kernel.models.lstm import LSTM_CELL
from quora_kernel.models.recurrent import Batch, Recurrent


class LstmConv(nn.Module):
    def __init__(
        self, embedding_width: int, statistics_width: int, hidden: int, outputs: int = 1
    ) -> None:
        super().__init__()
        self.recurrent = Recurrent(LSTM_CELL, embedding_width, hidden, ChannelDropout(0.1))
        self.convolution = Dense(2 * hidden, 64)  # with kernel size 1, the same map on every token
        self.statistics = nn.Sequential(nn.Linear(statistics_width, 64), nn.ReLU())
        self.head = nn.Sequential(
            nn.Linear(128, 128),
            nn.ReLU(),
            nn.Dropout(0.1),
            nn.BatchNorm1d(128),
            nn.Linear(128, outputs),
        )

    def forward(self, batch: Batch) -> Tensor:
        pooled = batch.pool(self.convolution(batch.read(self.recurrent))).max
        logits: Tensor = self.head(torch.cat([pooled, self.statistics(batch.statistics)], 1))
        return logits.squeeze(1)
