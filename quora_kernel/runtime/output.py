"""Output files that are whole or absent, and never an earlier run's."""

import csv
import json
import os
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import Any

from quora_kernel.runtime.errors import KernelError

OUTPUT_FILES = ("submission.csv", "probabilities.csv", "run.json")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a draft to write, which then takes the place of `path` in one step."""
    draft = path.with_name(f".{os.getpid()}.{path.name}")
    try:
        yield draft
        draft.replace(path)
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


def clear_output(folder: Path) -> None:
    """See that `folder` can be written, and set an earlier run's files aside."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise KernelError(f"{folder}: can't write the output here: {error.strerror}") from None
    earlier = [folder / name for name in OUTPUT_FILES if (folder / name).exists()]
    if not earlier:
        return
    aside = next(path for number in count(1) if not (path := folder / "earlier-runs" / str(number)).exists())
    aside.mkdir(parents=True)
    for file in earlier:
        file.rename(aside / file.name)
    print(f"An earlier run's files are now in {aside}.")
