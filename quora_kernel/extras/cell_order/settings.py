"""The recipe `cell-order`."""

import math
from dataclasses import dataclass
from typing import ClassVar

from quora_kernel.extras.recipe import ExtraRecipe
from quora_kernel.runtime.errors import KernelError
from quora_kernel.runtime.options import option


@dataclass(frozen=True)
class CellOrder(ExtraRecipe):
    name: ClassVar[str] = "cell-order"

    budget_seconds: float = option(
        9 * 3600.0, "the script ends within this time of its start", low=0.01
    )
    encoder: str = option(
        "sentence-transformers/all-mpnet-base-v2", "a sentence encoder: a folder or a name"
    )
    translator: str = option(
        "", "a MarianMT model into English, such as Helsinki-NLP/opus-mt-mul-en; empty for none"
    )
    outside: tuple[str, ...] = option(
        (), "more folders to train on, each with train/ and train_orders.csv", str
    )
    words: int = option(64, "read from each end of a cell", low=1)
    max_tokens: int = option(384, "of a cell", low=8)
    layers: int = option(10, "of the transformer over a notebook's cells", low=1)
    heads: int = option(8, "of its attention", low=1)
    width: int = option(256, "of its states; a multiple of heads", low=1)
    likeness: bool = option(
        True, "draw attention to cells alike in meaning and words; false is as published"
    )
    dropout: float = option(0.1, "in the transformer", high=0.9)
    batch_size: int = option(10, "notebooks in a step", low=1)
    epochs: int = option(1, "passes over the training notebooks", low=1)
    min_steps: int = option(500, "few notebooks get more passes, to make this many steps")
    learning_rate: float = option(5e-4, "at its peak", low=1e-9, high=1)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.width % self.heads:
            raise KernelError(f"width, {self.width}, must be a multiple of heads, {self.heads}")
        if not self.encoder:
            raise KernelError("encoder can't be empty")

    def steps(self, notebooks: int) -> int:
        return max(self.min_steps, self.epochs * math.ceil(notebooks / self.batch_size))
