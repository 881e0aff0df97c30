"""The gates in torch operations, for any device."""

from collections.abc import Callable

from torch import Tensor

from quora_kernel.engine.scan import Gates, Gradients, Tape

# (d_state, d_memory) to (d_input, d_product, d_memory of the step before)
Pullback = Callable[[Tensor, Tensor], tuple[Tensor, Tensor, Tensor]]
# (input, product, memory) to (state, memory, pullback)
Formulas = Callable[[Tensor, Tensor, Tensor], tuple[Tensor, Tensor, Pullback]]


class TorchGates(Gates):
    def __init__(self, formulas: Formulas, tape: Tape) -> None:
        super().__init__(tape)
        self.formulas = formulas
        self.inputs = tape.projected[tape.slots]  # (lanes, places, gates * hidden)
        self.pullbacks: dict[int, Pullback] = {}

    def forward(self, product: Tensor, before: int, start: int, count: int) -> None:
        tape, now = self.tape, slice(start, start + count)
        tape.states[:, now], tape.memory[:, now], self.pullbacks[start] = self.formulas(
            self.inputs[:, now], product[:, :count] + tape.bias[:, None], tape.memory[:, before : before + count]
        )

    def begin_backward(self, gradients: Gradients) -> None:
        self.gradients, self.d_inputs = gradients, self.inputs.new_zeros(self.inputs.shape)

    def backward(self, product: Tensor, d_later: Tensor, before: int, start: int, count: int) -> None:
        d, now = self.gradients, slice(start, start + count)
        self.d_inputs[:, now], d.products[:, before : before + count], d.memory[:, :count] = self.pullbacks[start](
            d.states[:, now] + d_later[:, :count], d.memory[:, :count]
        )
        if before == 0:  # the last step of the way back: sum over all steps at once, to save launches
            d.projected.index_add_(0, self.tape.slots.flatten(), self.d_inputs.flatten(0, 1).float())
            d.bias.add_(d.products.sum(1, dtype=d.bias.dtype))
