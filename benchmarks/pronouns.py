"""The pronoun kernel's feature extraction, against the whole encoder on one text at a time.

python -m benchmarks.pronouns --gap gap-development.tsv --encoder google-bert/bert-base-cased
"""

import argparse
import time
from pathlib import Path

import torch
import transformers

from benchmarks.common import print_speeds
from quora_kernel.extras.encoders import Encoder
from quora_kernel.extras.pronouns.mentions import layer_numbers, mention_vectors
from quora_kernel.extras.pronouns.passages import read_passages
from quora_kernel.extras.pronouns.settings import Pronouns
from quora_kernel.runtime.devices import product_dtype


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gap", type=Path, required=True)
    parser.add_argument("--encoder", required=True)
    parser.add_argument("--rows", type=int, default=200)
    parser.add_argument("--layers", type=int, nargs="+", default=Pronouns.layers)
    given = parser.parse_args()
    passages, recipe = read_passages([given.gap], labelled=False)[: given.rows], Pronouns(layers=given.layers)

    encoder = Encoder(given.encoder, "cpu", torch.float32)
    whole = encoder.load(transformers.AutoModel)
    began = time.perf_counter()
    with torch.no_grad():
        for passage in passages:
            whole(**encoder.tokenizer(passage.text, truncation=True, max_length=256, return_tensors="pt"))
    seconds = {"The whole encoder, one text at a time": time.perf_counter() - began}
    for dtype in (product_dtype(recipe, "cpu"), torch.float32):
        encoder.dtype, began = dtype, time.perf_counter()
        with encoder.loaded(max(layer_numbers(recipe.layers, encoder))):
            mention_vectors(passages, encoder, recipe.layers, recipe.max_tokens, lambda: None)
        seconds[f"Ours, with loading, in {dtype}"] = time.perf_counter() - began
    print_speeds("Texts a second", len(passages), seconds)


if __name__ == "__main__":
    main()
