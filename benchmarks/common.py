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
    """The run's run.json, with its rates over all workers. Watching its memory slows it by several percent."""
    with tempfile.TemporaryDirectory() as scratch:
        output = output or Path(scratch)
        options = [word for setting in settings for word in ("--set", setting)]
        command = [
            sys.executable,
            str(script),
            "--input",
            str(folder),
            "--output",
            str(output),
            *options,
        ]
        status, peak = (
            run_measured(command, stdout=sys.stderr)
            if watch_memory
            else (subprocess.call(command, stdout=sys.stderr), 0)
        )
        if status:
            raise subprocess.CalledProcessError(status, command)
        record: dict[str, Any] = json.loads((output / "run.json").read_text())
    rates, *_ = record["rows_per_second"].values()
    return (
        record
        | {"gigabytes": peak / 1e9}
        | {stage: rate * record["workers"] for stage, rate in rates.items()}
    )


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
