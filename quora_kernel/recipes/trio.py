"""The three published networks in one blend, each with what cross-validation showed it to lack."""

from dataclasses import replace

from quora_kernel.recipes.lstm_conv import LSTM_CONV
from quora_kernel.recipes.pme_ema import PME_EMA
from quora_kernel.recipes.stats_gru import STATS_GRU
from quora_kernel.settings import Method, Recipe, RunSettings

AVERAGED_GRU = replace(STATS_GRU.methods[0], weight_averaging=0.9)
# The 10th place's network and pairs of files, on the 2nd place's words and number of steps.
RICHER_PME = replace(
    PME_EMA.methods[0],
    epochs=Method.epochs,
    batch_size=Method.batch_size,
    look_up=Method.look_up,
    unknown=Method.unknown,
    fasttext_width=Method.fasttext_width,
    flags=True,
)

TRIO = Recipe(
    "trio",
    (RICHER_PME, LSTM_CONV.methods[0], AVERAGED_GRU),
    RunSettings(models=18, threshold="auto:rank:0.93"),
)
