"""Runs a generated kernel as Kaggle would, on rows whose labels are known, and projects its time."""

import ast
import json
import os
import re
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from quora_kernel.runtime.errors import KernelError
from quora_kernel.runtime.workers import scratch_folder
from quora_kernel.training.projection import Projection
from quora_kernel.workbench.catalogue import competition_of
from quora_kernel.workbench.measuring import run_measured
from quora_kernel.workbench.scoring import describe_scores, score

NO_BUDGET = 1e9  # the sample must be timed to its end


@dataclass(frozen=True)
class DryRun:
    scores: dict[str, float]
    projection: Projection
    peak_bytes: int
    synthetic: bool

    def __str__(self) -> str:
        record = self.projection.record
        return "\n".join([
            f"The submission is valid. Trained on {record['train_rows']:,} rows and scored on "
            f"{record['test_rows']:,}{' (SYNTHETIC data)' * self.synthetic}:",
            describe_scores(self.scores),
            "",
            self.projection.table(),
            f"Peak memory at the measured size, all processes together: {self.peak_bytes / 1e9:.1f} GB.",
        ])  # fmt: skip


def read_kernel(kernel: Path) -> tuple[str, dict[str, Any]]:
    """Its recipe's name, and its settings as the file has them now: its owner may have edited them."""
    source = kernel.read_text("utf-8-sig", "replace")
    name = re.search(r"--recipe ([^`]+)`", source)
    try:
        for node in ast.parse(source).body:
            match node:
                case ast.Assign([ast.Name("SETTINGS")], value):
                    settings = eval(ast.unparse(value), {})  # it may say 6 * 3600
                    return name[1] if name else "", settings | {"budget_seconds": float(settings["budget_seconds"])}
    except (SyntaxError, NameError, TypeError, ValueError, KeyError) as error:
        raise KernelError(f"{kernel}: can't read its SETTINGS: {error!r}") from None
    raise KernelError(f"{kernel}: not a generated kernel, as it has no SETTINGS")


def run_in_isolation(kernel: Path, scratch: Path, overrides: dict[str, Any]) -> int:
    """From scratch/working, on scratch/input. Returns the peak memory."""
    script = Path(shutil.copy(kernel, scratch / "kernel.py"))
    # A script's own folder is searched first, so this hides an installed package.
    (scratch / "quora_kernel.py").write_text('raise ImportError("Kaggle does not have quora_kernel")\n')
    environment = {name: value for name, value in os.environ.items() if not name.startswith("PYTHON")}
    words = [f"{key}={json.dumps(value, ensure_ascii=False)}" for key, value in overrides.items()]
    command = [sys.executable, str(script), "--input", "../input", "--output", ".", "--set", *words]
    status, peak = run_measured(command, cwd=scratch / "working", env=environment)
    if status:
        raise KernelError(f"the kernel failed with exit status {status}")
    return peak


def dry_run(
    kernel: str | Path,
    input: str | Path,
    rows: int | None = None,
    train_rows: int | None = None,
    test_rows: int | None = None,
) -> DryRun:
    """Run the script `kernel` on `rows` of the training rows (0 for all), a fifth of them held out."""
    name, settings = read_kernel(Path(kernel))
    competition = competition_of(name)
    with scratch_folder() as scratch:
        folder, working, solution = scratch / "input", scratch / "working", scratch / "solution.csv"
        folder.mkdir()
        working.mkdir()
        wanted = competition.sample_rows if rows is None else rows
        sample = competition.lay_out_sample(str(input), settings, wanted, folder, solution)
        peak = run_in_isolation(Path(kernel), scratch, {"budget_seconds": NO_BUDGET, **sample.overrides})
        record = json.loads((working / "run.json").read_text())
        if record["gave_up"]:
            raise KernelError(f"the kernel did not train every model: {record['gave_up'][0]}")
        scores = score(working / "submission.csv", solution, next(working.glob("probabilities.csv"), None))
    sizes = train_rows or sample.train_rows, test_rows or sample.test_rows
    return DryRun(scores, competition.project(record, *sizes, settings["budget_seconds"]), peak, sample.synthetic)
