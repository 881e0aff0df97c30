"""Checks a submission as Kaggle would, and scores it."""

from pathlib import Path

from quora_kernel.runtime.tables import header_names
from quora_kernel.workbench.catalogue import competitions
from quora_kernel.workbench.competition import Competition
from quora_kernel.workbench.quora import score_probabilities


def competition_behind(*tables: Path) -> Competition:
    """The first header that tells the competition decides."""
    for table in tables:
        names = header_names(table)
        for competition in competitions():
            if names.intersection(competition.columns):
                return competition
    return next(competitions())


def score(
    submission: str | Path, solution: str | Path, probabilities: str | Path | None = None
) -> dict[str, float]:
    """For Quora: F1, precision and recall; with `probabilities`, the best threshold and F1 too."""
    submission = Path(submission).expanduser()
    solution = Path(solution).expanduser()
    scores = competition_behind(submission, solution).score(submission, solution)
    if probabilities:
        scores |= score_probabilities(Path(probabilities).expanduser(), solution)
    return scores
