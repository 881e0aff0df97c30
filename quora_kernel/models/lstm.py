"""The LSTM, with its gates in `nn.LSTM`'s order."""

from collections.abc import Sequence

from torch import Tensor, nn

from quora_kernel.engine.batch import Cell


def lstm_formula(
    given: Sequence[Tensor], recalled: Sequence[Tensor], memory: Tensor
) -> tuple[Tensor, Tensor]:
    admit, forget, new, show = (one + other for one, other in zip(given, recalled, strict=True))
    memory = forget.sigmoid() * memory + admit.sigmoid() * new.tanh()
    return show.sigmoid() * memory.tanh(), memory


LSTM_CELL = Cell(nn.LSTM, 4, lstm_formula)
