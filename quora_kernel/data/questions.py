"""The competition's tables."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from quora_kernel.runtime.errors import KernelError
from quora_kernel.runtime.inputs import find_input, find_table
from quora_kernel.runtime.tables import parse_label, read_by_key, read_rows
from quora_kernel.settings import VECTOR_FILES

SWALLOWED_ROW = re.compile(r"\n[0-9a-f]{20}[,;\t|]")


@dataclass(frozen=True)
class Questions:
    texts: list[str]  # the training rows, then the test rows
    labels: np.ndarray  # of the training rows
    test_qids: list[str]
    train_qids: list[str]


def checked_question(text: str, path: Path, line: int) -> str:
    """A stray quote and a later one make valid CSV of the rows between them, as one question."""
    if "\n" in text and SWALLOWED_ROW.search(text):
        raise KernelError(f"{path}, line {line}: the question runs on into the next row; check its quotes")
    return text


def read_labelled(path: Path) -> tuple[list[str], np.ndarray, list[str]]:
    """The texts, the labels and the qids, which are empty where the file has none."""
    texts, labels, qids = [], [], []
    for line, (text, label, qid) in read_rows(path, ("question_text", "target"), optional=["qid"]):
        texts.append(checked_question(text, path, line))
        labels.append(parse_label(label, path, line))
        qids.append(qid.strip())
    if len(set(labels)) < 2:
        found = f"every label is {labels[0]}" if labels else "there are no rows under the header"
        raise KernelError(f"{path}: {found}; training needs both classes")
    if not any(map(str.strip, texts)):
        raise KernelError(f"{path}: every question is empty")
    return texts, np.array(labels, np.int8), qids


def find_questions(given_input: str, vectors: bool = True, test: bool = True) -> Path:
    """The input folder. It may have the vectors zipped, or unpacked in any of the usual ways."""
    train, tests = ([f"{stem}.csv{packing}" for packing in ("", ".gz", ".zip")] for stem in ("train", "test"))
    unpacked = [f"{part}*" for member in VECTOR_FILES.values() for part in member.split("/")]
    return find_input(given_input, [train, *[tests] * test, *[["embeddings", "embeddings.zip", *unpacked]] * vectors])


def read_questions(folder: str | Path) -> Questions:
    """With no test.csv, there are only training rows."""
    folder = Path(folder).expanduser()
    path = find_table(folder, "test")
    test = read_by_key(path, "qid", "question_text") if path.exists() else {}
    test_texts = [checked_question(text, path, line) for line, (text,) in test.values()]
    if test and not any(map(str.strip, test_texts)):
        raise KernelError(f"{path}: every question is empty")
    texts, labels, qids = read_labelled(find_table(folder, "train"))
    return Questions(texts + test_texts, labels, list(test), qids)
