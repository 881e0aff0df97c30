"""After the 3rd place (discussion 80495).

A GRU reads an LSTM's states. One model has GloVe beside wiki-news, and the other GloVe beside
Paragram.
"""

from dataclasses import replace

from quora_kernel.models.lstm_gru import LstmGru
from quora_kernel.settings import Method, Recipe, RunSettings

WITH_WIKI_NEWS = Method(
    "lstm-gru",
    LstmGru,
    epochs=4,
    batch_size=512,
    decay=1.0,
    epoch_weights=(0.3, 0.7),
    statistics="none",
    look_up=("exact", "any-case", "number", "one-edit"),
    unknown="shared",
    fasttext_width=0,
    flags=False,
)
WITH_PARAGRAM = replace(WITH_WIKI_NEWS, name="lstm-gru-paragram", files=("glove", "paragram"))

LSTM_GRU = Recipe(
    "lstm-gru", (WITH_WIKI_NEWS, WITH_PARAGRAM), RunSettings(models=2, threshold="auto:0.35")
)
