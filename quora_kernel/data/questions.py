"""The competition's tables."""

import re
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from quora_kernel.data.other_data import is_table, lacks_ids, named_label, numbered_rows
from quora_kernel.runtime.errors import KernelError
from quora_kernel.runtime.inputs import find_input, find_table
from quora_kernel.runtime.tables import parse_label, read_by_key, read_rows
from quora_kernel.settings import VECTOR_FILES, RunSettings

SWALLOWED_ROW = re.compile(r"\n[0-9a-f]{20}[,;\t|]")
QUORA = RunSettings()  # its columns


@dataclass(frozen=True)
class Questions:
    texts: list[str]  # the training rows, then the test rows
    labels: np.ndarray  # of the training rows
    test_qids: list[str]
    train_qids: list[str]
    classes: dict[str, int]  # each label as it is written, with its class
    id_column: str  # of the test rows


def checked_question(text: str, path: Path, line: int) -> str:
    """A stray quote and a later one make valid CSV of the rows between them, as one question."""
    if "\n" in text and SWALLOWED_ROW.search(text):
        raise KernelError(
            f"{path}, line {line}: the question runs on into the next row; check its quotes"
        )
    return text


def read_labelled(
    path: Path, run: RunSettings = QUORA
) -> tuple[list[str], np.ndarray, list[str], dict[str, int]]:
    """The texts, the labels, the qids, which are empty where the file has none, and the classes."""
    texts, labels, qids, classes, positive = [], [], [], dict[str, int](), str(run.positive)
    label_of = partial(parse_label, hint="; the setting `positive` can name the label to flag")
    if positive:
        label_of = partial(named_label, positive=positive)
    for line, (text, label, qid) in read_rows(
        path, (run.text_column, run.label_column), optional=[run.id_column]
    ):
        texts.append(checked_question(text, path, line))
        if label not in classes:
            classes[label] = label_of(label, path, line)
        labels.append(classes[label])
        qids.append(qid.strip())
    if len(set(labels)) < 2:
        found = (
            f"every label is {labels[0]}, from {[*classes][:9]}"
            if labels
            else "there are no rows under the header"
        )
        raise KernelError(
            f"{path}: {found}; training needs both classes, and {positive or 1!r} is to be flagged"
        )
    if not any(map(str.strip, texts)):
        raise KernelError(f"{path}: every question is empty")
    return texts, np.array(labels, np.int8), qids, classes


def read_test(path: Path, run: RunSettings) -> tuple[list[str], list[str], str]:
    """The texts, the ids and their column."""
    key, read = run.id_column, read_by_key
    if lacks_ids(path, run):
        key, read = "row", numbered_rows
    rows = read(path, key, run.text_column)
    texts = [checked_question(text, path, line) for line, (text,) in rows.values()]
    if not any(map(str.strip, texts)):
        raise KernelError(f"{path}: every question is empty")
    return texts, list(rows), key


def find_questions(given_input: str, vectors: bool = True, test: bool = True) -> Path:
    """The input folder. It may have the vectors zipped, or unpacked in any of the usual ways."""
    if is_table(given_input) and not test:
        return Path(given_input).expanduser()
    train, tests = (
        [f"{stem}.csv{packing}" for packing in ("", ".gz", ".zip")] for stem in ("train", "test")
    )
    unpacked = [f"{part}*" for member in VECTOR_FILES.values() for part in member.split("/")]
    return find_input(
        given_input,
        [train, *[tests] * test, *[["embeddings", "embeddings.zip", *unpacked]] * vectors],
    )


def read_questions(folder: str | Path, run: RunSettings = QUORA) -> Questions:
    """With no test.csv, there are only training rows."""
    test = find_table(folder := Path(folder).expanduser(), "test")
    test_texts, test_qids, key = read_test(test, run) if test.exists() else ([], [], "")
    texts, labels, qids, classes = read_labelled(
        folder if folder.is_file() else find_table(folder, "train"), run
    )
    return Questions(texts + test_texts, labels, test_qids, qids, classes, key)
