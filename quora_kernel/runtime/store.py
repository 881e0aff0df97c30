"""Prepared arrays on disk: the workers map them into memory, and a cache keeps them for the next run."""

import hashlib
from collections.abc import Hashable
from pathlib import Path

import numpy as np

from quora_kernel.runtime.output import replacing


def digest(*parts: str | bytes) -> str:
    hasher = hashlib.sha256()
    for part in parts:
        data = part.encode("utf-8", "surrogateescape") if isinstance(part, str) else part
        hasher.update(b"%d:" % len(data))
        hasher.update(data)
    return hasher.hexdigest()[:20]


class Store:
    """Arrays by key. A key's `repr` must say all that sets its array apart from the folder's others."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.folder = folder.resolve()

    def path(self, key: Hashable) -> Path:
        return self.folder / f"{digest(repr(key))}.npy"

    def __contains__(self, key: Hashable) -> bool:
        return self.path(key).exists()

    def __getitem__(self, key: Hashable) -> np.ndarray:
        # Copy-on-write, since torch wants writable memory; nothing writes to it.
        array: np.ndarray = np.load(self.path(key), mmap_mode="c")
        return array

    def __setitem__(self, key: Hashable, array: np.ndarray) -> None:
        with replacing(self.path(key)) as draft:
            np.save(draft, array)
