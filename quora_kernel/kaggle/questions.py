"""The competition's tables."""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from quora_kernel.errors import KernelError
from quora_kernel.kaggle.inputs import find_table
from quora_kernel.kaggle.tables import read_rows

LABEL_SPELLINGS = {"0": 0, "1": 1, "false": 0, "true": 1}


@dataclass(frozen=True)
class Questions:
    texts: list[str]  # the training rows, then the test rows
    labels: np.ndarray  # of the training rows
    test_qids: list[str]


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


def read_by_qid(path: Path, column: str) -> dict[str, tuple[int, str]]:
    """Each qid's line and its cell of `column`, in the file's order."""
    rows: dict[str, tuple[int, str]] = {}
    for line, (qid, cell) in read_rows(path, ("qid", column)):
        if not qid.strip():
            raise KernelError(f"{path}, line {line}: the qid is empty")
        if qid in rows:
            raise KernelError(f"{path}, line {line}: the qid {qid[:40]!r} repeats line {rows[qid][0]}")
        rows[qid] = line, cell
    if not rows:
        raise KernelError(f"{path}: there are no rows under the header")
    return rows


def read_labelled(path: Path) -> tuple[list[str], np.ndarray]:
    texts, labels = [], []
    for line, (text, label) in read_rows(path, ("question_text", "target")):
        texts.append(text)
        labels.append(parse_label(label, path, line))
    if len(set(labels)) < 2:
        found = f"every label is {labels[0]}" if labels else "there are no rows under the header"
        raise KernelError(f"{path}: {found}; training needs both classes")
    if not any(map(str.strip, texts)):
        raise KernelError(f"{path}: every question is empty")
    return texts, np.array(labels, np.int8)


def read_questions(folder: Path) -> Questions:
    test = read_by_qid(find_table(folder, "test"), "question_text")
    texts, labels = read_labelled(find_table(folder, "train"))
    return Questions(texts + [text for _, text in test.values()], labels, list(test))
