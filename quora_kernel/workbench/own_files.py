"""One rule for what the workbench writes: it replaces only what it wrote itself and nobody has changed."""

import json
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from quora_kernel.runtime.digests import digest
from quora_kernel.runtime.output import replacing, set_aside, write_json

LEDGER = ".written.json"  # the digest of each file, as it was written


def read_ledger(folder: Path) -> dict[str, str]:
    with suppress(FileNotFoundError, ValueError, TypeError):  # without it, no file counts as ours
        return dict(json.loads((folder / LEDGER).read_bytes()))
    return {}


def foreign_files(folder: Path, contents: Mapping[str, bytes]) -> list[str]:
    """Those that writing `contents` would destroy: they are neither as we left them, nor the same already."""
    ledger, existing = read_ledger(folder), [name for name in contents if (folder / name).exists()]

    def is_known(name: str) -> bool:
        return (folder / name).is_file() and digest((folder / name).read_bytes()) in (
            ledger.get(name),
            digest(contents[name]),
        )

    return [name for name in existing if not is_known(name)]


def write_own(
    folder: Path, contents: Mapping[str, bytes], also_aside: Iterable[str] = ()
) -> Path | None:
    """Returns the folder that earlier files were moved to, if any were."""
    aside = set_aside(folder, dict.fromkeys([*foreign_files(folder, contents), *also_aside]))
    for name, content in contents.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        with replacing(folder / name) as draft:
            draft.write_bytes(content)
    write_json(
        folder / LEDGER,
        read_ledger(folder) | {name: digest(content) for name, content in contents.items()},
    )
    return aside


def csv_bytes(table: Any) -> bytes:
    """Of a pandas table."""
    return str(table.to_csv(index=False, lineterminator="\n")).encode()
