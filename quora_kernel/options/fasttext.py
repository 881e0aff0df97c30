"""fastText vectors (Bojanowski et al., 2017), trained on the texts by CBOW.

A word's subwords are summed once for each text, and not once for each window that holds it. That
is most of the work in gensim's version.
"""

import time
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch.nn.functional import embedding_bag

from quora_kernel.data.features import Features
from quora_kernel.data.inputs import Fitting, Input
from quora_kernel.data.lexicon import Lexicon, Words
from quora_kernel.data.packing import offsets_of, subwords_of
from quora_kernel.data.texts import Texts
from quora_kernel.data.tokens import Corpus
from quora_kernel.engine.cpu.simd import LANES, Array, Variable, compiled, loop, rational_tanh
from quora_kernel.engine.products import pad_to
from quora_kernel.runtime.workers import result_of
from quora_kernel.training.kit import Option

MIN_COUNT = 5  # a rarer word takes no part, and gets the mean of its subwords
BUCKETS = 1_000_000
WINDOW = 5
NEGATIVES = 5
FIRST_RATE = 0.025
SUBSAMPLING = 1e-4
TEXTS_AT_ONCE = 2000
LONGEST_RUN = 1000  # tokens; a longer text goes in parts


@compiled
def cbow_steps(*arrays: Array) -> None:
    """Word w is the sum of `table[rows[starts[w] : starts[w + 1]]]`. Its first target is itself."""
    offsets, tokens, windows, targets, rate, starts, rows, table, outputs = arrays[:9]
    sums, changes, mean, error = arrays[9:]
    width = table.shape[1]
    zero = rate.spread(0).like(0)
    for text in loop(offsets.shape[0] - 1):
        first = offsets[text]
        end = offsets[text + 1]
        for place in loop(end, start=first):
            for unit in loop(width, LANES):
                total = Variable(zero)
                for row in loop(starts[tokens[place] + 1], start=starts[tokens[place]]):
                    total.set(total.get() + table[rows[row], unit])
                sums[place - first, unit] = total.get()
                changes[place - first, unit] = zero
        for place in loop(end, start=first):
            for unit in loop(width, LANES):
                total = Variable(zero - sums[place - first, unit])
                for other in loop(windows[1, place], start=windows[0, place]):
                    total.set(total.get() + sums[other - first, unit])
                mean[unit] = total.get() / windows[2, place].spread()
                error[unit] = zero
            for draw in loop(targets.shape[1]):
                target = targets[place, draw]
                total = Variable(zero)
                for unit in loop(width, LANES):
                    total.set(total.get() + mean[unit] * outputs[target, unit])
                predicted = 0.5 + 0.5 * rational_tanh(0.5 * total.get().sum())
                step = rate.spread(0) * (zero.where(draw > 0, 1) - predicted)
                for unit in loop(width, LANES):
                    error[unit] += step * outputs[target, unit]
                    outputs[target, unit] += step * mean[unit]
            for unit in loop(width, LANES):
                changes[place - first, unit] -= error[unit]  # a token is not its own context
                for other in loop(windows[1, place], start=windows[0, place]):
                    changes[other - first, unit] += error[unit]
        for place in loop(end, start=first):
            for row in loop(starts[tokens[place] + 1], start=starts[tokens[place]]):
                for unit in loop(width, LANES):
                    table[rows[row], unit] += changes[place - first, unit]


