"""The 3rd place's network: a GRU on an LSTM's states, both max-pooled."""

import torch
from torch import Tensor, nn

from quora_kernel.models.gru import GRU_CELL
from quora_kernel.models.layers import ChannelDropout
from quora_kernel.models.lstm import LSTM_CELL
from quora_kernel.models.recurrent import Batch, Recurrent


class LstmGru(nn.Module):
    def __init__(
        self, embedding_width: int, statistics_width: int, hidden: int, outputs: int = 1
    ) -> None:
        super().__init__()
        self.lstm = Recurrent(LSTM_CELL, embedding_width, 2 * hidden, ChannelDropout(0.3))
        self.gru = Recurrent(GRU_CELL, 4 * hidden, hidden)
        self.head = nn.Linear(6 * hidden, outputs)

    def forward(self, batch: Batch) -> Tensor:
        lower = batch.read(self.lstm)
        upper = batch.read(self.gru, lower)
        logits: Tensor = self.head(torch.cat([batch.pool(lower).max, batch.pool(upper).max], 1))
        return logits.squeeze(1)
