"""The layout of a batch with no padding: step after step, each with the rows still alive."""

import numpy as np
import torch
from torch import Tensor


class Packing:
    def __init__(self, widths: np.ndarray, device: torch.device) -> None:
        """`widths` are the steps that each row has room for, longest first."""
        alive = np.arange(widths[0])[:, None] < widths
        counts = alive.sum(1)
        self.counts: list[int] = counts.tolist()  # rows alive at each step
        self.starts = torch.from_numpy(np.cumsum(counts) - counts).to(device)  # each step's first token
        self.step, self.row = (torch.from_numpy(index.copy()).to(device) for index in alive.nonzero())

    def mirror(self, lengths: Tensor) -> Tensor:
        """For each token, the one as far from its question's end as it is from the start.

        Where a row has more room than tokens, the filler mirrors itself. It comes last in both
        directions then, and never reaches a real token's state.
        """
        opposite = lengths[self.row] - 1 - self.step
        return self.starts[torch.where(opposite >= 0, opposite, self.step)] + self.row

    def grid(self) -> Tensor:
        """(rows, steps): each place's token, or any token where the row has no such step."""
        rows = torch.arange(self.counts[0], device=self.row.device)
        return (self.starts + rows[:, None]).clamp(max=len(self.row) - 1)
