"""Everything that needs a GPU: its tests, and our engine against plain cuDNN. It needs no input.

python -m benchmarks.gpu

The questions are synthetic, with the real ones' lengths and word frequencies, so only the rates
mean anything. What has not started after eight minutes is left out.
"""

import argparse
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import torch

from benchmarks.common import print_table, run_kernel
from benchmarks.tuned_peer import NETWORKS, Peer
from quora_kernel.runtime.output import write_csv
from quora_kernel.runtime.workers import scratch_folder
from quora_kernel.settings import VECTOR_FILES
from quora_kernel.workbench.api import build, load_recipe
from quora_kernel.workbench.demo_data import vector_file

WORDS = 50_000
WORDS_WITH_VECTORS = 3000
LAST_START = 480  # seconds
GPU_TESTS = ("tests/engine", "tests/training", "tests/test_kernel.py")


def write_input(folder: Path, rows: int) -> None:
    """A question has 14.8 tokens on average, and a median of 12. Words follow Zipf's law."""
    rng = np.random.default_rng(0)
    chances = 1 / np.arange(1, WORDS + 1)
    lengths = np.ceil(rng.lognormal(2.52, 0.53, rows)).astype(int)
    words = np.char.add(
        "w", rng.choice(WORDS, lengths.sum(), p=chances / chances.sum()).astype(str)
    )
    texts = [" ".join(one) for one in np.split(words, lengths.cumsum()[:-1])]
    write_csv(
        folder / "train.csv",
        {"question_text": texts, "target": [int(" w9 " in text) for text in texts]},
    )
    write_csv(folder / "test.csv", {"qid": range(rows // 4), "question_text": texts[: rows // 4]})
    vectors = {f"w{word}": rng.normal(0, 0.4, 300) for word in range(WORDS_WITH_VECTORS)}
    for member in VECTOR_FILES.values():
        (folder / Path(member).name).write_bytes(vector_file(member, vectors))


def compare(name: str, device: str, folder: Path) -> None:
    cache = folder / "cache"
    peer_device = "cuda:0" if device == "cuda" else "cpu"
    rates = {}
    for batches in ("random", "sorted"):
        peer = Peer(peer_device, by_length=batches == "sorted", seconds=3)
        rates[f"cuDNN, {batches} batches"], _ = peer.rates(name, folder, cache)
    stock = list(rates.values())

    settings = {"device": device, "gpus": 1, "engine": "padded", "cache": str(cache)}
    recipe = load_recipe(name, settings=settings | {"rehearse": True})
    record = run_kernel(build(recipe, folder / name), folder)
    rates[f"Ours: {record['hardware']}"] = record["train"]
    rows = [
        [way, f"{rate:,.0f}", *(f"{rate / one:.2f}" for one in stock)]
        for way, rate in rates.items()
    ]
    print_table([name, "Training rows a second", "Against random", "Against sorted"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recipes", nargs="*", default=list(NETWORKS))
    parser.add_argument(
        "--device", default="cuda", choices=("cuda", "cpu"), help="cpu only tries this script out"
    )
    given = parser.parse_args()
    began = time.monotonic()
    on_gpu = given.device == "cuda"
    if on_gpu and not torch.cuda.is_available():
        raise SystemExit("error: there is no GPU")
    with scratch_folder() as scratch:
        write_input(scratch, 100_000 if on_gpu else 1500)
        for name in given.recipes:
            if time.monotonic() - began < LAST_START:
                compare(name, given.device, scratch)
    if on_gpu:
        tests = [sys.executable, "-m", "pytest", "-q", "-m", "gpu", *GPU_TESTS]
        subprocess.run(tests, check=True, timeout=max(600 - (time.monotonic() - began), 60))


if __name__ == "__main__":
    main()
