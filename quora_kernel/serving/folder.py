"""A saved model's folder: model.json, and two safetensors files. Nothing in it is code."""

import json
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from safetensors.numpy import load_file, save

from quora_kernel import __version__
from quora_kernel.runtime.errors import KernelError
from quora_kernel.runtime.output import write_json
from quora_kernel.serving.format_1 import files_of_format_1, read_format_1

MODEL_FORMAT = 2
WEIGHTS = "weights.safetensors"
FEATURES = "features.safetensors"


class Stored(NamedTuple):
    facts: dict[str, Any]
    arrays: dict[str, np.ndarray]  # named "GROUP/NAME"

    def group(self, name: str) -> dict[str, np.ndarray]:
        own = [key for key in self.arrays if key.startswith(f"{name}/")]
        return {key.removeprefix(f"{name}/"): self.arrays[key] for key in own}

    def add(self, group: str, arrays: Mapping[str, np.ndarray]) -> None:
        self.arrays.update({f"{group}/{name}": array for name, array in arrays.items()})


def file_checksum(path: Path) -> int:
    return zlib.crc32(np.memmap(path, mode="r").data) if path.stat().st_size else 0


def facts_checksum(facts: Mapping[str, Any]) -> int:
    return zlib.crc32(json.dumps(facts, sort_keys=True).encode())


def write_folder(path: Path, stored: Stored) -> None:
    files: dict[str, dict[str, np.ndarray]] = {WEIGHTS: {}, FEATURES: {}}
    text_arrays = {}  # safetensors has no type for text, so these go as bytes
    for name, array in stored.arrays.items():
        array = np.asarray(array, order="C")
        if array.dtype.kind in "US":
            text_arrays[name] = array.dtype.str
            array = array[..., None].view(np.uint8)
        files[WEIGHTS if name.startswith("model ") else FEATURES][name] = array
    checksums = {}
    for name, arrays in files.items():
        content = save(arrays)  # `save_file` would let only its owner read it
        (path / name).write_bytes(content)
        checksums[name] = zlib.crc32(content)
    facts = {"format": MODEL_FORMAT, "version": __version__, **stored.facts}
    facts |= {"text_arrays": text_arrays, "files": checksums}
    write_json(path / "model.json", facts | {"crc32": facts_checksum(facts)})


def read_folder(path: Path) -> Stored:
    """All of it, checked and in memory, so that neither damage nor a later run can change it."""
    if not (path / "model.json").is_file():
        raise KernelError(f"{path}: not a saved model, which a run with save=true writes")
    try:
        facts = json.loads((path / "model.json").read_bytes())
        if facts["format"] > MODEL_FORMAT:
            maker = f"quora-kernel {facts.get('version')}"
            raise KernelError(f"{path}: saved by {maker}, in a newer format; upgrade")
        if facts.pop("crc32") != facts_checksum(facts):
            raise ValueError
    except (ValueError, KeyError, TypeError):
        raise KernelError(f"{path}: damaged, as model.json is not as it was written") from None

    checksums = files_of_format_1(facts) if facts["format"] == 1 else facts["files"]
    for name, checksum in checksums.items():
        file = path / Path(name).name
        if not file.is_file() or file_checksum(file) != checksum:
            fault = "is not as it was written" if file.is_file() else "is missing"
            raise KernelError(f"{path}: damaged, as {name} {fault}")
    if facts["format"] == 1:
        return Stored(*read_format_1(path, facts))
    arrays = load_file(path / WEIGHTS) | load_file(path / FEATURES)
    for name, dtype in facts["text_arrays"].items():
        arrays[name] = arrays[name].view(dtype)[..., 0]
    return Stored(facts, arrays)
