"""Times the baseline with and without mixed precision, on one preparation.

python -m benchmarks.baseline SCRIPT INPUT STEPS REPORT.json
"""

import functools
import json
import resource
import runpy
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any


def time_baseline(script: Path, folder: Path, steps: int) -> dict[str, Any]:
    """Its report, with that of `--amp` under "amp". A process of its own, so that its memory can be measured."""
    with tempfile.TemporaryDirectory() as scratch:
        report = Path(scratch, "report.json")
        command = [sys.executable, "-m", "benchmarks.baseline", *map(str, (script, folder, steps, report))]
        subprocess.run(command, stdout=sys.stderr, check=True)
        return dict(json.loads(report.read_text()))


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
    gigabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9  # of one process, as good as its PSS
    Path(report).write_text(json.dumps(reports[0] | {"amp": reports[1], "gigabytes": gigabytes}))


if __name__ == "__main__":
    main(*sys.argv[1:])
