"""From labels as they are written to numbered classes."""

import re
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from quora_kernel.runtime.errors import KernelError
from quora_kernel.runtime.tables import LABEL_SPELLINGS, parse_label, parse_number
from quora_kernel.settings import RunSettings
from quora_kernel.tasks.questions import LABEL_HINT

MOST_DISTINCT = 2 / 3  # of the rows; a column with more values than that holds no classes
CLASSES_LOGGED = 20
WHOLE_NUMBER = re.compile(r"([-+]?\d{1,100})(\.0+|,00?)?", re.ASCII)


def meaning_of(label: str) -> float | str:
    """Labels are the same if they differ only in case, or in how they spell a whole number."""
    word = label.strip().lower()
    if whole := WHOLE_NUMBER.fullmatch(word):
        return int(whole[1])
    number = parse_number(word)
    is_plain = np.isfinite(number) and str(number) == word  # a code such as 3.10 is not 3.1
    return number if is_plain else LABEL_SPELLINGS.get(word, word)


def class_names(written: list[str]) -> dict[float | str, Any]:
    """Each meaning with its name, in order: a number if all are, or else its first spelling."""
    names = {meaning_of(label): label.strip() for label in reversed(dict.fromkeys(written))}
    if any(isinstance(one, str) for one in names):
        return dict(sorted(names.items(), key=lambda pair: pair[1]))
    if all(name.lower() in ("true", "false") for name in names.values()):
        return {one: bool(one) for one in sorted(names)}
    are_codes = any(re.match(r"0\d", name) for name in names.values())
    return {one: names[one] if are_codes else one for one in sorted(names)}


def read_classes(
    written: list[str], lines: list[int], run: RunSettings, path: Path
) -> tuple[np.ndarray, list[Any]]:
    """Each row's class, and the classes' names. Of two, the flagged one is the second."""
    meanings = {label: meaning_of(label) for label in set(written)}
    values = [meanings[label] for label in written]
    if "" in values:
        raise KernelError(
            f"{path}, line {lines[values.index('')]}: the label is empty in {run.label_column}"
        )
    names, counts = class_names(written), Counter(values)
    fractions = [parse_number(label) % 1 for label in meanings]
    is_measure = sum(fractions) > 0  # any word makes it NaN
    most = 0 if is_measure else MOST_DISTINCT * len(values)
    if len(names) > max(most, CLASSES_LOGGED):
        found = f"{len(names):,} different values in {len(values):,} rows"
        raise KernelError(f"{path}: {run.label_column} has {found}, so they are not classes")
    listed = ", ".join(
        f"{names[one]!r} ({size:,})" for one, size in counts.most_common(CLASSES_LOGGED)
    )
    if len(names) > CLASSES_LOGGED:
        listed += f" and {len(names) - CLASSES_LOGGED:,} rarer ones"
    positive = meaning_of(str(run.positive))
    if len(names) < 2 or (positive != "" and positive not in names):
        flagged = f", and {run.positive!r} is to be flagged" if positive != "" else ""
        raise KernelError(f"{path}: the labels are {listed}; training needs both classes{flagged}")
    if positive == "":
        if run.metric == "f1" and names.keys() != {0, 1}:
            if len(names.keys() - {0, 1}) > 2:
                remedy = 'set metric to "macro-f1" or "accuracy", or name one with `positive`'
                raise KernelError(f"{path}: F1 suits only two classes, not {listed}; {remedy}")
            stray = next(place for place, value in enumerate(values) if value not in (0, 1))
            parse_label(written[stray], path, lines[stray], LABEL_HINT)
        if len(names) > 2:
            print(f"The classes are {listed}.")
        number_of = {one: number for number, one in enumerate(names)}
        return np.array([number_of[value] for value in values]), list(names.values())
    others = [name for one, name in names.items() if one != positive]
    classes = [others[0], names[positive]]
    if len(others) > 1:
        print(f"Every label but {names[positive]!r} is the other class. They are: {listed}.")
        classes = [f"not {names[positive]}", str(names[positive])]
    return np.array([value == positive for value in values], np.int8), classes


def read_several(rows: list[list[str]], lines: list[int], path: Path) -> np.ndarray:
    """(rows, labels) of 0 and 1."""
    known: dict[str, int] = {}
    for cells, line in zip(rows, lines, strict=True):
        for cell in set(cells) - known.keys():
            known[cell] = parse_label(cell, path, line)
    return np.array([[known[cell] for cell in cells] for cells in rows], np.int8)
