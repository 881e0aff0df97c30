"""An LSTM into a GRU, pooled by attention, on text with its contractions spelled out."""

import re

import torch
from torch import nn

from quora_kernel.models.gru import GRU_CELL
from quora_kernel.models.layers import Attention
from quora_kernel.models.lstm import LSTM_CELL
from quora_kernel.models.recurrent import Recurrent
from quora_kernel.settings import Method, Recipe, RunSettings

CONTRACTIONS = {
    "can't": "can not",
    "won't": "will not",
    "n't": " not",
    "'re": " are",
    "'ve": " have",
    "'ll": " will",
}
CONTRACTION = re.compile("|".join(CONTRACTIONS))


def clean(text):
    return CONTRACTION.sub(lambda found: CONTRACTIONS[found[0]], text.replace("’", "'"))


class Attentive(nn.Module):
    def __init__(self, embedding_width, statistics_width, hidden):
        super().__init__()
        self.lstm = Recurrent(LSTM_CELL, embedding_width, hidden)
        self.gru = Recurrent(GRU_CELL, 2 * hidden, hidden)
        self.attention = Attention(2 * hidden)
        self.head = nn.Sequential(nn.Dropout(0.1), nn.Linear(4 * hidden, 1))

    def forward(self, batch):
        states = batch.read(self.gru, batch.read(self.lstm))
        attended = self.attention(*batch.padded(states))
        return self.head(torch.cat([attended, batch.pool(states).max], 1))[:, 0]


RECIPE = Recipe(
    "attentive", [Method("attentive", Attentive, clean=clean, epochs=4)], RunSettings(models=4)
)
