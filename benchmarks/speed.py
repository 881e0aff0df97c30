"""`stats-gru` against the baseline on the CPU, stage by stage, at a tenth of an input's size and at all of it.

python -m benchmarks.speed --input DIR [--zipped DIR]
"""

import argparse
import os
import tempfile
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import pandas as pd

from benchmarks.baseline import time_baseline
from benchmarks.common import BASELINE, print_table, run_kernel
from quora_kernel.settings import VECTOR_FILES
from quora_kernel.training.projection import project
from quora_kernel.workbench.catalogue import load_recipe
from quora_kernel.workbench.kernel_files import build

MEMBERS = [Path("embeddings", VECTOR_FILES[name]) for name in ("glove", "wiki-news")]
BASELINE_STEPS = 100
# What a row of the table measures, the baseline's figure, ours, and how to show them.
Row = tuple[str, float, float, str]


def write_tenth(source: Path, target: Path) -> None:
    """Every tenth question, and the first tenth of each vector file, where the frequent words are."""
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
        pd.read_csv(source / name, dtype=str, keep_default_na=False)[::10].to_csv(
            target / name, index=False
        )


def warmed(folder: Path) -> Path:
    """Both sides find the vector files in the page cache."""
    for path in [
        folder / member
        for member in (*MEMBERS, Path("embeddings.zip"))
        if (folder / member).exists()
    ]:
        with path.open("rb") as file:
            while file.read(1 << 20):
                pass
    return folder


def total(stages: dict[str, Any], *names: str) -> float:
    return float(sum(stages[name] for name in names))


def measure(
    script: Path, baseline: Path, folder: Path, zipped: Path | None, cache: Path
) -> list[Row]:
    plain = time_baseline(baseline, warmed(folder), BASELINE_STEPS)
    run_watched = partial(run_kernel, watch_memory=True)  # as the baseline is
    ours = run_watched(script, warmed(folder), "rehearse=true", f"cache={cache}")
    fp32 = run_watched(script, folder, "rehearse=true", f"cache={cache}", "precision=fp32")
    # Without fastText beside them, to time the other stages as the baseline's are: alone.
    solo = ("rehearse=true", "fasttext_width=0", "hidden=8")
    alone = run_watched(script, warmed(folder), *solo)["stage_seconds"]

    sizes = ours["train_rows"], ours["test_rows"]
    plain_before = total(plain, "text", "features", "vectors", "fasttext")
    before = total(
        ours["stage_seconds"],
        "start",
        "read",
        "check",
        "tokens",
        "statistics",
        "vectors",
        "fasttext",
    )
    plain_run = (
        plain_before
        + 30 * sizes[0] / plain["train_rows_per_s"]
        + 6 * sizes[1] / plain["predict_rows_per_s"]
    )
    rows = [
        ("Training, rows a second", plain["train_rows_per_s"], ours["train"], ",.0f"),
        ("Training, against the baseline's `--amp`", plain["amp"]["train_rows_per_s"], ours["train"], ",.0f"),
        ("Training in fp32 alone", plain["train_rows_per_s"], fp32["train"], ",.0f"),
        ("Prediction, rows a second", plain["predict_rows_per_s"], ours["predict"], ",.0f"),
        ("Prediction in fp32 alone", plain["predict_rows_per_s"], fp32["predict"], ",.0f"),
        ("GloVe and wiki-news, with look-up and spelling, s", plain["vectors"], alone["vectors"], ".1f"),
        ("Reading, tokens, vocabulary and statistics, s", total(plain, "text", "features"),
         total(alone, "read", "tokens", "statistics"), ".1f"),
        ("Everything before the first step, s", plain_before, before, ".0f"),
        ("Peak memory (PSS), GB", plain["gigabytes"], ours["gigabytes"], ".1f"),
        ("The whole run (projected), s", plain_run, sum(project(ours, *sizes, 7200).projected.values()), ",.0f"),
        ("The whole run in fp32 alone (projected), s", plain_run,
         before + total(dict(project(fp32, *sizes, 7200).projected), "train", "predict"), ",.0f"),
    ]  # fmt: skip
    if zipped:
        streamed = run_watched(script, warmed(zipped), *solo)["stage_seconds"]["vectors"]
        rows.append(
            ("GloVe and wiki-news, ours from the zip, s", plain["vectors"], streamed, ".1f")
        )
    print(
        f"{sizes[0]:,} training and {sizes[1]:,} test rows; {ours['hardware']}; {ours['versions']}"
    )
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
    given = parser.parse_args()
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        script = build(load_recipe(), scratch)
        write_tenth(given.input, scratch / "tenth")
        tenth = measure(script, given.baseline, scratch / "tenth", None, scratch / "cache")
        full = measure(script, given.baseline, given.input, given.zipped, scratch / "cache")
    small = {row[0]: cells(row) for row in tenth}
    print_table(
        ["", "Baseline", "Ours", "Times better", "A tenth: baseline", "Ours", "Times better"],
        [[row[0], *cells(row), *small.get(row[0], [""] * 3)] for row in full],
    )


if __name__ == "__main__":
    main()
