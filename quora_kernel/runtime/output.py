"""Output files that are whole or absent, and never at the cost of earlier ones."""

import csv
import json
import os
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from quora_kernel.runtime.errors import KernelError


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a draft to write, which then takes the place of `path` in one step."""
    draft = path.with_name(f".{os.getpid()}.{path.name}")
    try:
        yield draft
        draft.replace(path)
    except OSError as error:
        free = shutil.disk_usage(path.parent).free
        raise KernelError(
            f"can't write {path}, on a disk with {free / 1e6:,.0f} MB free: {error}"
        ) from None
    finally:
        draft.unlink(missing_ok=True)


def write_csv(path: Path, columns: Mapping[str, Iterable[Any]]) -> None:
    with replacing(path) as draft, draft.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(columns)
        writer.writerows(zip(*columns.values(), strict=True))


def write_json(path: Path, content: Mapping[str, Any]) -> None:
    with replacing(path) as draft:
        draft.write_text(json.dumps(content, indent=2) + "\n", encoding="ascii")


def set_aside(folder: Path, names: Iterable[str], aside: Path | None = None) -> Path | None:
    """Move those that exist to `aside`, or else a new folder of earlier-runs/, and return that."""
    earlier = [name for name in names if (folder / name).exists()]
    if not earlier:
        return aside
    numbered = (folder / "earlier-runs" / str(number) for number in count(1))
    aside = aside or next(path for path in numbered if not path.exists())
    aside.mkdir(parents=True, exist_ok=True)
    for name in earlier:
        (folder / name).rename(aside / name)
    print(f"Moved the earlier {', '.join(earlier)} to {aside}.")
    return aside


@contextmanager
def claimed(folder: Path) -> Iterator[None]:
    """Keep other runs out of a folder. The system drops the lock of a process that is killed."""
    lock = FileLock(folder / ".in-use", timeout=0)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except OSError as error:
        cause = "another run is using it" if isinstance(error, Timeout) else error.strerror
        raise KernelError(f"{folder}: can't write the output here: {cause}") from None
    try:
        yield
    finally:
        with suppress(OSError):  # Windows removes it on release
            Path(lock.lock_file).unlink()
        lock.release()
