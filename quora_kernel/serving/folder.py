"""A saved model's folder: model.json, and the arrays that it lists. Nothing in it is code."""

import json
import zlib
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import astuple, is_dataclass
from pathlib import Path
from typing import Any

import numpy as np

from quora_kernel import __version__
from quora_kernel.runtime.errors import KernelError
from quora_kernel.runtime.output import replacing, write_json
from quora_kernel.runtime.store import map_array

MODEL_FORMAT = 1


def spelled(key: Any) -> str:
    """An array's name in model.json: the parts of its key, with spaces between."""
    parts = astuple(key) if is_dataclass(key) else key  # type: ignore[arg-type]
    return " ".join(map(spelled, parts)) if isinstance(parts, tuple) else str(parts)


def file_checksum(path: Path) -> int:
    total = 0
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            total = zlib.crc32(block, total)
    return total


def facts_checksum(facts: Mapping[str, Any]) -> int:
    return zlib.crc32(json.dumps(facts, sort_keys=True).encode())


class ModelFolder:
    def __init__(self, path: Path, facts: dict[str, Any] | None = None) -> None:
        self.path, self.facts = (
            path,
            facts or {"format": MODEL_FORMAT, "version": __version__, "arrays": {}},
        )
        self.opened: dict[tuple[Any, ...], Any] = {}

    def __setitem__(self, key: tuple[Any, ...], value: np.ndarray | Mapping[str, Any]) -> None:
        """An array, or a model's arrays by name."""
        if spelled(key) not in (listed := self.facts["arrays"]):
            path = self.path / f"{len(listed) + 1}.{'npz' if isinstance(value, Mapping) else 'npy'}"
            with replacing(path) as draft:
                np.savez(draft, **value) if isinstance(value, Mapping) else np.save(draft, value)
            listed[spelled(key)] = {"file": path.name, "crc32": file_checksum(path)}

    def __getitem__(self, key: tuple[Any, ...]) -> Any:
        """NumPy refuses a pickle, unless it is told otherwise."""
        if key not in self.opened:
            if (path := self.file(self.facts["arrays"][spelled(key)])).suffix == ".npz":
                with np.load(path) as arrays:
                    return dict(arrays)
            self.opened[key] = map_array(path)
        return self.opened[key]

    def file(self, entry: Mapping[str, Any]) -> Path:
        return self.path / Path(entry["file"]).name

    def seal(self) -> None:
        write_json(self.path / "model.json", self.facts | {"crc32": facts_checksum(self.facts)})


def open_folder(path: Path) -> ModelFolder:
    """Every file is checked, so that damage can't pass for a prediction."""
    if not (path / "model.json").is_file():
        raise KernelError(
            f"{path}: not a saved model, as it has no model.json; a run with save=true writes one"
        )
    try:
        folder = ModelFolder(path, facts := json.loads((path / "model.json").read_bytes()))
        if facts["format"] > MODEL_FORMAT:
            raise KernelError(
                f"{path}: saved by quora-kernel {facts.get('version')}, in a newer format; upgrade"
            )
        if facts.pop("crc32") != facts_checksum(facts):
            raise ValueError
    except (ValueError, KeyError, TypeError):
        raise KernelError(f"{path}: damaged, as model.json is not as it was written") from None

    def check(entry: Mapping[str, Any]) -> None:
        if not (file := folder.file(entry)).is_file() or file_checksum(file) != entry["crc32"]:
            fault = "is not as it was written" if file.is_file() else "is missing"
            raise KernelError(f"{path}: damaged, as {file.name} {fault}")

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(check, facts["arrays"].values()))
    return folder
