"""From notebooks to the tensors that the transformer reads."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

import torch
from torch import Tensor, nn

from quora_kernel.extras.cell_order.notebooks import Notebook
from quora_kernel.extras.cell_order.preparation import PreparedCells, prepared_ahead, shared_words
from quora_kernel.extras.cell_order.settings import CellOrder
from quora_kernel.extras.cell_order.translation import Translator
from quora_kernel.extras.encoders import Encoder, EncodingCache
from quora_kernel.extras.pace import runs_in_time
from quora_kernel.runtime.clock import Clock
from quora_kernel.runtime.workers import Worker

CELLS_AT_ONCE = {"cpu": 768, "cuda": 8192}  # enough to sort into batches with little padding
FIRST_CELLS = 64  # they show the pace


@dataclass(frozen=True)
class Cells:
    """Of one notebook, code first."""

    vectors: Tensor
    features: Tensor
    likeness: Tensor | None  # (cells, cells): attention starts from this, and so need not learn it
    targets: Tensor | None  # if the order is known

    def __len__(self) -> int:
        return len(self.vectors)


def shared_meaning(vectors: Tensor, code_cells: int) -> Tensor:
    """Code and markdown each lose their mean, which tells the notebook's subject and no place."""
    kinds = vectors.float().tensor_split([code_cells])
    # The half spares a lone cell.
    centred = torch.cat([kind - kind.sum(0) / (len(kind) + 0.5) for kind in kinds])
    unit = nn.functional.normalize(centred)
    return unit @ unit.T


def gather_cells(notebook: Notebook, prepared: PreparedCells, vectors: Tensor) -> Cells:
    likeness = None
    if prepared.shared_words is not None:
        meaning = shared_meaning(vectors, len(notebook.code))
        likeness = (torch.from_numpy(prepared.shared_words) + meaning).half()
    targets = None if prepared.targets is None else torch.from_numpy(prepared.targets)
    return Cells(vectors, torch.from_numpy(prepared.features), likeness, targets)


class CellEncoder:
    def __init__(
        self, recipe: CellOrder, device: str, dtype: torch.dtype, workers: Sequence[Worker] = ()
    ) -> None:
        self.recipe = recipe
        self.workers = workers
        self.encoder = Encoder(recipe.encoder, device, dtype, recipe.input)
        self.translator = None
        if recipe.translator:
            self.translator = Translator(recipe.translator, device, dtype, recipe.input)
        self.translated = 0  # notebooks, so far

    @cached_property
    def cache(self) -> EncodingCache:
        return EncodingCache(self.recipe.cache, self.encoder, self.recipe.max_tokens)

    def in_english(self, notebook: Notebook, prepared: PreparedCells) -> PreparedCells:
        code = prepared.texts[: len(notebook.code)]
        prose = prepared.texts[len(notebook.code) :]
        if not (self.translator and self.translator.is_needed(prose)):
            return prepared
        self.translated += 1
        texts = code + self.translator.translate(prose)
        cosines = shared_words(texts) if self.recipe.likeness else None
        return prepared._replace(texts=texts, shared_words=cosines)

    def vectors_of(self, notebooks: Sequence[tuple[str, ...]]) -> list[Tensor]:
        """From each notebook's texts. Those that the cache lacks are encoded together."""
        found = {
            texts: vectors for texts in notebooks if (vectors := self.cache.get(texts)) is not None
        }
        if missing := [texts for texts in notebooks if texts not in found]:
            all_texts = [text for texts in missing for text in texts]
            encoded = self.encoder.sentence_vectors(all_texts, self.recipe.max_tokens)
            sizes = [len(texts) for texts in missing]
            for texts, vectors in zip(missing, encoded.split(sizes), strict=True):
                found[texts] = vectors
                self.cache.put(texts, vectors)
        return [found[texts] for texts in notebooks]

    def encode(
        self, notebooks: Sequence[Notebook], clock: Clock, until: float
    ) -> Iterator[list[Cells]]:
        """Some at a time, in order: the first, and as many more as the pace allows by `until`."""
        ahead = prepared_ahead(notebooks, self.recipe.words, self.recipe.likeness, self.workers)
        sizes = [len(one.cell_ids()) for one in notebooks]
        most = CELLS_AT_ONCE[self.encoder.device.type]
        with clock.progress("encoding", len(notebooks)) as show:
            for part in runs_in_time(sizes, FIRST_CELLS, most, until):
                some = notebooks[part]
                prepared = list(map(self.in_english, some, islice(ahead, len(some))))
                vectors = self.vectors_of([tuple(one.texts) for one in prepared])
                yield list(map(gather_cells, some, prepared, vectors))
                show(part.stop)
