"""Tables that are not the competition's: other labels, perhaps no ids, perhaps just one file."""

from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from quora_kernel.runtime.errors import KernelError
from quora_kernel.runtime.inputs import find_table
from quora_kernel.runtime.tables import LABEL_SPELLINGS, header_names, parse_number, read_rows
from quora_kernel.settings import Recipe, RunSettings
from quora_kernel.tasks.questions import (
    Questions,
    TestRows,
    check_not_empty,
    checked_question,
    find_questions,
    read_labelled,
    read_test,
    zero_or_one,
)


def as_written(cell: str, path: Path, line: int) -> str:
    if not cell.strip():
        raise KernelError(f"{path}, line {line}: the label is empty")
    return cell.strip()


def meaning_of(label: str) -> float | str:
    """Labels are the same if they differ only in case, or in how they spell a number."""
    number = LABEL_SPELLINGS.get(label.lower(), parse_number(label))
    if not np.isfinite(number):
        return label.lower()
    return int(number) if number == int(number) else number


def two_classes(written: list[str], positive: str, path: Path) -> tuple[list[bool], list[Any]]:
    """Whether each label is the positive one, and what the two classes are called."""
    meanings = {label: meaning_of(label) for label in dict.fromkeys(written)}
    names = {meaning: label for label, meaning in reversed(meanings.items())}  # the first spelling
    counts = Counter(meanings[label] for label in written)
    listed = ", ".join(f"{names[one]!r} ({count:,})" for one, count in counts.most_common())
    flagged = meaning_of(positive.strip())
    if flagged not in counts or len(counts) < 2:
        needs = f"training needs both classes, and {positive!r} is to be flagged"
        raise KernelError(f"{path}: the labels are {listed:.200}; {needs}")
    others = [one for one in names if one != flagged]
    if len(others) > 1:
        print(f"Every label but {names[flagged]!r} is the other class. They are: {listed}.")
        classes: list[Any] = [f"not {names[flagged]}", names[flagged]]
    elif any(isinstance(one, str) or name.isalpha() for one, name in names.items()):
        classes = [names[others[0]], names[flagged]]
    else:
        classes = [others[0], flagged]
    return [meanings[label] == flagged for label in written], classes


def read_any_test(path: Path, run: RunSettings) -> TestRows:
    """A column that the user has named must be there, and so must the qids of Quora's tables."""
    may_lack = run.id_column == RunSettings.id_column and run.text_column != RunSettings.text_column
    if run.id_column and not (may_lack and run.id_column not in header_names(path)):
        return read_test(path, run)
    rows = read_rows(path, [run.text_column], empty=True)
    texts = [checked_question(text, path, line) for line, (text,) in rows]
    check_not_empty(texts, path)
    return texts, list(map(str, range(len(texts)))), "row"


def read_questions(folder: str | Path, run: RunSettings | None = None) -> Questions:
    """From a folder, with or without test.csv, or from one labelled table."""
    run = run or RunSettings()
    source = Path(folder).expanduser()
    train = source if source.is_file() else find_table(source, "train")
    test = find_table(source, "test")
    test_texts, test_qids, key = read_any_test(test, run) if test.exists() else ([], [], "")
    positive = str(run.positive)
    texts, labels, qids = read_labelled(train, run, as_written if positive else zero_or_one)
    labels, classes = two_classes(labels, positive, train) if positive else (labels, [0, 1])
    texts += test_texts
    return Questions(texts, np.array(labels, np.int8), qids, test_qids, key, classes, train.parent)


def read_other_data(recipe: Recipe, needs_test: bool) -> Questions:
    table = Path(recipe.run.input).expanduser()
    is_one_table = table.is_file() and not needs_test
    return read_questions(table if is_one_table else find_questions(recipe, needs_test), recipe.run)
