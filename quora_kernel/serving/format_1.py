"""Reads a saved model of format 1, which had numbered NumPy files, as one of today's."""

from pathlib import Path
from typing import Any

import numpy as np

from quora_kernel.data.packing import packed
from quora_kernel.runtime.errors import KernelError

TOKEN_OF_FORMAT_1 = r"[\p{L}\p{N}]+|[^\s\x1c-\x1f]"


def files_of_format_1(facts: dict[str, Any]) -> dict[str, int]:
    return {entry["file"]: entry["crc32"] for entry in facts["arrays"].values()}


def read_format_1(path: Path, facts: dict[str, Any]) -> tuple[Any, dict[str, np.ndarray]]:
    groups = {f"{one['text']} ": f"texts of {one['text']}/" for one in facts["methods"].values()}
    arrays: dict[str, np.ndarray] = {}
    for name, entry in facts.pop("arrays").items():
        try:
            content = np.load(path / Path(entry["file"]).name)  # NumPy refuses a pickle
            parts = None if isinstance(content, np.ndarray) else dict(content)
        except ValueError as error:
            raise KernelError(f"{path}: damaged, as {entry['file']} is no array: {error}") from None
        if parts is not None:
            content.close()
            kind, rest = name.split(" ", 1)
            group = "model {} epoch {}".format(*rest.split()) if kind == "weights" else name
            if {*parts} == {"idf", "coef", "intercept"}:
                parts["pattern"] = packed([TOKEN_OF_FORMAT_1])
            arrays |= {f"{group}/{key}": array for key, array in parts.items()}
        elif name == "probes" or name.startswith("ranks "):
            arrays[name] = content
        else:
            start = max(filter(name.startswith, groups), key=len)
            arrays[groups[start] + name.removeprefix(start)] = content
    return facts | {"text_rules": {"pattern": TOKEN_OF_FORMAT_1, "composed": False}}, arrays
