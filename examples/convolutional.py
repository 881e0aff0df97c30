"""Convolutions over one to four words, max-pooled, with no RNN.

A small embedding trains beside the frozen one.
"""

import torch
from torch import nn

from quora_kernel.settings import Method, Recipe, RunSettings

OWN_WORDS, OWN_WIDTH = 5000, 16  # rarer words share the last row


class Convolutional(nn.Module):
    def __init__(self, embedding_width, statistics_width, hidden):
        super().__init__()
        self.embedding = nn.Embedding(OWN_WORDS, OWN_WIDTH, padding_idx=0)
        nn.init.zeros_(self.embedding.weight)
        # No bias, so padding stays zero.
        self.narrow = nn.Linear(embedding_width + OWN_WIDTH, hidden, bias=False)
        self.convolutions = nn.ModuleList(
            nn.Conv1d(hidden, hidden // 2, size, padding=size - 1) for size in range(1, 5)
        )
        self.head = nn.Sequential(nn.ReLU(), nn.Dropout(0.2), nn.Linear(4 * (hidden // 2), 1))

    def forward(self, batch):
        vectors, mask = batch.padded()
        words = self.narrow(
            torch.cat([vectors, self.embedding(batch.ids().clamp(max=OWN_WORDS - 1))], 2)
        )
        # Each place sees the words up to its own, so those past the last step can go.
        places = torch.cat(
            [convolution(words.mT)[..., : mask.shape[1]] for convolution in self.convolutions], 1
        )
        return self.head(batch.pool(places.mT).max)[:, 0]


# Plain PyTorch computes the padding too, and batches sorted by length have next to none.
RECIPE = Recipe(
    "convolutional",
    [Method("convolutional", Convolutional, batches="sorted")],
    RunSettings(models=4),
)
