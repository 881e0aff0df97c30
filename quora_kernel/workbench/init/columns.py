"""Which columns are the text, the id, the labels and the groups."""

import re

import pandas as pd

from quora_kernel.runtime.errors import KernelError
from quora_kernel.runtime.tables import plain_name
from quora_kernel.tasks.labels import MOST_DISTINCT, meaning_of
from quora_kernel.workbench.init.tables import ambiguous

ID_NAME = re.compile(r"(?i:(^|[_ ])(id|index)$|^q?id)|[a-z](Id|ID)$")
LABEL_NAMES = {"label", "labels", "target", "class", "category", "sentiment", "intent", "y"}
PROSE_LENGTH = 20  # characters, on average, from which a column may be the text


def has_letter(cell: str) -> bool:
    return any(map(str.isalpha, cell))


def text_column(train: pd.DataFrame, test: pd.DataFrame | None) -> str:
    """The one with by far the most different text."""
    shared = [name for name in train if test is None or name in test]
    shared = [name for name in shared if train[name].map(has_letter).any()]
    shared = [name for name in shared if train[name].nunique() > min(len(train) / 10, 20)]
    sizes = {name: train[name].drop_duplicates().str.len().sum() / len(train) for name in shared}
    spaced = [
        name for name in shared if train[name].str.contains(r"\S\s+\S|[^\x00-\x7f]").mean() > 0.2
    ]
    ranked = sorted(spaced or shared, key=sizes.__getitem__, reverse=True)
    if not ranked:
        raise KernelError("found no column of text that all the tables have")
    rivals = [name for name in ranked if sizes[name] > max(sizes[ranked[0]] / 2, PROSE_LENGTH)]
    if len(rivals) > 1:
        raise ambiguous("the text", "text_column", rivals)
    return str(ranked[0])


def id_column(table: pd.DataFrame, text: str, sample: pd.DataFrame) -> str:
    """Of the test table, if there is one. Empty if it has none."""
    unique = [name for name in table if name != text and table[name].is_unique]
    wanted = set(sample.iloc[:, :1].to_numpy().flat)
    by_name = [one for one in unique if plain_name(one) in map(plain_name, sample.columns[:1])]
    by_values = [one for one in unique if set(table[one].str.strip(' "')) == wanted]
    return next(iter(by_name + by_values + [name for name in unique if ID_NAME.search(name)]), "")


def values_of(column: pd.Series) -> set[float | str]:
    return set(map(meaning_of, column.unique()))


def label_columns(
    train: pd.DataFrame, test: pd.DataFrame | None, taken: list[str], answers: list[str]
) -> list[str]:
    """`answers` are the sample submission's columns after the id."""
    unknown = [name for name in train if test is None or name not in test or not test[name].any()]
    free = [name for name in unknown if name not in taken]
    free = free or [name for name in train if name not in taken]  # a test table may have them too
    asked = [name for name in free if plain_name(name) in map(plain_name, answers)]
    if answers and len(asked) == len(answers):
        return asked
    most = max(MOST_DISTINCT * len(train), 20)
    classes = [name for name in free if 1 < train[name].nunique() <= most]
    classes = [name for name in classes if (train[name] != "").mean() > 0.5]
    classes = classes or free
    if not classes:
        raise KernelError("the training table has no column of labels")
    listed = [name for name in classes if values_of(train[name]) == set(map(meaning_of, answers))]
    named = [name for name in classes if plain_name(name) in LABEL_NAMES]
    for fitting in (listed, classes, named):
        if len(fitting) == 1:
            return fitting
    if not named and all(values_of(train[name]) <= {0, 1} for name in classes):
        return classes
    raise ambiguous("the label", "label_column", named or classes)


def check_not_lists(labels: pd.Series) -> None:
    """Lists of labels would pass for classes. They show by being made of other rows' labels."""
    values = set(labels)
    parts = {value: re.findall(r"[^\s,;|]+", value) for value in sorted(values)}
    lists = [one for one in parts if len(parts[one]) > 1 and values.issuperset(parts[one])]
    if len(lists) > 1:
        raise KernelError(
            f"{labels.name} seems to hold lists of labels, such as {lists[0]!r}; give each label a "
            f"column of 0 and 1, or if they are classes, --set label_column={labels.name}"
        )


def group_columns(
    train: pd.DataFrame, test: pd.DataFrame | None, taken: list[str]
) -> tuple[str, list[str]]:
    """One whose groups the test rows don't share, as the folds then must not; and other ids."""
    repeated = [
        name
        for name in train
        if name not in taken
        and 20 <= train[name].nunique() <= len(train) / 1.5
        and train[name].all()
    ]
    for name in repeated:
        if test is not None and name in test and test[name].isin(train[name]).mean() < 0.05:
            return name, []
    return "", [name for name in repeated if ID_NAME.search(name)]
