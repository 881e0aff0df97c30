"""The cell-order kernel against two plain orders, and its encoding against one cell at a time.

python -m benchmarks.cell_order --input DIR [--set KEY=VALUE ...]

DIR is what `quora-kernel convert-notebooks` writes.
"""

import argparse
import math
import random
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import torch

from benchmarks.common import print_speeds, print_table
from quora_kernel.extras.cell_order.encoding import CellEncoder, Cells
from quora_kernel.extras.cell_order.fitting import order_by_rank
from quora_kernel.extras.cell_order.notebooks import Notebook, notebook_files, read_notebook
from quora_kernel.extras.cell_order.preparation import prepare_notebooks
from quora_kernel.extras.cell_order.settings import CellOrder
from quora_kernel.runtime.clock import Clock
from quora_kernel.runtime.devices import product_dtype
from quora_kernel.runtime.options import parse_assignments
from quora_kernel.runtime.tables import read_by_key
from quora_kernel.workbench.extras.cell_order import kendall_tau
from quora_kernel.workbench.kernel_files import build

Orders = Mapping[str, Sequence[str]]


def read_orders(path: Path) -> Orders:
    rows = read_by_key(path, "id", "cell_order")
    return {name: order.split() for name, (_, (order,)) in rows.items()}


def before_most_similar(notebook: Notebook, cells: Cells) -> list[str]:
    code, markdown = cells.vectors.float().tensor_split([len(notebook.code)])
    nearest = (markdown @ code.T).argmax(1).numpy() if len(code) else np.zeros(len(markdown))
    return order_by_rank(notebook, np.concatenate([np.arange(len(code)), nearest - 0.5]))


def encode_all(notebooks: Sequence[Notebook], recipe: CellOrder, dtype: torch.dtype) -> list[Cells]:
    ours = CellEncoder(recipe, "cpu", dtype)
    with ours.encoder.loaded():
        return [cells for some in ours.encode(notebooks, Clock(), math.inf) for cells in some]


def compare_speed(notebooks: Sequence[Notebook], recipe: CellOrder) -> None:
    encoder = CellEncoder(recipe, "cpu", torch.float32).encoder
    prepared = prepare_notebooks(notebooks, recipe.words, likeness=False)
    texts = [text for cells in prepared for text in cells.texts]
    whole = encoder.load(encoder.library.AutoModel)
    began = time.perf_counter()
    with torch.no_grad():
        for text in texts:
            tokens = encoder.tokenizer(
                text, truncation=True, max_length=recipe.max_tokens, return_tensors="pt"
            )
            whole(**tokens)
    seconds = {"The encoder in fp32, one cell at a time": time.perf_counter() - began}
    for dtype in (product_dtype(recipe, "cpu"), torch.float32):
        began = time.perf_counter()
        encode_all(notebooks, recipe.changed({"cache": ""}), dtype)
        seconds[f"Ours, with loading and cleaning, in {dtype}"] = time.perf_counter() - began
    print_speeds(f"Cells a second, of {len(texts):,}", len(texts), seconds)


def compare_orders(folder: Path, notebooks: Sequence[Notebook], recipe: CellOrder) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        command = [sys.executable, str(build(recipe, scratch)), "--output", scratch]
        subprocess.run(command, stdout=sys.stderr, check=True)
        ours = read_orders(Path(scratch, "submission.csv"))
    encoded = encode_all(notebooks, recipe, product_dtype(recipe, "cpu"))
    similar = {
        one.id: before_most_similar(one, cells)
        for one, cells in zip(notebooks, encoded, strict=True)
    }
    given = {one.id: one.cell_ids() for one in notebooks}
    truth = read_orders(folder / "test_orders.csv")

    def tau(orders: Orders, names: Sequence[str]) -> float:
        return kendall_tau([orders[name] for name in names], [truth[name] for name in names])

    groups = defaultdict(list, {"All": list(truth)})
    for name, (_, (path,)) in read_by_key(folder / "sources.csv", "id", "path").items():
        if name in truth:
            groups[Path(path).parts[0]].append(name)
    rows = []
    for group, names in groups.items():
        scores = [f"{tau(orders, names):.3f}" for orders in (given, similar, ours)]
        rows.append([group, str(len(names)), *scores])
    header = ["Projects", "Notebooks", "As given", "Before the most similar", "The kernel"]
    print_table(header, rows)

    draws = (random.Random(seed).choices(list(truth), k=len(truth)) for seed in range(1000))
    gains = [tau(ours, names) - tau(similar, names) for names in draws]
    low, high = np.quantile(gains, [0.025, 0.975])
    print(
        "Over the most similar, 95% of resampled sets of notebooks "
        f"gain from {low:+.3f} to {high:+.3f}.\n"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--input", type=Path, required=True)
    parser.add_argument("--set", nargs="+", default=[])
    parser.add_argument("--timed", type=int, default=60, help="notebooks to time the encoding on")
    given = parser.parse_args()
    recipe = CellOrder().changed(parse_assignments(given.set), {"input": str(given.input)})
    notebooks = list(map(read_notebook, notebook_files(given.input / "test").values()))
    compare_orders(given.input, notebooks, recipe)
    if given.timed:
        compare_speed(notebooks[: given.timed], recipe)


if __name__ == "__main__":
    main()
