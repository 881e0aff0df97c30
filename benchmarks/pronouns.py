"""The pronoun kernel's encoding, against the whole encoder on one text at a time.

python -m benchmarks.pronouns --gap gap-validation.tsv

It runs on one thread and counts CPU time, without loading, so other programs matter little.
"""

import argparse
import time
from collections.abc import Sequence
from pathlib import Path

import torch
import transformers
from torch import Tensor

from benchmarks.common import print_speeds
from quora_kernel.extras.encoders import Encoder
from quora_kernel.extras.pronouns.mentions import MentionReader
from quora_kernel.extras.pronouns.passages import Passage, read_passages
from quora_kernel.extras.pronouns.settings import Pronouns
from quora_kernel.runtime.devices import product_dtype


@torch.no_grad()
def time_plain(passages: Sequence[Passage], encoder: Encoder) -> float:
    whole = encoder.load(transformers.AutoModel)
    began = time.process_time()
    for passage in passages:
        tokens = encoder.tokenizer(
            passage.text, truncation=True, max_length=Pronouns.max_tokens, return_tensors="pt"
        )
        whole(**tokens)
    return time.process_time() - began


def time_ours(
    passages: Sequence[Passage], encoder: Encoder, recipe: Pronouns
) -> tuple[float, Tensor]:
    """The seconds, and the mentions' vectors."""
    reader = MentionReader(passages, encoder, recipe)
    with reader.loaded():
        next(reader.encode(range(len(passages))))  # the first batch also prepares the 8-bit weights
        began = time.process_time()
        list(reader.encode(range(len(passages))))
    seconds = time.process_time() - began
    vectors, _ = reader.vectors_and_attention(encoder.device)
    return seconds, vectors.float()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gap", type=Path, required=True)
    parser.add_argument("--encoder", default=Pronouns.encoders[1])
    parser.add_argument("--rows", type=int, default=60)
    parser.add_argument("--layers", type=int, nargs="+", default=Pronouns.layers)
    given = parser.parse_args()
    passages = read_passages([given.gap], labelled=False)[: given.rows]
    recipe = Pronouns(layers=given.layers)
    torch.set_num_threads(1)

    def open_encoder(dtype: torch.dtype, int8: bool = False) -> Encoder:
        return Encoder(given.encoder, "cpu", dtype, str(given.gap.parent), int8)

    exact = open_encoder(torch.float32)
    short = product_dtype(recipe, "cpu")
    seconds = {"The whole encoder in fp32, one text at a time": time_plain(passages, exact)}
    seconds["Ours, in float32"], wanted = time_ours(passages, exact, recipe)
    for encoder in (open_encoder(short), open_encoder(short, int8=True)):
        seconds[f"Ours, in {encoder.arithmetic()}"], vectors = time_ours(passages, encoder, recipe)
        error = (vectors - wanted).norm() / (wanted - wanted.mean(0)).norm()
        print(f"In {encoder.arithmetic()}, the vectors' error is {error:.1%} of their spread.")
    print_speeds("Texts a second", len(passages), seconds)


if __name__ == "__main__":
    main()
