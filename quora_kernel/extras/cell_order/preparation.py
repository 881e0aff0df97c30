"""All that a notebook needs besides the encoder. Workers do it while the encoder runs."""

import re
from collections import deque
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import cycle, islice
from typing import NamedTuple

import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer

from quora_kernel.extras.cell_order.cleaning import Cleaner, both_ends
from quora_kernel.extras.cell_order.notebooks import Notebook
from quora_kernel.extras.cell_order.outline import cell_features, cell_targets
from quora_kernel.runtime.errors import KernelError
from quora_kernel.runtime.workers import Worker, result_of

# read_CSVFile is read, CSV and File.
NAME_PART = re.compile(r"[A-Z]?[^\W\dA-Z_]+|[A-Z]+(?![a-z])|\d+")
STEM_LETTERS = 5
NOTEBOOKS_IN_A_JOB = 32
JOBS_AHEAD = 16  # more cells than the encoder takes at once


class PreparedCells(NamedTuple):
    """Of one notebook, code first."""

    texts: list[str]
    features: np.ndarray
    shared_words: np.ndarray | None  # if likeness is on
    targets: np.ndarray | None  # if the order is known


def word_stems(text: str) -> list[str]:
    return [word[:STEM_LETTERS].lower() for word in NAME_PART.findall(text)]


def shared_words(texts: Sequence[str]) -> np.ndarray:
    """(cells, cells) cosines. A word counts for more the rarer it is in this notebook."""
    if not any(map(NAME_PART.search, texts)):
        return np.zeros((len(texts), len(texts)), np.float32)
    vectorizer = TfidfVectorizer(analyzer=word_stems, sublinear_tf=True, dtype=np.float32)
    weights = vectorizer.fit_transform(texts)
    cosines: np.ndarray = (weights @ weights.T).toarray()
    return cosines


def prepare_notebooks(
    notebooks: Sequence[Notebook], words: int, likeness: bool
) -> list[PreparedCells]:
    cleaner = Cleaner()
    prepared = []
    for notebook in notebooks:
        code = [cleaner.repaired(source) for source in notebook.code.values()]
        markdown = [cleaner.prose(source) for source in notebook.markdown.values()]
        texts = [both_ends(text, words) for text in code + [cell.text for cell in markdown]]
        features = cell_features(len(code), markdown)
        cosines = shared_words(texts) if likeness else None
        targets = None
        if notebook.order:
            position = {cell: place for place, cell in enumerate(notebook.order)}
            positions = np.array([position[cell] for cell in notebook.cell_ids()])
            targets = cell_targets(features, positions)
        prepared.append(PreparedCells(texts, features, cosines, targets))
    return prepared


def prepared_ahead(
    notebooks: Sequence[Notebook], words: int, likeness: bool, workers: Sequence[Worker]
) -> Iterator[PreparedCells]:
    """In their order. Workers keep ahead of the reader; with none, a job waits to be needed."""
    jobs = (
        partial(prepare_notebooks, notebooks[start : start + NOTEBOOKS_IN_A_JOB], words, likeness)
        for start in range(0, len(notebooks), NOTEBOOKS_IN_A_JOB)
    )
    if not workers:
        yield from (cells for job in jobs for cells in job())
        return
    submitted = ((job, worker.submit(job)) for job, worker in zip(jobs, cycle(workers)))
    waiting = deque(islice(submitted, JOBS_AHEAD))
    while waiting:
        job, future = waiting.popleft()
        waiting.extend(islice(submitted, 1))
        try:
            yield from result_of(future)
        except KernelError as error:
            # A worker's death costs only time, and any other error shows again here.
            print(f"Some notebooks are prepared without a worker: {error}")
            yield from job()
