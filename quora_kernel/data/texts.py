"""Texts before anything is fitted to them: cleaned, split into tokens, and measured."""

import unicodedata
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import partial
from itertools import cycle
from typing import Any

import numpy as np

from quora_kernel.data.tokens import TOKEN, Corpus, tokenize
from quora_kernel.runtime.clock import Clock
from quora_kernel.runtime.errors import KernelError
from quora_kernel.runtime.workers import Worker, result_of
from quora_kernel.settings import Method

JOBS_PER_WORKER = 25  # enough for a smooth progress bar
# Takes the name of a user's function, the function and the texts, and gives each text's result.
Mapper = Callable[[str, Callable[[str], Any], list[str]], list[Any]]


@dataclass
class Texts:
    cleaned: list[str]
    corpus: Corpus
    numbers: dict[str, np.ndarray]  # what each method's `features` gave
    counted: list[Any] = field(default_factory=list)  # by the statistics, which need them twice


def map_here(name: str, function: Any, texts: list[str], first_row: int = 0) -> list[Any]:
    results = []
    for row, text in enumerate(texts, first_row):
        try:
            result = function(text)
            if name == "features":
                result = np.array(result, float).ravel().tolist()
                if not all(map(np.isfinite, result)):
                    raise ValueError(f"it must return finite numbers, but gave {result!r:.60}")
            elif not isinstance(result, str):
                raise TypeError(f"it must return text, but gave {result!r:.60}")
        except Exception as error:
            cause = f"{type(error).__name__}: {error}"
            raise KernelError(f"{name} failed on row {row}, {text[:80]!r}: {cause}") from error
        results.append(result)
    return results


def map_on_workers(
    workers: Sequence[Worker], clock: Clock, name: str, function: Any, texts: list[str]
) -> list[Any]:
    size = max(1000, len(texts) // (JOBS_PER_WORKER * len(workers)))
    job = partial(map_here, name, function)
    results = []
    with clock.stage(name), clock.progress(name, len(texts)) as show:
        futures = [
            worker.submit(job, texts=texts[start : start + size], first_row=start)
            for start, worker in zip(range(0, len(texts), size), cycle(workers))
        ]
        for future in futures:
            results += result_of(future, tick=clock.check)
            show(len(results))
    return results


def as_table(rows: list[list[float]], texts: list[str]) -> np.ndarray:
    for row, numbers in enumerate(rows):
        if len(numbers) != len(rows[0]):
            found = f"{len(rows[0])} for the first text, and {len(numbers)} for {texts[row][:80]!r}"
            raise KernelError(f"features must always return as many numbers, but gave {found}")
    return np.array(rows)


@dataclass(frozen=True)
class TextRules:
    """A saved model keeps these, so that it splits texts as it did in training."""

    pattern: str = TOKEN
    composed: bool = True  # whether a letter and its accent are made one character first

    def parse(
        self,
        raw: list[str],
        methods: Sequence[Method],
        mapper: Mapper = map_here,
        timed: Any = nullcontext,
    ) -> Texts:
        """For methods that clean alike."""
        if self.composed:
            raw = [unicodedata.normalize("NFC", text) for text in raw]
        numbers = {
            method.name: as_table(mapper("features", method.features, raw), raw)
            for method in methods
            if method.features
        }
        cleaned = mapper("clean", methods[0].clean, raw) if methods[0].clean else raw
        with timed():
            return Texts(cleaned, tokenize(cleaned, self.pattern), numbers)
