"""Vectors trained on the questions themselves."""

import time
from itertools import pairwise
from pathlib import Path

import numpy as np

from quora_kernel.data.tokens import Corpus

FASTTEXT_MIN_COUNT = 5  # a rarer word gets the mean of its subwords
FASTTEXT_BUCKETS = 1_000_000
FASTTEXT_SUBSAMPLING = 1e-4  # fastText's own default, which thins only the commonest words
SENTENCES_AT_ONCE = 50_000


def write_sentences(corpus: Corpus, path: Path) -> None:
    words = np.array(corpus.words, object)
    with path.open("w", encoding="utf-8") as file:
        for start in range(0, len(corpus.offsets) - 1, SENTENCES_AT_ONCE):
            offsets = corpus.offsets[start : start + SENTENCES_AT_ONCE + 1]
            tokens = words[corpus.tokens[offsets[0] : offsets[-1]]].tolist()
            bounds = pairwise((offsets - offsets[0]).tolist())
            file.writelines(" ".join(tokens[begin:end]) + "\n" for begin, end in bounds)


def train_fasttext(corpus: Corpus, width: int, epochs: int, threads: int, scratch: Path) -> tuple[np.ndarray, float]:
    """(words, width), by CBOW on subwords of 3 to 6 characters, and a thread's seconds over the passes."""
    from gensim.models import FastText  # slow to import, and only the worker that runs this needs it

    # From a file, gensim's threads run free of the interpreter lock.
    sentences = scratch / "sentences.txt"
    write_sentences(corpus, sentences)
    counts = np.bincount(corpus.tokens, minlength=len(corpus.words)).tolist()
    model = FastText(
        vector_size=width,
        workers=threads,
        min_count=min(FASTTEXT_MIN_COUNT, max(counts)),
        bucket=min(FASTTEXT_BUCKETS, 10 * len(counts)),
        # In a small text, the usual rate would thin out the ordinary words as well.
        sample=max(FASTTEXT_SUBSAMPLING, min(0.5, 1000 / len(corpus.tokens))),
    )
    model.build_vocab_from_freq(dict(zip(corpus.words[1:], counts[1:], strict=True)))
    began = time.process_time()
    model.train(corpus_file=str(sentences), total_words=len(corpus.tokens), epochs=epochs)
    seconds = (time.process_time() - began) / threads
    sentences.unlink()
    return np.vstack([np.zeros(width, np.float32), model.wv[corpus.words[1:]]]), seconds
