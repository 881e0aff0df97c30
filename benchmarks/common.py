"""What the benchmarks share: running the generated kernel, and printing tables."""

import json
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from quora_kernel.workbench.dry_run import run_measured

BASELINE = Path(__file__).with_name("plain_kernel.py")


def run_kernel(
    script: Path,
    folder: Path,
    *settings: str,
    output: Path | None = None,
    watch_memory: bool = False,
) -> dict[str, Any]:
    """Its run.json, with its rates over all workers. Watching memory slows it by a few percent."""
    with tempfile.TemporaryDirectory() as scratch:
        output = output or Path(scratch)
        command = [sys.executable, str(script), "--input", str(folder), "--output", str(output)]
        if settings:
            command += ["--set", *settings]
        peak = 0
        if watch_memory:
            status, peak = run_measured(command, stdout=sys.stderr)
        else:
            status = subprocess.call(command, stdout=sys.stderr)
        if status:
            raise subprocess.CalledProcessError(status, command)
        record: dict[str, Any] = json.loads((output / "run.json").read_text())
    rates, *_ = record["rows_per_second"].values()
    total_rates = {stage: rate * record["workers"] for stage, rate in rates.items()}
    return record | total_rates | {"gigabytes": peak / 1e9}


def print_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    for cells in (header, ["---"] * len(header), *rows):
        print(f"| {' | '.join(cells)} |")
    print(flush=True)


def print_speeds(unit: str, count: int, seconds: Mapping[str, float]) -> None:
    """The first entry is the one to beat."""
    plain = next(iter(seconds.values()))
    rows = [
        [name, f"{count / taken:.1f}", f"{plain / taken:.1f}"] for name, taken in seconds.items()
    ]
    print_table(["", unit, "Times as fast"], rows)
