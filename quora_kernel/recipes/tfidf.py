"""Logistic regression on the TF-IDF of words and characters.

It is weak alone, and errs unlike the networks.
"""

from quora_kernel.models.tfidf import TfidfRegression
from quora_kernel.settings import Method, Recipe, RunSettings

TFIDF = Recipe(
    "tfidf",
    [Method("tfidf", TfidfRegression, weight=0.2)],
    RunSettings(models=1, threshold="auto:rank:0.93"),
)
