"""Scores a submission of labels or of probabilities, by every metric that fits it."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from quora_kernel.runtime.errors import KernelError
from quora_kernel.runtime.tables import parse_label, parse_number, plain_name, read_by_key
from quora_kernel.settings import RunSettings
from quora_kernel.tasks.classification import places_of
from quora_kernel.tasks.labels import meaning_of
from quora_kernel.tasks.metrics import METRICS
from quora_kernel.tasks.other_data import read_header, read_sample
from quora_kernel.workbench.competition import cells_for, parse_probability

NOT_ANSWERS = ("usage",)  # Kaggle's solutions say there which leaderboard a row is for


class Answers(NamedTuple):
    path: Path
    names: list[str]  # of the columns
    rows: list[tuple[int, list[str]]]  # each one's line and cells

    def meanings(self) -> list[float | str]:
        return [meaning_of(cells[0]) for _, cells in self.rows]

    def numbers(self, are_labels: bool = False) -> np.ndarray:
        parse = parse_label if are_labels else parse_probability
        return np.array(
            [[parse(one, self.path, line) for one in cells] for line, cells in self.rows]
        )


def scores_by(metrics: str, labels: np.ndarray, given: np.ndarray) -> dict[str, float]:
    return {name: METRICS[name].score(labels, given) for name in metrics.split()}


def score_one_column(given: Answers, truth: Answers, positive: str) -> dict[str, float]:
    right, chosen = truth.meanings(), given.meanings()
    classes = set(right)
    flagged = meaning_of(positive) if positive else 1 if classes <= {0, 1} else None
    if flagged is not None and flagged not in {*classes, 1}:
        raise KernelError(f"{truth.path}: no row has the label {positive!r}")
    is_flagged = np.array([one == flagged for one in right], int)
    numbers = (parse_number(cells[0]) for _, cells in given.rows)
    if any(number % 1 > 0 for number in numbers) and not set(chosen) <= classes:
        if flagged is None:
            raise KernelError("say which label these are the probabilities of, with --positive")
        return scores_by("log-loss auc", is_flagged, given.numbers()[:, 0])
    if flagged is not None and set(chosen) <= {0, 1} and not set(chosen) <= classes:
        right = is_flagged.tolist()  # with no sample submission, a kernel writes 0 and 1
        flagged = 1
    if "" in chosen:
        line, _ = given.rows[chosen.index("")]
        raise KernelError(f"{given.path}, line {line}: the label is empty")
    if flagged is None and not classes & set(chosen):
        raise KernelError(
            f"{given.path} has none of the solution's labels; for 0 and 1, give --positive"
        )
    number_of = {one: number for number, one in enumerate(dict.fromkeys(right + chosen))}
    numbered = (np.array([number_of[one] for one in own]) for own in (right, chosen))
    scores = scores_by("accuracy macro-f1", *numbered)
    if flagged is not None:
        scores |= scores_by("f1", is_flagged, np.array([one == flagged for one in chosen], int))
    return scores


def score_columns(given: Answers, truth: Answers) -> dict[str, float]:
    """A column for each class, or for each of several labels."""
    table = given.numbers()
    if len(truth.names) == 1:
        written = truth.meanings()
        classes = [meaning_of(name) for name in given.names]
        if not set(written) <= set(classes):
            found = list(dict.fromkeys(written))
            classes = [found[place] for place in places_of(given.names, found)]
        labels = (np.array(written, object)[:, None] == np.array(classes, object)).astype(int)
    else:
        labels = truth.numbers(are_labels=True)[:, places_of(given.names, truth.names)]
    has_several = (labels.sum(1) != 1).any()
    is_chosen = np.isin(table, (0, 1)).all()
    if has_several:
        return scores_by("accuracy macro-f1" if is_chosen else "log-loss auc", labels, table)
    scores = {} if is_chosen else scores_by("log-loss auc", labels.argmax(1), table)
    return scores | scores_by("accuracy macro-f1", labels.argmax(1), table.argmax(1))


def score_any(submission: Path, solution: Path, positive: str = "") -> dict[str, float]:
    """The solution's first column is the id."""
    (key, *names), ids = read_sample(solution, RunSettings())
    names = [name for name in names if plain_name(name) not in NOT_ANSWERS]
    truth = Answers(solution, names, list(read_by_key(solution, key, *names).values()))
    header = read_header(submission, RunSettings())
    key = next((name for name in header if plain_name(name) == plain_name(key)), header[0])
    names = [name for name in header if name != key]
    given = Answers(submission, names, cells_for(ids, submission, key, *names))
    if len(names) > 1:
        return score_columns(given, truth)
    if len(truth.names) > 1:
        raise KernelError(
            f"{submission} has one column of answers, but the solution has {truth.names}"
        )
    return score_one_column(given, truth, positive)
