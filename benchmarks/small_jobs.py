"""A recipe through each interface, from the start of its process to its end.

python -m benchmarks.small_jobs --input DIR [--rows 2000] [--recipe NAME] [--set KEY=VALUE ...]
"""

import argparse
import subprocess
import sys
import time
from pathlib import Path

import pandas as pd

from benchmarks.common import print_table
from quora_kernel.runtime.options import parse_assignments
from quora_kernel.runtime.workers import scratch_folder
from quora_kernel.workbench.api import build, load_recipe


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--input", type=Path, required=True, help="with embeddings/ unpacked")
    parser.add_argument(
        "--rows", type=int, default=2000, help="to train on; a quarter as many are predicted"
    )
    parser.add_argument("--recipe", default="stats-gru")
    parser.add_argument("--set", nargs="+", default=[], metavar="KEY=VALUE")
    given = parser.parse_args()
    rows = []
    with scratch_folder() as scratch:
        for name, count in (("train.csv", given.rows), ("test.csv", given.rows // 4)):
            table = pd.read_csv(given.input / name, dtype=str, keep_default_na=False)
            table[:count].to_csv(scratch / name, index=False)
        changes = [f"vectors={given.input.resolve()}", *given.set]
        settings = {"input": "."} | parse_assignments(changes)
        build(load_recipe(given.recipe, settings=settings), scratch)
        load = f"api.load_recipe({given.recipe!r}, settings={settings})"
        api = f"from quora_kernel.workbench import api; api.run_recipe({load})"
        notebook = (
            "import nbclient, nbformat; "
            "nbclient.execute(nbformat.read('kernel.ipynb', 4), shutdown_kernel='immediate')"
        )
        command = "from quora_kernel.workbench.cli import main; main()"
        cv = ["cv", "--recipe", given.recipe, "--input", ".", "--output", "cv", "--folds", "3"]
        jobs = {
            "The script": ["kernel.py"],
            "The notebook, with Jupyter's start": ["-c", notebook],
            "`run_recipe`": ["-c", api],
            "`cv --folds 3 --set models=2`": ["-c", command, *cv, "--set", *changes, "models=2"],
        }
        for name, arguments in jobs.items():
            began = time.monotonic()
            subprocess.run([sys.executable, *arguments], cwd=scratch, stdout=sys.stderr, check=True)
            rows.append([name, f"{time.monotonic() - began:.1f}"])
    print_table([f"{given.rows:,} rows", "Seconds"], rows)


if __name__ == "__main__":
    main()
