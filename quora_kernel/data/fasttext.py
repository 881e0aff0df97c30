"""fastText vectors (Bojanowski et al., 2017), trained on the questions by CBOW with negative sampling.

A word's subwords are summed once for each question, and not once for each window that holds it.
That is most of the work in gensim's version.
"""

from collections.abc import Sequence

import numpy as np
import torch

from quora_kernel.data.tokens import Corpus, code_points, offsets_of
from quora_kernel.engine.products import pad_to
from quora_kernel.engine.scan import rational_tanh
from quora_kernel.engine.simd import LANES, Array, Variable, compiled, loop

MIN_COUNT = 5  # a rarer word takes no part, and gets the mean of its subwords
BUCKETS, SUBWORD_LENGTHS = 1_000_000, range(3, 7)
WINDOW, NEGATIVES, FIRST_RATE, SUBSAMPLING = 5, 5, 0.025, 1e-4
QUESTIONS_AT_ONCE = 2000


def subwords_of(words: Sequence[str], buckets: int) -> tuple[np.ndarray, np.ndarray]:
    """The bucket of each run of 3 to 6 characters in "<word>", and the word that it is from."""
    points, bounds = code_points([f"<{word}>" for word in words])
    owners, hashes, found = (
        np.repeat(np.arange(len(words)), np.diff(bounds)),
        np.zeros(len(points), np.uint64),
        [],
    )
    for length in range(1, SUBWORD_LENGTHS.stop):
        hashes = (hashes ^ np.roll(points, 1 - length).astype(np.uint64)) * np.uint64(
            0x9E3779B97F4A7C15
        )
        inside = (np.arange(len(points)) + length <= bounds[owners + 1]) & (
            length in SUBWORD_LENGTHS
        )
        found.append(((hashes[inside] >> 32).astype(np.int64) % buckets, owners[inside]))
    return np.concatenate([bucket for bucket, _ in found]), np.concatenate(
        [owner for _, owner in found]
    )


@compiled
def cbow_steps(
    offsets: Array, tokens: Array, windows: Array, targets: Array, rate: Array, starts: Array, rows: Array,
    table: Array, outputs: Array, sums: Array, changes: Array, work: Array,
) -> None:  # fmt: skip
    """Word w is the sum of `table[rows[starts[w] : starts[w + 1]]]`. A token's first target is itself."""
    width, zero, mean, error = table.shape[1], rate.spread(0).like(0), 0, 1
    for question in loop(offsets.shape[0] - 1):
        first, end = offsets[question], offsets[question + 1]
        for place in loop(end, start=first):
            for unit in loop(width, LANES):
                total = Variable(zero)
                for row in loop(starts[tokens[place] + 1], start=starts[tokens[place]]):
                    total.set(total.get() + table[rows[row], unit])
                sums[place - first, unit], changes[place - first, unit] = total.get(), zero
        for place in loop(end, start=first):
            for unit in loop(width, LANES):
                total = Variable(zero - sums[place - first, unit])
                for other in loop(windows[1, place], start=windows[0, place]):
                    total.set(total.get() + sums[other - first, unit])
                work[mean, unit], work[error, unit] = total.get() / windows[2, place].spread(), zero
            for draw in loop(targets.shape[1]):
                target, total = targets[place, draw], Variable(zero)
                for unit in loop(width, LANES):
                    total.set(total.get() + work[mean, unit] * outputs[target, unit])
                predicted = 0.5 + 0.5 * rational_tanh(0.5 * total.get().sum())
                step = rate.spread(0) * (zero.where(draw > 0, 1) - predicted)
                for unit in loop(width, LANES):
                    work[error, unit] += step * outputs[target, unit]
                    outputs[target, unit] += step * work[mean, unit]
            for unit in loop(width, LANES):
                changes[place - first, unit] -= work[error, unit]  # a token is not its own context
                for other in loop(windows[1, place], start=windows[0, place]):
                    changes[other - first, unit] += work[error, unit]
        for place in loop(end, start=first):
            for row in loop(starts[tokens[place] + 1], start=starts[tokens[place]]):
                for unit in loop(width, LANES):
                    table[rows[row], unit] += changes[place - first, unit]


def train_fasttext(corpus: Corpus, width: int, epochs: int) -> tuple[np.ndarray, np.ndarray]:
    """(words, width), and (buckets, width) for the subwords. The same text always gives the same."""
    counts, rng = np.bincount(corpus.tokens, minlength=len(corpus.words)), np.random.default_rng(0)
    counts[counts < min(MIN_COUNT, counts.max())] = 0
    frequent, buckets = np.flatnonzero(counts), min(BUCKETS, 10 * len(counts))
    rows, owners = subwords_of(corpus.words, buckets)
    rows, owners = (
        np.r_[rows, buckets + frequent],
        np.r_[owners, frequent],
    )  # a frequent word has a row of its own too
    rows, sizes = (
        rows[np.argsort(owners, kind="stable")],
        np.bincount(owners, minlength=len(counts)),
    )
    table = torch.from_numpy(rng.random((buckets + frequent[-1] + 1, width), np.float32))
    table = pad_to(table.sub_(0.5).mul_(2 / width), LANES)
    outputs = torch.zeros(frequent[-1] + 1, table.shape[1])
    scratch = *torch.empty(2, 1000, table.shape[1]), torch.empty(2, table.shape[1])
    # In a small text, the usual rate would thin out the ordinary words as well as the commonest.
    rarity = max(SUBSAMPLING * counts.sum(), min(counts.sum() / 2, 1000)) / counts.clip(1)
    chance, starts = (np.sqrt(rarity) + rarity) * (counts > 0), offsets_of(sizes)
    noise = np.repeat(
        np.arange(len(counts)), np.ceil(counts**0.75 * (5e5 / np.sum(counts**0.75))).astype(int)
    )

    chunks = [*range(0, len(corpus.offsets) - 1, QUESTIONS_AT_ONCE)] * epochs
    for done, top in enumerate(chunks):
        offsets = corpus.offsets[top : top + QUESTIONS_AT_ONCE + 1]
        tokens = corpus.tokens[offsets[0] : offsets[-1]]
        kept = rng.random(len(tokens), np.float32) < chance[tokens]
        tokens, offsets = tokens[kept].astype(np.int64), offsets_of(kept)[offsets - offsets[0]]
        offsets = np.union1d(
            offsets, np.arange(0, len(tokens), len(scratch[0]))
        )  # a huge question goes in parts
        reach, place, lengths = (
            rng.integers(1, WINDOW + 1, len(tokens)),
            np.arange(len(tokens)),
            np.diff(offsets),
        )
        low = np.maximum(place - reach, np.repeat(offsets[:-1], lengths))
        high, before = (
            np.minimum(place + reach + 1, np.repeat(offsets[1:], lengths)),
            offsets_of(sizes[tokens]),
        )
        windows = np.stack([low, high, (before[high] - before[low] - sizes[tokens]).clip(1)])
        targets = np.column_stack(
            [tokens, noise[rng.integers(len(noise), size=(len(tokens), NEGATIVES))]]
        )
        rate = np.array([FIRST_RATE * (1 - (done + 0.5) / len(chunks))], np.float32)
        cbow_steps(offsets, tokens, windows, targets, rate, starts, rows, table, outputs, *scratch)
    vectors = torch.nn.functional.embedding_bag(
        torch.from_numpy(rows), table, torch.from_numpy(starts[:-1])
    )
    return vectors[:, :width].half().numpy(), table[:buckets, :width].half().numpy()
