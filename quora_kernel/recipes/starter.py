"""A start for any competition: quick GRUs, and two linear models of TF-IDF, in folds.

Their weights in the blend, and any threshold, are tuned on the rows that each left out.
"""

from quora_kernel.models.naive_bayes import TfidfBayes
from quora_kernel.models.pooled_gru import PooledGru
from quora_kernel.models.tfidf import TfidfRegression
from quora_kernel.settings import Method, Recipe, RunSettings

ENGLISH_VECTORS = "hf:sentence-transformers/all-MiniLM-L6-v2"
GRU = Method(
    "gru",
    PooledGru,
    epochs=3,
    batch_size=64,
    most_steps=1000,
    hidden=64,
    learning_rate=1e-2,
    schedule="one-cycle",
    weight_decay=0.05,
    base_rate_bias=True,
    keep="both",
    statistics="none",
    files=(ENGLISH_VECTORS,),
    fasttext_width=0,
)

STARTER = Recipe(
    "starter",
    [GRU, Method("terms", TfidfRegression), Method("bayes", TfidfBayes)],
    RunSettings(models=15, folds=5, blend="tuned", threshold="tuned"),
)
