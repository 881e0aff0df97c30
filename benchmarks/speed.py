"""`stats-gru` against the baseline on the CPU, by stage, on a tenth of an input and on all of it.

python -m benchmarks.speed --input DIR [--zipped DIR] [--python PATH]

The baseline runs under Kaggle's versions, in the environment that `make test-kaggle` makes.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import pandas as pd

from benchmarks.common import BASELINE, print_table, run_kernel
from quora_kernel.options.projection import project
from quora_kernel.runtime.errors import exit_on_failure
from quora_kernel.settings import VECTOR_FILES
from quora_kernel.workbench.catalogue import load_recipe
from quora_kernel.workbench.dry_run import find_interpreter, run_measured
from quora_kernel.workbench.kernel_files import build

KAGGLE_PYTHON = Path(__file__).parent.parent / ".venv-kaggle/bin/python"
MEMBERS = [Path("embeddings", VECTOR_FILES[name]) for name in ("glove", "wiki-news")]
BASELINE_STEPS = 100
# What a row of the table measures, the baseline's figure, ours, and how to show them.
Row = tuple[str, float, float, str]


def write_tenth(source: Path, target: Path) -> None:
    """Every tenth question, and each vector file's first tenth, where the frequent words are."""
    for member in MEMBERS:
        with (source / member).open("rb") as file:
            rows = sum(1 for _ in file) // 10
            file.seek(0)
            (target / member).parent.mkdir(parents=True)
            with (target / member).open("wb") as part:
                if member.suffix == ".vec":
                    part.write(b"%d %s\n" % (rows, file.readline().split()[1]))
                part.writelines(islice(file, rows))
    for name in ("train.csv", "test.csv"):
        table = pd.read_csv(source / name, dtype=str, keep_default_na=False)
        table[::10].to_csv(target / name, index=False)


def warmed(folder: Path) -> Path:
    """Both sides find the vector files in the page cache."""
    paths = [folder / member for member in (*MEMBERS, Path("embeddings.zip"))]
    for path in filter(Path.exists, paths):
        with path.open("rb") as file:
            while file.read(1 << 20):
                pass
    return folder


def total(stages: dict[str, Any], *names: str) -> float:
    return float(sum(stages[name] for name in names))


def time_baseline(python: str, script: Path, folder: Path, steps: int) -> dict[str, Any]:
    """Its report, with that of `--amp` under "amp", and its peak memory."""
    timer = Path(__file__).with_name("baseline.py")
    with tempfile.TemporaryDirectory() as scratch:
        report = Path(scratch, "report.json")
        command: list[str | Path] = [python, "-I", timer, script, folder, str(steps), report]
        status, peak = run_measured(command, stdout=sys.stderr)
        if status:
            raise subprocess.CalledProcessError(status, command)
        return {**json.loads(report.read_text()), "gigabytes": peak / 1e9}


def measure(
    script: Path, python: str, baseline: Path, folder: Path, zipped: Path | None
) -> list[Row]:
    plain = time_baseline(python, baseline, warmed(folder), BASELINE_STEPS)
    run_watched = partial(run_kernel, watch_memory=True)  # as the baseline is
    ours = run_watched(script, warmed(folder))
    fp32 = run_watched(script, folder, "precision=fp32")
    # Without fastText or the cache, to time the other stages as the baseline's are: alone.
    solo = ('cache=""', "fasttext_width=0", "hidden=8")
    alone = run_watched(script, warmed(folder), *solo)["stage_seconds"]

    train_rows = ours["train_rows"]
    test_rows = ours["test_rows"]
    plain_train = plain["train_rows_per_s"]
    amp_train = plain["amp"]["train_rows_per_s"]
    plain_predict = plain["predict_rows_per_s"]
    plain_text = total(plain, "text", "features")
    plain_before = plain_text + total(plain, "vectors", "fasttext")
    # 6 models of 5 epochs
    plain_run = plain_before + 30 * train_rows / plain_train + 6 * test_rows / plain_predict

    text = total(alone, "read", "tokens", "statistics")
    early = ("start", "read", "tokens", "statistics", "vectors", "fasttext", "arrays")
    before = total(ours["stage_seconds"], *early)
    whole_run = sum(project(ours, train_rows, test_rows, 7200).projected.values())
    fp32_stages = project(fp32, train_rows, test_rows, 7200).projected
    fp32_run = before + fp32_stages["train"] + fp32_stages["predict"]
    embedding = total(alone, "vectors", "arrays")
    vectors = "GloVe and wiki-news"
    rows = [
        ("Training, rows a second", plain_train, ours["train"], ",.0f"),
        ("Training, against the baseline's `--amp`", amp_train, ours["train"], ",.0f"),
        ("Training in fp32 alone", plain_train, fp32["train"], ",.0f"),
        ("Prediction, rows a second", plain_predict, ours["predict"], ",.0f"),
        ("Prediction in fp32 alone", plain_predict, fp32["predict"], ",.0f"),
        (f"{vectors}, with look-up and spelling, s", plain["vectors"], embedding, ".1f"),
        ("Reading, tokens, vocabulary and statistics, s", plain_text, text, ".1f"),
        ("Everything before the first step, s", plain_before, before, ".0f"),
        ("Peak memory (PSS), GB", plain["gigabytes"], ours["gigabytes"], ".1f"),
        ("The whole run (projected), s", plain_run, whole_run, ",.0f"),
        ("The whole run in fp32 alone (projected), s", plain_run, fp32_run, ",.0f"),
    ]
    if zipped:
        stages = run_watched(script, warmed(zipped), *solo)["stage_seconds"]
        streamed = total(stages, "vectors", "arrays")
        rows.append((f"{vectors}, ours from the zip, s", plain["vectors"], streamed, ".1f"))
    sizes = f"{train_rows:,} training and {test_rows:,} test rows"
    print(f"{sizes}; {ours['hardware']}; {ours['versions']}")
    return rows


def cells(row: Row) -> list[str]:
    name, plain, ours, style = row
    gain = plain / ours if name.endswith((", s", ", GB")) else ours / plain
    return [f"{plain:{style}}", f"{ours:{style}}", f"{gain:.1f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--input", type=Path, required=True, help="with embeddings/ unpacked")
    parser.add_argument("--zipped", type=Path, help="the same input with embeddings.zip")
    parser.add_argument("--baseline", type=Path, default=BASELINE)
    parser.add_argument("--python", default=KAGGLE_PYTHON, help="the baseline's, with gensim")
    given = parser.parse_args()
    with exit_on_failure():
        python = find_interpreter(given.python)
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        settings = {"rehearse": True, "cache": str(scratch / "cache")}
        script = build(load_recipe(settings=settings), scratch)
        write_tenth(given.input, scratch / "tenth")
        tenth = measure(script, python, given.baseline, scratch / "tenth", None)
        full = measure(script, python, given.baseline, given.input, given.zipped)
    small = {row[0]: cells(row) for row in tenth}
    print_table(
        ["", "Baseline", "Ours", "Times better", "A tenth: baseline", "Ours", "Times better"],
        [[row[0], *cells(row), *small.get(row[0], [""] * 3)] for row in full],
    )


if __name__ == "__main__":
    main()