def context_windows(offsets: np.ndarray, sizes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """(3, tokens): where each token's context starts and ends, and how many subwords it has."""
    reach = rng.integers(1, WINDOW + 1, len(sizes))
    place = np.arange(len(sizes))
    low = np.maximum(place - reach, np.repeat(offsets[:-1], np.diff(offsets)))
    high = np.minimum(place + reach + 1, np.repeat(offsets[1:], np.diff(offsets)))
    before = offsets_of(sizes)
    return np.stack([low, high, (before[high] - before[low] - sizes).clip(1)])


def train_fasttext(corpus: Corpus, width: int, epochs: int) -> tuple[np.ndarray, np.ndarray]:
    """(words, width), and (buckets, width) for the subwords. A text always gives the same."""
    rng = np.random.default_rng(0)
    counts = np.bincount(corpus.tokens)
    counts[counts < min(MIN_COUNT, int(counts.max()))] = 0
    frequent = np.flatnonzero(counts)
    buckets = min(BUCKETS, 10 * len(counts))
    rows, owners = subwords_of(corpus.words, buckets)
    owners = np.r_[owners, frequent]  # a frequent word has a row of its own too
    rows = np.r_[rows, buckets + frequent][np.argsort(owners, kind="stable")]
    sizes = np.bincount(owners)
    starts = offsets_of(sizes)
    table = torch.from_numpy(rng.random((buckets + frequent[-1] + 1, width), np.float32))
    table = pad_to(table.sub_(0.5).mul_(2 / width), LANES)
    outputs = torch.zeros(frequent[-1] + 1, table.shape[1])
    scratch = *torch.empty(2, LONGEST_RUN, table.shape[1]), *torch.empty(2, table.shape[1])
    # In a small text, the usual rate would thin out the ordinary words as well as the commonest.
    total = int(counts.sum())
    rarity = max(SUBSAMPLING * total, min(total / 2, 1000)) / counts.clip(1)
    chance = np.where(counts, np.sqrt(rarity) + rarity, 0)
    shares = counts**0.75 * (5e5 / np.sum(counts**0.75))
    noise = np.repeat(np.arange(len(counts)), np.ceil(shares).astype(int))

    chunks = [*range(0, len(corpus.offsets) - 1, TEXTS_AT_ONCE)] * epochs
    for done, top in enumerate(chunks):
        offsets = corpus.offsets[top : top + TEXTS_AT_ONCE + 1]
        tokens = corpus.tokens[offsets[0] : offsets[-1]]
        kept = rng.random(len(tokens), np.float32) < chance[tokens]
        tokens = tokens[kept].astype(np.int64)
        offsets = offsets_of(kept)[offsets - offsets[0]]
        offsets = np.union1d(offsets, np.arange(0, len(tokens), LONGEST_RUN))
        windows = context_windows(offsets, sizes[tokens], rng)
        negatives = noise[rng.integers(len(noise), size=(len(tokens), NEGATIVES))]
        targets = np.column_stack([tokens, negatives])
        rate = np.array([FIRST_RATE * (1 - (done + 0.5) / len(chunks))], np.float32)
        cbow_steps(offsets, tokens, windows, targets, rate, starts, rows, table, outputs, *scratch)
    vectors = embedding_bag(torch.from_numpy(rows), table, torch.from_numpy(starts[:-1]))
    return vectors[:, :width].half().numpy(), table[:buckets, :width].half().numpy()


def timed_fasttext(corpus: Corpus, width: int, epochs: int) -> tuple[np.ndarray, np.ndarray, float]:
    began = time.process_time()
    return *train_fasttext(corpus, width, epochs), time.process_time() - began


@dataclass(frozen=True)
class FastTextBlock(Input):
    width: int
    epochs: int
    stage = "fasttext"

    def __str__(self) -> str:
        return f"{self.width} {self.epochs}"

    def start(self, texts: Texts, lexicon: Lexicon, fitting: Fitting) -> None:
        if f"fasttext {self}" not in lexicon.learned or f"subwords {self}" not in lexicon.learned:
            job = partial(timed_fasttext, texts.corpus, self.width, self.epochs)
            fitting.jobs[self] = fitting.workers[-1].submit(job)

    def fit(self, texts: Texts, lexicon: Lexicon, fitting: Fitting) -> None:
        if job := fitting.jobs.pop(self, None):
            vectors, subwords, seconds = result_of(job, "fastText failed: ", fitting.clock.check)
            lexicon.learned[f"fasttext {self}"] = vectors
            lexicon.learned[f"subwords {self}"] = subwords
            fitting.clock.seconds_beside += seconds

    def transform(self, texts: Texts, words: Words) -> np.ndarray:
        table = words.learned[f"fasttext {self}"].take(words.ids, 0, mode="clip")
        if words.new:  # each is the mean of its subwords
            subwords = words.learned[f"subwords {self}"]
            rows, owners = subwords_of(words.new, len(subwords))
            sums = np.zeros((len(words.new), self.width), np.float32)
            np.add.at(sums, owners, subwords[rows].astype(np.float32))
            table[words.is_new] = sums / np.bincount(owners)[:, None]
        return table


class FastText(Option):
    setting = "fasttext_width"

    def add_inputs(self, features: Features) -> None:
        for member, inputs in features.inputs.items():
            method = member.method
            if method.fasttext_width:
                block = FastTextBlock(method.fasttext_width, method.fasttext_epochs)
                inputs["block 2: fastText"] = block
