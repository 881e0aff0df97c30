"""From notebooks to the tensors that the transformer reads."""

import time
from bisect import bisect
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Self

import numpy as np
import torch
from torch import Tensor

from quora_kernel.extras.cell_order.cleaning import Cleaner, both_ends
from quora_kernel.extras.cell_order.likeness import cell_likeness
from quora_kernel.extras.cell_order.notebooks import Notebook
from quora_kernel.extras.cell_order.outline import cell_features, cell_targets
from quora_kernel.extras.cell_order.settings import CellOrder
from quora_kernel.extras.cell_order.translation import Translator
from quora_kernel.extras.encoders import Encoder
from quora_kernel.runtime.clock import Clock
from quora_kernel.runtime.inputs import find_model

CELLS_AT_ONCE = {"cpu": 768, "cuda": 8192}  # enough to sort into batches with little padding
FIRST_CELLS = 64  # they show the pace
CAUTION_ON_PACE = 2  # cells vary in length, and what is left over is planned again


@dataclass(frozen=True)
class Cells:
    """Of one notebook, code first."""

    vectors: Tensor
    features: Tensor
    likeness: Tensor  # (cells, cells)
    targets: Tensor  # they mean nothing if the order is not known

    def __len__(self) -> int:
        return len(self.vectors)


@dataclass
class CellEncoder:
    encoder: Encoder
    translator: Translator | None
    recipe: CellOrder
    cleaner: Cleaner = field(default_factory=Cleaner)
    translated: int = 0  # notebooks, so far

    @classmethod
    def open(cls, recipe: CellOrder, device: str, dtype: torch.dtype) -> Self:
        encoder = Encoder(find_model(recipe.encoder, recipe.input), device, dtype)
        if not recipe.translator:
            return cls(encoder, None, recipe)
        return cls(encoder, Translator(find_model(recipe.translator, recipe.input), device, dtype), recipe)

    def clean(self, notebook: Notebook) -> tuple[list[str], np.ndarray]:
        """Each cell's text and features."""
        markdown = [self.cleaner.prose(source) for source in notebook.markdown.values()]
        texts = [*map(self.cleaner.repaired, notebook.code.values()), *(cell.text for cell in markdown)]
        texts = [both_ends(text, self.recipe.words) for text in texts]
        if self.translator and self.translator.is_needed(prose := texts[len(notebook.code) :]):
            texts[len(notebook.code) :] = self.translator.translate(prose)
            self.translated += 1
        return texts, cell_features(len(notebook.code), markdown)

    def encode_together(self, notebooks: Sequence[Notebook]) -> list[Cells]:
        texts, features = zip(*map(self.clean, notebooks), strict=True)
        vectors = self.encoder.sentence_vectors([text for own in texts for text in own], self.recipe.max_tokens)
        return list(map(gather_cells, notebooks, texts, vectors.split(list(map(len, texts))), features))

    def encode(self, notebooks: Sequence[Notebook], clock: Clock, until: float) -> Iterator[list[Cells]]:
        """Some at a time, in their order: the first, and as many more as their pace allows before `until`."""
        before = [0, *accumulate(len(one.cell_ids()) for one in notebooks)]  # the cells before each notebook
        start, room, began = 0, float(FIRST_CELLS), time.monotonic()
        with clock.progress("encoding", len(notebooks)) as show:
            while start < len(notebooks) and (not start or before[start + 1] - before[start] <= room):
                most = before[start] + min(room, CELLS_AT_ONCE[self.encoder.device])
                end = max(start + 1, bisect(before, most) - 1)
                yield self.encode_together(notebooks[start:end])
                start, now = end, time.monotonic()
                room = (until - now) * max(FIRST_CELLS, before[end]) / max(now - began, 1e-3) / CAUTION_ON_PACE
                show(end)


def gather_cells(notebook: Notebook, texts: Sequence[str], vectors: Tensor, features: np.ndarray) -> Cells:
    position = {cell: place for place, cell in enumerate(notebook.order)}
    targets = cell_targets(features, np.array([position.get(cell, 0) for cell in notebook.cell_ids()]))
    likeness = cell_likeness(texts, vectors, len(notebook.code))
    return Cells(vectors, torch.from_numpy(features), likeness, torch.from_numpy(targets))
