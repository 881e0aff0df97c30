"""Runs a generated kernel as Kaggle would, on rows whose labels are known, and projects its time."""

import ast
import json
import os
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from quora_kernel.errors import KernelError
from quora_kernel.kaggle.inputs import QUORA_FILES, find_input, find_table
from quora_kernel.kaggle.output import write_csv
from quora_kernel.kaggle.questions import read_by_qid, read_labelled
from quora_kernel.training.projection import Projection, project
from quora_kernel.training.tasks import held_out_rows
from quora_kernel.workbench.measuring import run_measured
from quora_kernel.workbench.scoring import describe_scores, score
from quora_kernel.workers import scratch_folder

COMPETITION_TRAIN_ROWS, COMPETITION_TEST_ROWS = 1_306_122, 375_806
SAMPLE_ROWS = 60_000
SCORED_SHARE = 0.2
# The sample must be timed to its end, and from cold, whatever the kernel's own settings say.
OVERRIDES = ("budget_seconds=1e9", "rehearse=false", 'cache=""')


@dataclass(frozen=True)
class DryRun:
    scores: dict[str, float]
    projection: Projection
    peak_bytes: int
    record: dict[str, Any]  # the kernel's run.json
    synthetic: bool

    def __str__(self) -> str:
        record = self.record
        return "\n".join([
            f"The submission is valid. Trained on {record['train_rows']:,} rows and scored on "
            f"{record['test_rows']:,}{' (SYNTHETIC data)' * self.synthetic}:",
            describe_scores(self.scores),
            "",
            self.projection.table(),
            f"Peak memory at the measured size, all processes together: {self.peak_bytes / 1e9:.1f} GB.",
        ])  # fmt: skip


def lay_out_sample(source: Path, rows: int, folder: Path, solution: Path) -> None:
    """An input folder whose test rows are labelled ones, with their labels kept elsewhere."""
    read_by_qid(find_table(source, "test"), "question_text")  # not used here, but the real run will
    texts, labels = read_labelled(find_table(source, "train"))
    sample = np.sort(np.random.default_rng(0).permutation(len(labels))[: rows or None])
    test = sample[held_out_rows(labels[sample], SCORED_SHARE)]
    train = np.setdiff1d(sample, test)
    folder.mkdir()
    write_csv(
        folder / "train.csv", {"qid": train, "question_text": [texts[row] for row in train], "target": labels[train]}
    )
    write_csv(folder / "test.csv", {"qid": test, "question_text": [texts[row] for row in test]})
    write_csv(solution, {"qid": test, "target": labels[test]})
    for name in QUORA_FILES[-1]:
        if (source / name).exists():
            (folder / name).symlink_to((source / name).resolve())


def budget_of(kernel: Path) -> float:
    """As the file says now: its owner may have edited it."""
    try:
        for node in ast.parse(kernel.read_bytes()).body:
            match node:
                case ast.Assign([ast.Name("SETTINGS")], ast.Dict(keys, values)):
                    for key, value in zip(keys, values, strict=True):
                        if isinstance(key, ast.Constant) and key.value == "budget_seconds":
                            return float(eval(ast.unparse(value), {}))  # it may say 6 * 3600
    except (SyntaxError, NameError, TypeError, ValueError) as error:
        raise KernelError(f"{kernel}: can't read its SETTINGS: {error}") from None
    raise KernelError(f"{kernel}: not a generated kernel, as it has no SETTINGS with budget_seconds")


def dry_run(
    kernel: str | Path,
    input: str | Path,
    rows: int = SAMPLE_ROWS,
    train_rows: int = COMPETITION_TRAIN_ROWS,
    test_rows: int = COMPETITION_TEST_ROWS,
) -> DryRun:
    """Run the script `kernel` on `rows` of the training rows (0 for all), a fifth of them held out."""
    budget, source = budget_of(Path(kernel)), find_input(str(input))
    with scratch_folder() as scratch:
        lay_out_sample(source, rows, scratch / "input", scratch / "solution.csv")
        script, working = Path(shutil.copy(kernel, scratch / "kernel.py")), scratch / "working"
        working.mkdir()
        # A script's own folder is searched first, so this hides an installed package.
        (scratch / "quora_kernel.py").write_text('raise ImportError("Kaggle does not have quora_kernel")\n')
        environment = {name: value for name, value in os.environ.items() if not name.startswith("PYTHON")}
        command = [sys.executable, str(script), "--input", "../input", "--output", ".", "--set", *OVERRIDES]
        status, peak = run_measured(command, cwd=working, env=environment)
        if status:
            raise KernelError(f"the kernel failed with exit status {status}")
        record = json.loads((working / "run.json").read_text())
        if record["gave_up"]:
            raise KernelError(f"the kernel did not train every model: {record['gave_up'][0]}")
        scores = score(working / "submission.csv", scratch / "solution.csv", working / "probabilities.csv")
    return DryRun(
        scores, project(record, train_rows, test_rows, budget), peak, record, (source / "SYNTHETIC.txt").exists()
    )
