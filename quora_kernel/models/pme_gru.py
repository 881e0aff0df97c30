"""The 10th place's network: a projection meta embedding under a max-pooled GRU."""

from torch import Tensor, nn

from quora_kernel.models.gru import GRU_CELL
from quora_kernel.models.layers import Dense
from quora_kernel.models.recurrent import Batch, Recurrent


class PmeGru(nn.Module):
    def __init__(
        self, embedding_width: int, statistics_width: int, hidden: int, outputs: int = 1
    ) -> None:
        super().__init__()
        projection = nn.Sequential(Dense(embedding_width, 128), nn.ReLU())
        self.recurrent = Recurrent(GRU_CELL, 128, hidden, projection)
        self.head = nn.Sequential(nn.Linear(2 * hidden, 256), nn.ReLU(), nn.Linear(256, outputs))
        for parameter in self.parameters():
            if parameter.dim() == 2:
                nn.init.xavier_uniform_(parameter)
            else:
                nn.init.zeros_(parameter)

    def forward(self, batch: Batch) -> Tensor:
        logits: Tensor = self.head(batch.pool(batch.read(self.recurrent)).max)
        return logits.squeeze(1)
