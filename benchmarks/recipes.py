"""Each recipe's rates on the CPU, against the same network in tuned stock PyTorch, in one run.

python -m benchmarks.recipes --input DIR [--fp32] [RECIPE ...]

Under ONEDNN_MAX_CPU_ISA=AVX512_CORE or AVX2, both sides run as on a CPU that has no more than that.
"""

import argparse
from pathlib import Path

import torch

from benchmarks.common import print_table, run_kernel
from benchmarks.tuned_peer import NETWORKS, Peer
from quora_kernel.runtime.devices import allowed_cores, product_dtype
from quora_kernel.runtime.workers import scratch_folder
from quora_kernel.workbench.api import build, load_recipe


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recipes", nargs="*", default=list(NETWORKS))
    parser.add_argument("--input", type=Path, required=True)
    parser.add_argument("--fp32", action="store_true", help="on both sides")
    parser.add_argument(
        "--seconds", type=float, default=10, help="for each of the peer's two rates"
    )
    given = parser.parse_args()
    rows = []
    with scratch_folder() as scratch:
        for name in given.recipes:
            settings = {
                "device": "cpu",
                "precision": "fp32" if given.fp32 else "auto",
                "cache": str(scratch),
            }
            recipe = load_recipe(name, settings=settings | {"models": allowed_cores(), "epochs": 2})
            half = product_dtype(recipe.run, "cpu") != torch.float32
            peer = Peer(half=half, seconds=given.seconds).rates(name, given.input, scratch)
            ours = run_kernel(build(recipe, scratch), given.input)
            row = [name]
            for peers, own in zip(peer, (ours["train"], ours["predict"]), strict=True):
                row += [f"{peers:,.0f}", f"{own:,.0f} ({own / peers:.1f} times)"]
            rows.append(row)
    print_table(
        ["Rows a second", "Training: the peer", "Ours", "Prediction: the peer", "Ours"], rows
    )


if __name__ == "__main__":
    main()
