"""Numbers and labels, as people and spreadsheets write them."""

import math
from pathlib import Path

from quora_kernel.errors import KernelError

LABEL_SPELLINGS = {"0": 0, "1": 1, "false": 0, "true": 1}


def parse_number(cell: str) -> float:
    """With a decimal point or comma. NaN if it is no number."""
    try:
        return float(cell.replace(",", "."))
    except ValueError:
        return math.nan


def parse_label(cell: str, path: Path, line: int) -> int:
    word = cell.strip().lower()
    label = LABEL_SPELLINGS[word] if word in LABEL_SPELLINGS else parse_number(word)
    if label not in (0, 1):
        raise KernelError(f"{path}, line {line}: the label {cell[:40]!r} is neither 0 nor 1")
    return int(label)
