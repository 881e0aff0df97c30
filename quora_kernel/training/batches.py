"""Which rows make each step of an epoch. Within a batch, rows come longest first."""

from dataclasses import dataclass

import numpy as np

from quora_kernel.settings import Method


@dataclass(frozen=True)
class Plan:
    batches: list[np.ndarray]
    caps: list[int]  # the most tokens that each batch keeps of a question


def longest_first(rows: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    return rows[np.argsort(-lengths[rows], kind="stable")]


def batch_cap(lengths: np.ndarray, method: Method) -> int:
    """The given percentile of a batch's own lengths, rounded up, within the method's limit."""
    longest = lengths.max() if method.length_percentile == 100 else np.percentile(lengths, method.length_percentile)
    return min(int(np.ceil(longest)), method.train_length)


def random_plan(rows: np.ndarray, lengths: np.ndarray, method: Method, rng: np.random.Generator) -> Plan:
    """Every row once. Batches are drawn at random, since batches of one length train worse.

    A last batch of one row joins the one before it, as BatchNorm can't train on a single row.
    """
    cuts = range(method.batch_size, len(rows) - 1, method.batch_size)
    batches = [longest_first(batch, lengths) for batch in np.split(rng.permutation(rows), cuts)]
    return Plan(batches, [batch_cap(lengths[batch], method) for batch in batches])


def quantile_plan(rows: np.ndarray, lengths: np.ndarray, method: Method, rng: np.random.Generator) -> Plan:
    """Each batch has one row from each length quantile, so that all batches fit one shape.

    The rows that would not fill a last batch sit the epoch out, so no filler row reaches BatchNorm.
    """
    size = min(method.batch_size, len(rows))
    taking_part = rng.permutation(rows)[: len(rows) // size * size]
    quantiles = longest_first(taking_part, lengths).reshape(size, -1)
    batches = list(rng.permuted(quantiles, axis=1).T)
    return Plan(batches, [batch_cap(lengths[batch], method) for batch in batches])
