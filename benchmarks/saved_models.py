"""A saved model: its size, its agreement with its kernel, and its speed through each interface.

python -m benchmarks.saved_models --input DIR --run OUTPUT [--rows 100000]

OUTPUT is that of a run with save=true. If DIR has a solution.csv, average precision is given too.
"""

import argparse
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import average_precision_score

from benchmarks.common import print_table
from benchmarks.tuned_peer import Peer
from quora_kernel.runtime.devices import product_dtype
from quora_kernel.runtime.workers import scratch_folder
from quora_kernel.workbench.api import load_model
from quora_kernel.workbench.dry_run import run_measured

COMMAND = [sys.executable, "-c", "from quora_kernel.workbench.cli import main; main()", "predict"]


def read(path: Path) -> pd.DataFrame:
    return pd.read_csv(path, dtype={"qid": str}, keep_default_na=False)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--input", type=Path, required=True)
    parser.add_argument("--run", type=Path, required=True)
    parser.add_argument(
        "--rows", type=int, default=100_000, help="of the large table, from train.csv and test.csv"
    )
    given = parser.parse_args()
    folder = given.run / "model"
    model = load_model(folder)
    test = read(given.input / "test.csv")[:20_000]
    size = sum(path.stat().st_size for path in folder.iterdir())
    figures = {"The folder, MB": f"{size / 1e6:.0f}"}
    test["ours"] = model.predict_proba(test.question_text)[:, 1]
    if (given.run / "probabilities.csv").exists():
        both = test.merge(read(given.run / "probabilities.csv"))
        largest = (both.ours - both.probability).abs().max()
        figures["The largest difference from the kernel"] = f"{largest:.1e}"
    if (given.input / "solution.csv").exists():
        both = test.merge(read(given.input / "solution.csv"))
        figures["Average precision"] = f"{average_precision_score(both.target, both.ours):.4f}"

    instants = [time.perf_counter()]
    for text in test.question_text[:300]:
        model.predict_proba([text])
        instants.append(time.perf_counter())
    figures["One question, warm: median and 95th percentile, ms"] = ", ".join(
        f"{1000 * one:.1f}" for one in np.percentile(np.diff(instants), [50, 95])
    )
    began = time.monotonic()
    subprocess.run([*COMMAND, folder, "Why is the sky blue?"], check=True, stdout=sys.stderr)
    figures["One question from the shell, s"] = f"{time.monotonic() - began:.1f}"

    with scratch_folder() as scratch:
        tables = [read(given.input / name) for name in ("test.csv", "train.csv")]
        table = pd.concat(tables)[: given.rows]
        table.to_csv(scratch / "table.csv", index=False)
        began = time.monotonic()
        _, peak = run_measured(
            [*COMMAND, folder, "--input", scratch / "table.csv", "--output", scratch / "out.csv"]
        )
        rate = len(read(scratch / "out.csv")) / (time.monotonic() - began)
        half = product_dtype(model.recipe.run, "cpu").itemsize == 2
        _, one_model = Peer(half=half, seconds=5).rates("stats-gru", given.input, scratch)
    peer = one_model / len(model.model.models)
    figures[f"A table of {len(table):,} rows from the shell, rows a second"] = f"{rate:,.0f}"
    figures["Its peak memory, GB"] = f"{peak / 1e9:.1f}"
    figures["The peer's prediction with as many models of `stats-gru`"] = (
        f"{peer:,.0f} (ours is {rate / peer:.1f} times)"
    )
    print_table(["", ""], list(figures.items()))


if __name__ == "__main__":
    main()
