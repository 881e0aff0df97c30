"""The competition's tables."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from quora_kernel.errors import KernelError
from quora_kernel.kaggle.cells import parse_label
from quora_kernel.kaggle.inputs import find_table
from quora_kernel.kaggle.tables import read_by_key, read_rows


@dataclass(frozen=True)
class Questions:
    texts: list[str]  # the training rows, then the test rows
    labels: np.ndarray  # of the training rows
    test_qids: list[str]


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
    test = read_by_key(find_table(folder, "test"), "qid", "question_text")
    texts, labels = read_labelled(find_table(folder, "train"))
    return Questions(texts + [text for _, (text,) in test.values()], labels, list(test))
