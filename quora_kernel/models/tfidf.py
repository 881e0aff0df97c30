"""Logistic regression on the TF-IDF of words, pairs of words and runs of characters, all hashed."""

import zlib
from collections.abc import Mapping, Sequence
from typing import Self

import numpy as np
from scipy import sparse
from scipy.special import expit
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.linear_model import SGDClassifier
from sklearn.preprocessing import normalize

from quora_kernel.data.packing import offsets_of, packed, subwords_of
from quora_kernel.data.statistics import tally
from quora_kernel.data.tokens import TOKEN, tokenize

COLUMNS = 2**19  # for words and pairs, and as many for characters


def count_terms(texts: Sequence[str], pattern: str) -> list[sparse.csr_array]:
    """Words with pairs, and characters. Unlike scikit-learn, it hashes each distinct word once."""
    corpus = tokenize([text.lower() for text in texts], pattern)
    hashes = np.array([zlib.crc32(word.encode()) for word in corpus.words], np.int64)[corpus.tokens]
    pairs = np.roll(hashes, 1)
    pairs[corpus.offsets[:-1][np.diff(corpus.offsets) > 0]] = 1  # a first word pairs with the start
    terms = np.column_stack([hashes, pairs * 1_000_003 + hashes]).ravel() % COLUMNS
    buckets, owners = subwords_of(corpus.words, COLUMNS)
    by_word = buckets[np.argsort(owners, kind="stable")].astype(np.int32)
    runs = tally(by_word, offsets_of(np.bincount(owners, minlength=len(corpus.words))), COLUMNS)
    words = tally(corpus.tokens, corpus.offsets, len(corpus.words))
    return [tally(terms.astype(np.int32), 2 * corpus.offsets, COLUMNS), words @ runs]


class TfidfRegression(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """It trains on at most `most_sincere` rows of each class, which bounds its time and memory."""

    def __init__(self, strength: float = 4.0, most_sincere: int = 200_000) -> None:
        self.strength = strength
        self.most_sincere = most_sincere

    def fit(self, texts: Sequence[str], labels: np.ndarray) -> Self:
        labels = np.asarray(labels)
        classes = [np.flatnonzero(labels == one) for one in (0, 1)]
        classes = [np.random.default_rng(0).permutation(own) for own in classes]
        rows = np.concatenate([own[: self.most_sincere] for own in classes])
        self.pattern_ = TOKEN
        counts = count_terms([texts[row] for row in rows], self.pattern_)
        self.idf_ = np.array([TfidfTransformer().fit(own).idf_ for own in counts], np.float32)
        penalty = 1 / (self.strength * len(rows))
        regression = SGDClassifier("log_loss", alpha=penalty, max_iter=10, tol=None, random_state=0)
        regression.fit(self.weighted(counts), labels[rows])
        kept = [min(1, self.most_sincere / len(own)) for own in classes]
        self.coef_ = regression.coef_[0]
        self.classes_ = regression.classes_
        self.intercept_ = regression.intercept_ + np.log(kept[0] / kept[1])  # undoes the sampling
        return self

    def weighted(self, counts: list[sparse.csr_array]) -> sparse.csr_array:
        for own, idf in zip(counts, self.idf_, strict=True):
            own.data = (1 + np.log(own.data)) * idf[own.indices]
        return sparse.hstack([normalize(own, copy=False) for own in counts], "csr")

    def predict_proba(self, texts: Sequence[str]) -> np.ndarray:
        terms = self.weighted(count_terms(texts, self.pattern_))
        insincere = expit(terms @ self.coef_ + self.intercept_)
        return np.column_stack([1 - insincere, insincere])

    def state_dict(self) -> dict[str, np.ndarray]:
        """With this and `load_state_dict`, a classifier can be saved."""
        return {
            "idf": self.idf_,
            "coef": self.coef_,
            "intercept": self.intercept_,
            "pattern": packed([self.pattern_]),
        }

    def load_state_dict(self, arrays: Mapping[str, np.ndarray]) -> None:
        self.idf_ = arrays["idf"]
        self.coef_ = arrays["coef"]
        self.intercept_ = arrays["intercept"]
        self.pattern_ = arrays["pattern"].tobytes().decode()
