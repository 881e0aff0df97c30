"""Reads a saved model of format 1, which had numbered NumPy files, as one of today's."""

import re
from pathlib import Path
from typing import Any

import numpy as np

from quora_kernel.data.packing import packed
from quora_kernel.runtime.errors import KernelError

TOKEN_OF_FORMAT_1 = r"[\p{L}\p{N}]+|[^\s\x1c-\x1f]"


def files_of_format_1(facts: dict[str, Any]) -> dict[str, int]:
    return {entry["file"]: entry["crc32"] for entry in facts["arrays"].values()}


def read_file(file: Path) -> np.ndarray | dict[str, np.ndarray]:
    """NumPy refuses a pickle."""
    try:
        if file.suffix == ".npy":
            return np.asarray(np.load(file))
        with np.load(file) as arrays:
            return dict(arrays)
    except ValueError as error:
        raise KernelError(f"{file.parent}: damaged, as {file.name} is no array: {error}") from None


def read_format_1(path: Path, facts: dict[str, Any]) -> tuple[Any, dict[str, np.ndarray]]:
    texts = [one["text"] for one in facts["methods"].values()]
    arrays: dict[str, np.ndarray] = {}
    for name, entry in facts.pop("arrays").items():
        content = read_file(path / Path(entry["file"]).name)
        if isinstance(content, dict):
            group = re.sub(r"^weights (\d+)", r"model \1 epoch", name)
            if content.keys() == {"idf", "coef", "intercept"}:  # tfidf's
                content["pattern"] = packed([TOKEN_OF_FORMAT_1])
                content["columns"] = np.arange(len(content["coef"]))
                content["coef"] = content["coef"][:, None]
                content["classes"] = np.arange(2)
                content["is_exclusive"] = np.array(False)
            arrays |= {f"{group}/{key}": array for key, array in content.items()}
        elif re.fullmatch(r"probes|ranks (\d+|ensemble)", name):
            arrays[name] = content
        else:
            text = max((one for one in texts if name.startswith(f"{one} ")), key=len)
            arrays[name.replace(f"{text} ", f"texts of {text}/", 1)] = content
    rules = {"pattern": TOKEN_OF_FORMAT_1, "composed": False}
    return facts | {"text_rules": rules, "weights": {}}, arrays
