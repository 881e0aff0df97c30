"""Everything that needs a GPU: its tests, every recipe's rate, a full run, and F1 beside the CPU's.

python -m benchmarks.gpu --input FULL_SIZE_DIR [--sample DIR_WITH_SOLUTION]
"""

import argparse
import subprocess
import sys
from pathlib import Path

import torch

from benchmarks.baseline import time_baseline
from benchmarks.common import BASELINE, print_table, run_kernel
from benchmarks.recipes import PUBLISHED
from quora_kernel.runtime.workers import scratch_folder
from quora_kernel.workbench.catalogue import load_recipe
from quora_kernel.workbench.kernel_files import build
from quora_kernel.workbench.scoring import describe_scores, score

BASELINE_STEPS = 500


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--input", type=Path, required=True, help="for timing; its vectors may be random")
    parser.add_argument("--sample", type=Path, help="real rows with a solution.csv: the rates and F1 come from these")
    parser.add_argument("--baseline", type=Path, default=BASELINE)
    parser.add_argument("--device", default="cuda", choices=("cuda", "cpu"), help="cpu only tries this script out")
    given = parser.parse_args()
    if given.device == "cuda":
        if not torch.cuda.is_available():
            raise SystemExit("error: there is no GPU")
        subprocess.run([sys.executable, "-m", "pytest", "-q", "-m", "gpu"], check=True)

    # A rate does not depend on the number of rows, and the baseline takes minutes to prepare the full size.
    small = given.sample or given.input
    plain = time_baseline(given.baseline, small, BASELINE_STEPS)
    baselines = {"baseline": plain["train_rows_per_s"], "baseline, `--amp`": plain["amp"]["train_rows_per_s"]}
    rates = [(name, "", rate) for name, rate in baselines.items()]
    with scratch_folder() as scratch:
        settings = {"cache": str(scratch / "cache"), "device": given.device}
        scripts = {name: build(load_recipe(name, settings=settings), scratch / name) for name in PUBLISHED}
        for name, script in scripts.items():
            for engine in ("padded", "stacked"):
                record = run_kernel(script, small, f"engine={engine}", "rehearse=true")
                rates.append((name, record["hardware"], record["train"]))  # it names the engine that really ran
        fastest = max(baselines.values())
        print_table(
            ["Recipe", "On", "Training rows a second", "Against the faster baseline"],
            [[name, hardware, f"{rate:,.0f}", f"{rate / fastest:.1f}"] for name, hardware, rate in rates],
        )

        record = run_kernel(scripts["stats-gru"], given.input, "engine=stacked")
        print(f"{record['models_finished']} models on {record['train_rows']:,} rows; {record['hardware']}")
        print_table(["Stage", "Seconds"], [[stage, f"{time:.1f}"] for stage, time in record["stage_seconds"].items()])

        for place in (["device=cpu"], ["engine=padded"], ["engine=stacked"]) if given.sample else ():
            record = run_kernel(scripts["stats-gru"], given.sample, *place, output=scratch)
            scores = score(scratch / "submission.csv", given.sample / "solution.csv", scratch / "probabilities.csv")
            print(f"{record['hardware']}: {describe_scores(scores)}")


if __name__ == "__main__":
    main()
