"""Logistic regression on the TF-IDF of words, pairs of words and runs of characters, all hashed."""

import zlib
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
import torch
from scipy import sparse
from scipy.special import expit, logit, softmax
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.preprocessing import label_binarize, normalize
from torch.nn.functional import embedding_bag

from quora_kernel.data.packing import offsets_of, packed, subwords_of
from quora_kernel.data.statistics import tally
from quora_kernel.data.tokens import TOKEN, tokenize

COLUMNS = 2**19  # for words and pairs, and as many for characters
MOST_WEIGHTS = 2**26  # with many classes, only the commonest terms are kept
EPOCHS = 4
BATCH_SIZE = 32
SAVED_ARRAYS = ("idf", "columns", "coef", "intercept", "classes", "is_exclusive")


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
    """It trains on at most `most_sincere` rows of each class, which bounds its time and memory.

    Labels are classes, or a table of 0 and 1 with several labels to a text.
    """

    least_rows = 2  # that a term must be in

    def __init__(self, strength: float = 4.0, most_sincere: int = 200_000) -> None:
        self.strength = strength
        self.most_sincere = most_sincere

    def fit(self, texts: Sequence[str], labels: np.ndarray) -> Self:
        labels = np.asarray(labels)
        has_several = labels.ndim > 1
        classes, strata = np.unique(labels.any(1) if has_several else labels, return_inverse=True)
        self.classes_ = np.arange(labels.shape[1]) if has_several else classes
        self.is_exclusive_ = len(classes) > 2
        order = np.random.default_rng(0).permutation(len(labels))
        by_class = [order[strata[order] == one] for one in range(len(classes))]
        rows = np.concatenate([own[: self.most_sincere] for own in by_class])
        targets = labels[rows] if has_several else label_binarize(labels[rows], classes=classes)
        terms = self.fit_terms([texts[row] for row in rows], targets.shape[1])
        self.coef_, self.intercept_ = self.coefficients(terms, targets.astype(np.float32))
        dropped = np.log(np.maximum(np.bincount(strata) / self.most_sincere, 1))
        self.intercept_ += dropped if self.is_exclusive_ else dropped[-1] - dropped[0]
        return self

    def fit_terms(self, texts: list[str], outputs: int) -> sparse.csr_array:
        self.pattern_ = TOKEN
        counts = count_terms(texts, self.pattern_)
        holding = np.array([np.bincount(own.indices, minlength=COLUMNS) for own in counts])
        commonest = np.sort(holding, None)[::-1][: MOST_WEIGHTS // outputs + 1]
        is_kept = holding > max(commonest[-1], self.least_rows - 1)
        self.idf_ = np.where(is_kept, 1 + np.log(len(texts) / holding.clip(1)), 0).astype(
            np.float32
        )
        self.columns_ = np.flatnonzero(is_kept)
        return self.weighted(counts)

    def weighted(self, counts: list[sparse.csr_array]) -> sparse.csr_array:
        for own, idf in zip(counts, self.idf_, strict=True):
            own.data = (1 + np.log(own.data)) * idf[own.indices]
        return sparse.hstack([normalize(own, copy=False) for own in counts], "csr")[
            :, self.columns_
        ]

    def base_logits(self, targets: np.ndarray) -> np.ndarray:
        shares = targets.mean(0).clip(1e-6, 1 - 1e-6)
        return np.asarray(np.log(shares) if self.is_exclusive_ else logit(shares))

    def coefficients(self, terms: sparse.csr_array, targets: np.ndarray) -> tuple[Any, Any]:
        """By gradient descent. It has no penalty, but `strength` says how far it goes."""
        weights = torch.zeros(terms.shape[1], targets.shape[1])
        bias = torch.from_numpy(self.base_logits(targets))
        rng = np.random.default_rng(0)
        for epoch in range(EPOCHS):
            rate = self.strength / 4 * (1 - epoch / EPOCHS)
            order = rng.permutation(len(targets))
            shuffled = terms[order]
            parts = shuffled.indices, shuffled.data, shuffled.indptr, targets[order]
            columns, values, starts, wanted = map(torch.from_numpy, parts)
            for first in range(0, len(order), BATCH_SIZE):
                edges = starts[first : first + BATCH_SIZE + 1]
                own = slice(edges[0], edges[-1])
                bags: Any = {"offsets": edges[:-1] - edges[0], "per_sample_weights": values[own]}
                logits = embedding_bag(columns[own], weights, mode="sum", **bags) + bias
                given = logits.softmax(1) if self.is_exclusive_ else logits.sigmoid()
                errors = given - wanted[first : first + BATCH_SIZE]
                slopes = errors.repeat_interleave(edges.diff(), 0) * (rate * values[own, None])
                weights.index_add_(0, columns[own].long(), slopes.neg_())
                bias -= rate / 10 * errors.mean(0)
        return weights.numpy(), bias.numpy()

    def predict_proba(self, texts: Sequence[str]) -> np.ndarray:
        logits = self.weighted(count_terms(texts, self.pattern_)) @ self.coef_ + self.intercept_
        logits = logits.astype(np.float64)
        if logits.shape[1] == 1:
            return np.asarray(expit(np.column_stack([-logits, logits])))
        return np.asarray(softmax(logits, 1) if self.is_exclusive_ else expit(logits))

    def state_dict(self) -> dict[str, np.ndarray]:
        """With this and `load_state_dict`, a classifier can be saved."""
        state = {name: np.asarray(getattr(self, f"{name}_")) for name in SAVED_ARRAYS}
        return state | {"pattern": packed([self.pattern_])}

    def load_state_dict(self, arrays: Mapping[str, np.ndarray]) -> None:
        for name in SAVED_ARRAYS:
            setattr(self, f"{name}_", arrays[name])
        self.pattern_ = arrays["pattern"].tobytes().decode()
