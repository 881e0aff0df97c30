"""Checks a submission as Kaggle would, and scores it."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from quora_kernel.errors import KernelError
from quora_kernel.kaggle.questions import parse_label, parse_number, read_by_qid
from quora_kernel.training.thresholds import best_cut, f1


def cells_for(qids: Sequence[str], path: Path, column: str) -> list[tuple[int, str]]:
    """The line and cell of each of `qids`, from a file that must have those and no others."""
    rows = read_by_qid(path, column)
    if missing := [qid for qid in qids if qid not in rows]:
        raise KernelError(f"{path}: no row for {len(missing):,} of the qids, such as {missing[0]!r}")
    cells = [rows.pop(qid) for qid in qids]
    for qid, (line, _) in rows.items():
        raise KernelError(f"{path}, line {line}: the qid {qid!r} is not in the solution")
    return cells


def parse_probability(cell: str, path: Path, line: int) -> float:
    if 0 <= (value := parse_number(cell)) <= 1:
        return value
    raise KernelError(f"{path}, line {line}: {cell[:40]!r} is not a probability")


def score(submission: str | Path, solution: str | Path, probabilities: str | Path | None = None) -> dict[str, float]:
    """F1, precision and recall; with `probabilities`, also the best threshold and its F1."""
    submission, solution = Path(submission), Path(solution)
    truth = read_by_qid(solution, "target")
    labels = np.array([parse_label(cell, solution, line) for line, cell in truth.values()])
    cells = cells_for(list(truth), submission, "prediction")
    flagged = np.array([parse_label(cell, submission, line) for line, cell in cells])
    hits = int(labels @ flagged)
    scores = {
        "f1": f1(labels, flagged),
        "precision": hits / max(int(flagged.sum()), 1),
        "recall": hits / max(int(labels.sum()), 1),
    }
    if probabilities:
        path = Path(probabilities)
        values = [parse_probability(cell, path, line) for line, cell in cells_for(list(truth), path, "probability")]
        scores["best_threshold"], scores["best_f1"] = best_cut(labels, np.array(values))
    return scores


def describe_scores(scores: dict[str, float]) -> str:
    text = "F1 {f1:.4f} (precision {precision:.4f}, recall {recall:.4f})"
    if "best_f1" in scores:
        text += "; the best threshold, {best_threshold:.4f}, would give {best_f1:.4f}"
    return text.format(**scores)
