"""An LSTM pooled by attention and by its maximum, beside the question's statistics."""

import torch
from torch import Tensor, nn

from quora_kernel.models.layers import Attention, ChannelDropout
from quora_kernel.models.lstm import LSTM_CELL
from quora_kernel.models.recurrent import Batch, Recurrent


class AttentiveLstm(nn.Module):
    def __init__(
        self, embedding_width: int, statistics_width: int, hidden: int, outputs: int = 1
    ) -> None:
        super().__init__()
        self.recurrent = Recurrent(LSTM_CELL, embedding_width, hidden, ChannelDropout(0.15))
        self.attention = Attention(2 * hidden)
        self.head = nn.Sequential(
            nn.Linear(4 * hidden + statistics_width, 64),
            nn.ReLU(),
            nn.Dropout(0.1),
            nn.Linear(64, outputs),
        )

    def forward(self, batch: Batch) -> Tensor:
        states = batch.read(self.recurrent)
        pooled = [batch.pool(states).max, self.attention(*batch.padded(states)), batch.statistics]
        logits: Tensor = self.head(torch.cat(pooled, 1))
        return logits.squeeze(1)
