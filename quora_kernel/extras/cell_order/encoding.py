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
    """Code and markdown each lose their mean, which holds the notebook's subject and says nothing of place."""
    kinds = vectors.float().tensor_split([code_cells])
    centred = torch.cat(
        [kind - kind.sum(0) / (len(kind) + 0.5) for kind in kinds]
    )  # the half spares a lone cell
    unit = nn.functional.normalize(centred)
    return unit @ unit.T


def gather_cells(notebook: Notebook, prepared: PreparedCells, vectors: Tensor) -> Cells:
    likeness = None
    if prepared.shared_words is not None:
        likeness = (
            torch.from_numpy(prepared.shared_words) + shared_meaning(vectors, len(notebook.code))
        ).half()
    targets = None if prepared.targets is None else torch.from_numpy(prepared.targets)
    return Cells(vectors, torch.from_numpy(prepared.features), likeness, targets)


class CellEncoder:
    def __init__(
        self, recipe: CellOrder, device: str, dtype: torch.dtype, workers: Sequence[Worker] = ()
    ) -> None:
        self.recipe, self.workers = recipe, workers
        self.encoder = Encoder(recipe.encoder, device, dtype, recipe.input)
        self.translator = (
            Translator(recipe.translator, device, dtype, recipe.input)
            if recipe.translator
            else None
        )
        self.translated = 0  # notebooks, so far

    @cached_property
    def cache(self) -> EncodingCache:
        return EncodingCache(self.recipe.cache, self.encoder, self.recipe.max_tokens)

    def in_english(self, notebook: Notebook, prepared: PreparedCells) -> PreparedCells:
        code, prose = prepared.texts[: len(notebook.code)], prepared.texts[len(notebook.code) :]
        if not (self.translator and self.translator.is_needed(prose)):
            return prepared
        self.translated += 1
        texts = code + self.translator.translate(prose)
        return prepared._replace(
            texts=texts, shared_words=shared_words(texts) if self.recipe.likeness else None
        )

    def vectors_of(self, notebooks: Sequence[tuple[str, ...]]) -> list[Tensor]:
        """From each notebook's texts. Those that the cache lacks are encoded together."""
        found = {
            texts: vectors for texts in notebooks if (vectors := self.cache.get(texts)) is not None
        }
        if missing := [texts for texts in notebooks if texts not in found]:
            encoded = self.encoder.sentence_vectors(
                [text for own in missing for text in own], self.recipe.max_tokens
            )
            for texts, vectors in zip(missing, encoded.split(list(map(len, missing))), strict=True):
                found[texts] = vectors
                self.cache.put(texts, vectors)
        return [found[texts] for texts in notebooks]

    def encode(
        self, notebooks: Sequence[Notebook], clock: Clock, until: float
    ) -> Iterator[list[Cells]]:
        """Some at a time, in their order: the first, and as many more as their pace allows before `until`."""
        ahead = prepared_ahead(notebooks, self.recipe.words, self.recipe.likeness, self.workers)
        sizes = [len(one.cell_ids()) for one in notebooks]
        with clock.progress("encoding", len(notebooks)) as show:
            for part in runs_in_time(
                sizes, FIRST_CELLS, CELLS_AT_ONCE[self.encoder.device.type], until
            ):
                some = notebooks[part]
                prepared = list(map(self.in_english, some, islice(ahead, len(some))))
                yield list(
                    map(
                        gather_cells,
                        some,
                        prepared,
                        self.vectors_of([tuple(one.texts) for one in prepared]),
                    )
                )
                show(part.stop)
