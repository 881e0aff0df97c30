"""The competition's tables."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from quora_kernel.runtime.errors import KernelError
from quora_kernel.runtime.inputs import find_input, find_table, table_names
from quora_kernel.runtime.tables import parse_label, read_by_key, read_rows
from quora_kernel.settings import VECTOR_FILES, Recipe, RunSettings

SWALLOWED_ROW = re.compile(r"\n[0-9a-f]{20}[,;\t|]")
LABEL_HINT = "; `quora-kernel init` finds the settings for other labels, such as `positive`"


@dataclass(frozen=True)
class Questions:
    texts: list[str]  # the training rows, then the test rows
    labels: np.ndarray  # of the training rows
    train_qids: list[str]  # empty where the table has none
    test_qids: list[str]
    id_column: str  # of the test rows
    classes: list[Any]  # what the labels 0, 1 and so on are called
    folder: Path
    answer_columns: Sequence[str] = ()  # of a sample submission
    groups: Sequence[str] = ()  # of the training rows


def checked_question(text: str, path: Path, line: int) -> str:
    """A stray quote and a later one make valid CSV of the rows between them, as one question."""
    if "\n" in text and SWALLOWED_ROW.search(text):
        raise KernelError(f"{path}, line {line}: the question runs on into the next row")
    return text


def check_not_empty(texts: list[str], path: Path) -> None:
    if not any(map(str.strip, texts)):
        fault = "every question is empty" if texts else "there are no rows under the header"
        raise KernelError(f"{path}: {fault}")


def read_labelled(path: Path, run: RunSettings) -> tuple[list[str], list[int], list[str]]:
    """The texts, the labels and the ids."""
    texts, labels, qids = [], [], []
    columns = run.text_column, run.label_column
    for line, (text, label, qid) in read_rows(path, columns, optional=[run.id_column]):
        texts.append(checked_question(text, path, line))
        labels.append(parse_label(label, path, line, LABEL_HINT))
        qids.append(qid.strip())
    check_not_empty(texts, path)
    if len(set(labels)) < 2:
        raise KernelError(f"{path}: every label is {labels[0]!r}; training needs both classes")
    return texts, labels, qids


def read_test(path: Path, run: RunSettings) -> tuple[list[str], list[str]]:
    rows = read_by_key(path, run.id_column, run.text_column)
    texts = [checked_question(text, path, line) for line, (text,) in rows.values()]
    check_not_empty(texts, path)
    return texts, list(rows)


def find_questions(recipe: Recipe, needs_test: bool) -> Path:
    """The input folder. It may have the vectors zipped, or unpacked in any of the usual ways."""
    needed = [table_names("train"), table_names("test")] if needs_test else [table_names("train")]
    files = {file for method in recipe.methods for file in method.files}
    if files & VECTOR_FILES.keys() and not recipe.run.vectors:
        unpacked = [f"{part}*" for member in VECTOR_FILES.values() for part in member.split("/")]
        needed.append(["embeddings", "embeddings.zip", *unpacked])
    return find_input(recipe.run.input, needed)


def read_quora(recipe: Recipe, needs_test: bool) -> Questions:
    folder = find_questions(recipe, needs_test)
    test = find_table(folder, "test")
    test_texts, test_qids = read_test(test, recipe.run) if test.exists() else ([], [])
    texts, labels, qids = read_labelled(find_table(folder, "train"), recipe.run)
    texts += test_texts
    key = recipe.run.id_column
    return Questions(texts, np.array(labels, np.int8), qids, test_qids, key, [0, 1], folder)
