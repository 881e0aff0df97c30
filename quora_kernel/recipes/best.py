"""Four kinds of small network, trained as `sprint` is on different vectors, and a little TF-IDF."""

from dataclasses import replace

from quora_kernel.models.attentive_lstm import AttentiveLstm
from quora_kernel.models.lstm_conv import LstmConv
from quora_kernel.models.pme_gru import PmeGru
from quora_kernel.models.tfidf import TfidfRegression
from quora_kernel.recipes.sprint import QUICK_GRU
from quora_kernel.settings import VECTOR_FILES, Method, Recipe, RunSettings

GRU = replace(QUICK_GRU, name="gru", easy_below=0.05, fasttext_width=64, flags=True)
ATTENTION = replace(GRU, name="attention", network=AttentiveLstm, epochs=4, statistics="counts")
CONVOLUTION = replace(
    GRU,
    name="convolution",
    network=LstmConv,
    statistics="counts",
    files=("glove", "paragram"),
    file_weights=(0.7, 0.3),
    pca_width=0,
)
PROJECTION = replace(
    GRU,
    name="projection",
    network=PmeGru,
    epochs=4,
    learning_rate=5e-3,
    files=tuple(VECTOR_FILES),
    files_per_model=2,
    pca_width=0,
)
TERMS = Method("terms", TfidfRegression, weight=0.4)

BEST = Recipe(
    "best",
    (ATTENTION, PROJECTION, CONVOLUTION, GRU, TERMS),
    RunSettings(models=17, threshold="auto:rank:0.93"),
)
