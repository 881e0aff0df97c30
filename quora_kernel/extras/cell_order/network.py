"""The list-wise transformer. Notebooks lie end to end, unpadded, and attend only to themselves."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor, nn

from quora_kernel.extras.cell_order.encoding import Cells
from quora_kernel.extras.cell_order.outline import CELL_FEATURES
from quora_kernel.extras.cell_order.settings import CellOrder
from quora_kernel.models.layers import Dense, WideDropout

RANKS = 5  # the cell's own, and the four auxiliary ones
LIKENESS_SCALE = 10  # in the attention scores of the head that starts with the most liking


@dataclass(frozen=True)
class CellPack:
    vectors: Tensor  # (cells, encoder's width)
    features: Tensor
    likeness: Tensor  # (cells, cells), or a single 0 if it is off
    owners: Tensor  # (cells,): the number of each one's notebook

    @classmethod
    def of(cls, notebooks: Sequence[Cells], device: torch.device) -> Self:
        blocks = [one.likeness for one in notebooks if one.likeness is not None]
        likeness = torch.block_diag(*blocks) if blocks else torch.zeros(1, 1)
        sizes = torch.tensor([len(one) for one in notebooks])
        return cls(
            vectors=torch.cat([one.vectors for one in notebooks]).to(device).float(),
            features=torch.cat([one.features for one in notebooks]).to(device),
            likeness=likeness.to(device).float(),
            owners=torch.repeat_interleave(sizes).to(device),
        )


class CellBlock(nn.Module):
    """A pre-norm encoder layer. Each head adds a learned multiple of likeness to its scores."""

    def __init__(self, recipe: CellOrder, dtype: torch.dtype) -> None:
        super().__init__()
        width = recipe.width
        self.heads = recipe.heads
        self.dtype = dtype
        self.norms = nn.ModuleList([nn.LayerNorm(width), nn.LayerNorm(width)])
        self.project = Dense(width, 3 * width)
        self.join = Dense(width, width)
        self.feed_forward = nn.Sequential(
            Dense(width, 2 * width), nn.ReLU(), Dense(2 * width, width)
        )
        self.dropout = WideDropout(recipe.dropout)
        self.liking = nn.Parameter(torch.linspace(1, 0, self.heads)[:, None, None])

    def forward(self, states: Tensor, likeness: Tensor, apart: Tensor) -> Tensor:
        """`states` is (cells, width). `apart` is (cells, cells): -inf across notebooks, else 0."""
        normed = self.norms[0](states).to(self.dtype)
        projected = self.project(normed).float().unflatten(1, (3, self.heads, -1))
        queries, keys, values = projected.permute(1, 2, 0, 3)  # each (heads, cells, head's width)
        bias = self.liking * likeness + apart
        scores = torch.baddbmm(bias, queries, keys.mT, alpha=keys.shape[-1] ** -0.5)
        heard = (scores.softmax(-1) @ values).transpose(0, 1).flatten(1)
        states = states + self.dropout(self.join(heard.to(self.dtype)).float())

        normed = self.norms[1](states).to(self.dtype)
        changed: Tensor = states + self.dropout(self.feed_forward(normed).float())
        return changed


class CellRanker(nn.Module):
    def __init__(self, encoder_width: int, recipe: CellOrder, dtype: torch.dtype) -> None:
        super().__init__()
        self.read_vectors = nn.Sequential(
            WideDropout(recipe.dropout), Dense(encoder_width, recipe.width)
        )
        self.read_features = nn.Linear(CELL_FEATURES, recipe.width)
        self.blocks = nn.ModuleList(CellBlock(recipe, dtype) for _ in range(recipe.layers))
        self.head = nn.Sequential(nn.LayerNorm(recipe.width), nn.Linear(recipe.width, RANKS))

    def forward(self, pack: CellPack) -> Tensor:
        """(cells, RANKS), each from 0 to 1."""
        apart = torch.where(pack.owners[:, None] == pack.owners, 0, -torch.inf)
        likeness = LIKENESS_SCALE * pack.likeness
        states = self.read_vectors(pack.vectors) + self.read_features(pack.features)
        for block in self.blocks:
            states = block(states, likeness, apart)
        ranks: Tensor = self.head(states).sigmoid()
        return ranks
