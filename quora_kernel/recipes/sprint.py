"""The accuracy of the 2nd place's six models, in a small part of their time.

Four small GRUs read the embedding's principal components. A pilot finds the sincere questions that
are obviously so, and those sit most epochs out.
"""

from quora_kernel.models.max_gru import MaxGru
from quora_kernel.settings import Method, Recipe, RunSettings

QUICK_GRU = Method(
    "sprint",
    MaxGru,
    epochs=3,
    batch_size=128,
    most_steps=1000,
    hidden=64,
    learning_rate=1e-2,
    schedule="one-cycle",
    easy_below=0.1,
    base_rate_bias=True,
    statistics="none",
    fasttext_width=0,
    flags=False,
    pca_width=256,
)

SPRINT = Recipe("sprint", [QUICK_GRU], RunSettings(models=4, threshold="auto:rank:0.93"))
