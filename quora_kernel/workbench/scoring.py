"""Checks a submission as Kaggle would, and scores it."""

from pathlib import Path

from quora_kernel.runtime.errors import KernelError
from quora_kernel.runtime.tables import header_names
from quora_kernel.workbench.catalogue import competitions
from quora_kernel.workbench.quora import score_probabilities
from quora_kernel.workbench.submissions import score_any


def score(
    submission: str | Path,
    solution: str | Path,
    probabilities: str | Path | None = None,
    positive: str = "",
) -> dict[str, float]:
    """For Quora: F1, precision and recall; with `probabilities`, the best threshold and F1 too.

    For other data, every metric that fits. `positive` names the class that F1 or AUC is about.
    """
    submission = Path(submission).expanduser()
    solution = Path(solution).expanduser()
    headers = header_names(submission), header_names(solution)
    known = [
        one
        for names in headers
        for one in competitions()
        if any(names.issuperset(group.split()) for group in one.columns)
    ]
    if known and not positive:
        scores = known[0].score(submission, solution)
    elif probabilities:
        raise KernelError(
            "--probabilities is for Quora's files; for others, `cv` tunes a threshold"
        )
    else:
        scores = score_any(submission, solution, positive)
    if probabilities:
        scores |= score_probabilities(Path(probabilities).expanduser(), solution)
    return scores
