"""Naive Bayes on the same terms. It gives rare ones their full say, which regression does not."""

from typing import Any

import numpy as np
from scipy import sparse

from quora_kernel.models.tfidf import TfidfRegression

SMOOTHING = 0.02
TEMPER = 4  # it takes every term for separate evidence, and so is far too sure


def log_shares(terms: sparse.csr_array, targets: np.ndarray) -> np.ndarray:
    """(terms, columns): each term's share of the text that a column marks."""
    totals = (terms.T @ sparse.csr_array(targets)).toarray()
    totals += SMOOTHING
    totals /= totals.sum(0, np.float64)
    return np.asarray(np.log(totals, totals))


class TfidfBayes(TfidfRegression):
    least_rows = 1

    def coefficients(self, terms: sparse.csr_array, targets: np.ndarray) -> tuple[Any, Any]:
        weights = log_shares(terms, targets)
        if not self.is_exclusive_:
            weights -= log_shares(terms, 1 - targets)
        weights /= TEMPER
        return weights, self.base_logits(targets)
