"""Times the baseline with and without mixed precision, on one preparation.

python benchmarks/baseline.py SCRIPT INPUT STEPS REPORT.json

It runs under Kaggle's Python, as public kernels do, so it imports nothing of this project.
"""

import functools
import json
import runpy
import sys
from pathlib import Path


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
    plain, mixed = reports
    Path(report).write_text(json.dumps(plain | {"amp": mixed}))


if __name__ == "__main__":
    main(*sys.argv[1:])
