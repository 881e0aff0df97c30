"""A max-pooled GRU under a small head."""

from torch import Tensor, nn

from quora_kernel.models.gru import GRU_CELL
from quora_kernel.models.layers import ChannelDropout
from quora_kernel.models.recurrent import Batch, Recurrent


class MaxGru(nn.Module):
    def __init__(
        self, embedding_width: int, statistics_width: int, hidden: int, outputs: int = 1
    ) -> None:
        super().__init__()
        self.recurrent = Recurrent(GRU_CELL, embedding_width, hidden, ChannelDropout(0.05))
        self.head = nn.Sequential(
            nn.Linear(2 * hidden, 64), nn.ReLU(), nn.Dropout(0.1), nn.Linear(64, outputs)
        )

    def forward(self, batch: Batch) -> Tensor:
        logits: Tensor = self.head(batch.pool(batch.read(self.recurrent)).max)
        return logits.squeeze(1)
