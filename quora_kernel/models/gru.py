"""The GRU, with its gates in `nn.GRU`'s order."""

from collections.abc import Sequence

from torch import Tensor, nn

from quora_kernel.engine.batch import Cell


def gru_formula(
    given: Sequence[Tensor], recalled: Sequence[Tensor], memory: Tensor
) -> tuple[Tensor, Tensor]:
    reset = (given[0] + recalled[0]).sigmoid()
    update = (given[1] + recalled[1]).sigmoid()
    new = (given[2] + reset * recalled[2]).tanh()
    state = new + update * (memory - new)
    return state, state


GRU_CELL = Cell(nn.GRU, 3, gru_formula)
