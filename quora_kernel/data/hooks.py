"""Runs a method's own `clean` and `features` over the questions, on all cores."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import cycle
from typing import Any

import numpy as np

from quora_kernel.runtime.clock import Clock
from quora_kernel.runtime.errors import KernelError
from quora_kernel.runtime.store import fingerprint
from quora_kernel.runtime.workers import Worker, result_of
from quora_kernel.settings import Method

JOBS_PER_WORKER = (
    25  # enough for a smooth progress bar, and few enough that a large table travels cheaply
)


def in_workers(
    title: str,
    job: Callable[[list[str]], Any],
    texts: list[str],
    workers: Sequence[Worker],
    clock: Clock,
) -> list[Any]:
    """The job's result for each run of the texts."""
    size, results = max(1000, len(texts) // (JOBS_PER_WORKER * len(workers))), []
    with clock.stage(title), clock.progress(title, len(texts)) as show:
        parts = zip(range(0, len(texts), size), cycle(workers))
        for future in [
            worker.submit(partial(job, texts[start : start + size])) for start, worker in parts
        ]:
            results.append(result_of(future, f"{title} failed: ", clock.check))
            show(min(size * len(results), len(texts)))
    return results


def clean_some(clean: Callable[[str], str], texts: list[str]) -> list[str]:
    cleaned = list(map(clean, texts))
    for text, result in zip(texts, cleaned, strict=True):
        if not isinstance(result, str):
            raise KernelError(f"it must return text, but gave {result!r:.60} for {text[:80]!r}")
    return cleaned


def cleaned_texts(
    clean: Callable[[str], str], texts: list[str], workers: Sequence[Worker], clock: Clock
) -> list[str]:
    cleaned = [
        text
        for part in in_workers("clean", partial(clean_some, clean), texts, workers, clock)
        for text in part
    ]
    if not any(map(str.strip, cleaned)):
        raise KernelError("clean leaves nothing of any question")
    return cleaned


def measure_some(features: Callable[[str], Any], width: int, texts: list[str]) -> np.ndarray:
    table = np.empty((len(texts), width))
    for row, text in enumerate(texts):
        numbers = features(text)
        try:
            table[row] = numbers if width == 1 or len(numbers) == width else np.nan
        except (TypeError, ValueError):
            table[row] = np.nan
    for row in np.flatnonzero(~np.isfinite(table).all(1))[:1]:
        found = f"{features(texts[row])!r:.80} for {texts[row][:80]!r}"
        raise KernelError(
            f"it must return {width} finite numbers for every question, but gave {found}"
        )
    return table


def count_features(features: Callable[[str], Any], text: str) -> int:
    return int(np.size(features(text)))


def features_key(method: Method) -> tuple[str, str]:
    return "features", fingerprint(method.features)


def feature_table(
    features: Callable[[str], Any], texts: list[str], workers: Sequence[Worker], clock: Clock
) -> tuple[np.ndarray, np.ndarray]:
    """(questions, features), standardised; and their means and spreads. A constant column is left at 0."""
    width = result_of(
        workers[0].submit(partial(count_features, features, texts[0])), "features failed: "
    )
    table = np.concatenate(
        in_workers("features", partial(measure_some, features, width), texts, workers, clock)
    )
    scaling = np.stack([table.mean(0), np.where(np.ptp(table, 0) > 0, table.std(0), 1)])
    return standardised(table, scaling), scaling


def standardised(table: np.ndarray, scaling: np.ndarray) -> np.ndarray:
    return np.asarray((table - scaling[0]) / scaling[1]).clip(-6e4, 6e4).astype(np.float16)
