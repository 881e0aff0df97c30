"""Times the baseline with and without mixed precision, on one preparation.

python -m benchmarks.baseline SCRIPT INPUT STEPS REPORT.json
"""

import functools
import json
import runpy
import sys
import tempfile
from pathlib import Path
from typing import Any

from quora_kernel.workbench.dry_run import run_measured


def time_baseline(script: Path, folder: Path, steps: int) -> dict[str, Any]:
    """Its report, with that of `--amp` under "amp". A process of its own, so that its memory can be measured."""
    with tempfile.TemporaryDirectory() as scratch:
        report = Path(scratch, "report.json")
        command = [
            sys.executable,
            "-m",
            "benchmarks.baseline",
            *map(str, (script, folder, steps, report)),
        ]
        _, peak = run_measured(command, stdout=sys.stderr)
        return {**json.loads(report.read_text()), "gigabytes": peak / 1e9}


def main(script: str, folder: str, steps: str, report: str) -> None:
    baseline = runpy.run_path(script)["main"]
    names = baseline.__globals__
    names["prepare"] = functools.cache(names["prepare"])
    reports = []
    for flags in ([], ["--amp"]):
        names["report"].clear()
        sys.argv = [script, folder, "--models", "1", "--epochs", "1", "--max-steps", steps, *flags]
        baseline()
        reports.append(dict(names["report"]))
    Path(report).write_text(json.dumps(reports[0] | {"amp": reports[1]}))


if __name__ == "__main__":
    main(*sys.argv[1:])
