"""Runs a kernel as Kaggle would, on rows whose labels are known, and projects its time."""

import ast
import json
import os
import shutil
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

from quora_kernel.options.projection import Projection
from quora_kernel.runtime.errors import KernelError
from quora_kernel.runtime.tables import header_names
from quora_kernel.runtime.workers import scratch_folder
from quora_kernel.training.results import describe_scores
from quora_kernel.workbench.catalogue import competitions
from quora_kernel.workbench.competition import Competition
from quora_kernel.workbench.scoring import score

NO_BUDGET = 1e9  # the sample must be timed to its end
SAMPLE_SECONDS = 1.0  # reading a process's memory map takes its time too


@dataclass(frozen=True)
class DryRun:
    scores: dict[str, float]
    projection: Projection
    peak_bytes: int
    synthetic: bool

    def __str__(self) -> str:
        record = self.projection.record
        remark = " (SYNTHETIC data)" if self.synthetic else ""
        return (
            f"The submission is valid. Trained on {record['train_rows']:,} rows "
            f"and scored on {record['test_rows']:,}{remark}:\n"
            f"{describe_scores(self.scores)}\n\n{self.projection.table()}\n"
            "Peak memory at the measured size, all processes together: "
            f"{self.peak_bytes / 1e9:.1f} GB."
        )


def family_memory(process: psutil.Process) -> int:
    """Bytes. PSS counts a page that processes share once; only Linux has it."""
    total = 0
    with suppress(psutil.Error):
        for relative in [process, *process.children(recursive=True)]:
            with suppress(psutil.Error):  # macOS refuses the full map of another process
                if psutil.LINUX:
                    total += relative.memory_full_info().pss
                else:
                    total += relative.memory_info().rss
    return total


def run_measured(command: Sequence[str | Path], **options: Any) -> tuple[int, int]:
    """The exit status, and the peak memory of the command and all its children together."""
    peak = 0
    with subprocess.Popen(command, **options) as child:
        try:
            process = psutil.Process(child.pid)
            while child.returncode is None:
                peak = max(peak, family_memory(process))
                with suppress(subprocess.TimeoutExpired):
                    child.wait(SAMPLE_SECONDS)
        finally:
            child.kill()
    return child.wait(), peak


def read_kernel(kernel: Path) -> tuple[Competition, dict[str, Any]]:
    """The competition whose entry it defines, and its settings, which may have been edited."""
    try:
        body = ast.parse(kernel.read_bytes()).body
        (written,) = (
            node.value
            for node in body
            if isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == "SETTINGS"
        )
        settings = eval(ast.unparse(written), {})  # it may say 6 * 3600
        if settings.get("load"):
            raise KernelError(
                "a kernel with `load` trains nothing, so there is no time to project; just run it"
            )
        settings["budget_seconds"] = float(settings["budget_seconds"])
    except (SyntaxError, NameError, TypeError, ValueError, KeyError) as error:
        raise KernelError(
            f"{kernel}: expected a generated kernel with its SETTINGS, but: {error}"
        ) from None
    functions = [node.name for node in body if isinstance(node, ast.FunctionDef)]
    for competition in competitions():
        entry = competition.entry(competition.recipe).rpartition(".")[2]
        if any(name.endswith(entry) for name in functions):
            return competition, settings
    raise KernelError(f"{kernel}: not a generated kernel, as it has no competition's pipeline")


def find_interpreter(python: str | Path) -> str:
    """Its own name for itself, which holds from any folder and stays within its environment."""
    question = [os.path.expanduser(python), "-I", "-c", "import sys; print(sys.executable)"]
    with suppress(OSError, UnicodeError, subprocess.CalledProcessError):
        answer = subprocess.check_output(question, input="", text=True, stderr=subprocess.DEVNULL)
        if found := shutil.which(answer.strip()):
            return found
    raise KernelError(f"{python} is not a working Python interpreter, such as VENV/bin/python")


def run_in_isolation(python: str, kernel: Path, scratch: Path, overrides: dict[str, Any]) -> int:
    """From scratch/working, on scratch/input. Returns the peak memory."""
    script = shutil.copy(kernel, scratch / "kernel.py")
    # A script's own folder is searched first, so this hides an installed package.
    blocker = scratch / "quora_kernel.py"
    blocker.write_text('raise ImportError("Kaggle does not have quora_kernel")')
    environment = {
        name: value for name, value in os.environ.items() if not name.startswith("PYTHON")
    }
    words = [f"{key}={json.dumps(value, ensure_ascii=False)}" for key, value in overrides.items()]
    command = [python, script, "--input", "../input", "--output", ".", "--set", *words]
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
    python: str | Path | None = None,
) -> DryRun:
    """Run the script `kernel` on `rows` of the training rows (0 for all), less a fifth to score."""
    python = find_interpreter(python or sys.executable)
    kernel = Path(kernel).expanduser()
    competition, settings = read_kernel(kernel)
    with scratch_folder() as scratch:
        folder = scratch / "input"
        working = scratch / "working"
        solution = scratch / "solution.csv"
        folder.mkdir()
        working.mkdir()
        wanted = competition.sample_rows if rows is None else rows
        sample = competition.lay_out_sample(str(input), settings, wanted, folder, solution)
        overrides = {"budget_seconds": NO_BUDGET, **sample.overrides}
        peak = run_in_isolation(python, kernel, scratch, overrides)
        record = json.loads((working / "run.json").read_text())
        if record["gave_up"]:
            raise KernelError(f"the kernel did not train every model: {record['gave_up'][0]}")
        is_quora = "qid" in header_names(solution)
        probabilities = working / "probabilities.csv" if is_quora else None
        scores = score(working / "submission.csv", solution, probabilities, sample.positive)
    sizes = train_rows or sample.train_rows, test_rows or sample.test_rows
    projection = competition.project(record, *sizes, settings["budget_seconds"])
    return DryRun(scores, projection, peak, sample.synthetic)
