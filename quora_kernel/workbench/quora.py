"""Quora Insincere Questions Classification."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from quora_kernel.data.questions import read_questions
from quora_kernel.runtime.inputs import QUORA_FILES, find_input
from quora_kernel.runtime.output import write_csv
from quora_kernel.runtime.tables import parse_label, read_by_key
from quora_kernel.training.holdout import held_out_rows
from quora_kernel.training.projection import project
from quora_kernel.training.thresholds import best_cut, f1
from quora_kernel.workbench.competition import (
    SCORED_SHARE,
    Competition,
    Sample,
    cells_for,
    parse_probability,
)

TRAIN_ROWS, TEST_ROWS = 1_306_122, 375_806


def lay_out_sample(given_input: str, settings: Mapping[str, Any], rows: int, folder: Path, solution: Path) -> Sample:
    source = find_input(given_input)
    questions = read_questions(source)
    texts, labels = np.array(questions.texts, object), questions.labels
    sample = np.sort(np.random.default_rng(0).permutation(len(labels))[: rows or None])
    test = sample[held_out_rows(labels[sample], SCORED_SHARE)]
    train = np.setdiff1d(sample, test)
    write_csv(folder / "train.csv", {"qid": train, "question_text": texts[train], "target": labels[train]})
    write_csv(folder / "test.csv", {"qid": test, "question_text": texts[test]})
    write_csv(solution, {"qid": test, "target": labels[test]})
    for name in QUORA_FILES[-1]:
        if (source / name).exists():
            (folder / name).symlink_to((source / name).resolve())
    # The sample must be timed to its end, and from cold.
    return Sample({"rehearse": False, "cache": ""}, TRAIN_ROWS, TEST_ROWS, (source / "SYNTHETIC.txt").exists())


def read_solution(path: Path) -> tuple[list[str], np.ndarray]:
    truth = read_by_key(path, "qid", "target")
    return list(truth), np.array([parse_label(cell, path, line) for line, (cell,) in truth.values()])


def score_submission(submission: Path, solution: Path) -> dict[str, float]:
    qids, labels = read_solution(solution)
    cells = cells_for(qids, submission, "qid", "prediction")
    flagged = np.array([parse_label(cell, submission, line) for line, (cell,) in cells])
    hits = int(labels @ flagged)
    return {
        "f1": f1(labels, flagged),
        "precision": hits / max(int(flagged.sum()), 1),
        "recall": hits / max(int(labels.sum()), 1),
    }


def score_probabilities(path: Path, solution: Path) -> dict[str, float]:
    qids, labels = read_solution(solution)
    values = [parse_probability(cell, path, line) for line, (cell,) in cells_for(qids, path, "qid", "probability")]
    return dict(zip(("best_threshold", "best_f1"), best_cut(labels, np.array(values)), strict=True))


COMPETITION = Competition(
    title="Quora Insincere Questions Classification",
    slug="quora-insincere-questions-classification",
    entry="quora_kernel.pipeline.run_recipe",
    sample_rows=60_000,
    lay_out_sample=lay_out_sample,
    score=score_submission,
    project=project,
)
