"""One rule for the workbench's files: it replaces only what it wrote and nobody has changed."""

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
    """Those that writing `contents` would destroy: neither as we left them, nor the same."""
    ledger = read_ledger(folder)
    foreign = []
    for name, content in contents.items():
        path = folder / name
        known = ledger.get(name), digest(content)
        is_known = path.is_file() and digest(path.read_bytes()) in known
        if path.exists() and not is_known:
            foreign.append(name)
    return foreign


def write_own(
    folder: Path, contents: Mapping[str, bytes], also_aside: Iterable[str] = ()
) -> Path | None:
    """Returns the folder that earlier files were moved to, if any were."""
    aside = set_aside(folder, dict.fromkeys([*foreign_files(folder, contents), *also_aside]))
    ledger = read_ledger(folder)
    for name, content in contents.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as draft:
            draft.write_bytes(content)
        ledger[name] = digest(content)
    write_json(folder / LEDGER, ledger)
    return aside


def csv_bytes(table: Any) -> bytes:
    """Of a pandas table."""
    return str(table.to_csv(index=False, lineterminator="\n")).encode()
