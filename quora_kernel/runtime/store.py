"""Arrays on disk, which a cache keeps for the next run."""

import zlib
from collections.abc import Hashable
from pathlib import Path

import numpy as np

from quora_kernel.runtime.digests import digest
from quora_kernel.runtime.output import replacing


class Store:
    """Arrays by key. A key's `repr` must say all that sets its array apart from the others."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.folder = folder.resolve()

    def path(self, key: Hashable) -> Path:
        return self.folder / f"{digest(repr(key))}.npy"

    def has(self, key: Hashable) -> bool:
        """A file ends with its checksum. A damaged one counts as missing, and is made again."""
        path = self.path(key)
        if not (path.exists() and path.stat().st_size):
            return False
        content = np.memmap(path, mode="r")
        return zlib.crc32(content[:-4].data).to_bytes(4) == content[-4:].tobytes()

    def __getitem__(self, key: Hashable) -> np.ndarray:
        return np.asarray(np.load(self.path(key), mmap_mode="c"))

    def __setitem__(self, key: Hashable, array: np.ndarray) -> None:
        with replacing(self.path(key)) as draft:
            np.save(draft, array)
            checksum = zlib.crc32(np.memmap(draft, mode="r").data)
            with draft.open("ab") as file:
                file.write(checksum.to_bytes(4))
