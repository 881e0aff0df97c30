"""Pretrained models, from a folder or by name."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from quora_kernel.engine.products import ONEDNN_FP32, padded_rows
from quora_kernel.runtime.errors import KernelError

BATCH_TOKENS = {"cpu": 1024, "cuda": 16_384}


@contextmanager
def importing_extras() -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        raise KernelError(f'{error.name} is not installed; it comes with the extra "extras"') from None


class FrozenLinear(nn.Module):
    """For an x86 CPU: oneDNN's product, on weights that are put into its layout once and not at each call."""

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        self.weight, self.bias = linear.weight, linear.bias  # some models look at their type
        self.packed = torch.ops.mkldnn._reorder_linear_weight(linear.weight.detach(), BATCH_TOKENS["cpu"])

    def forward(self, inputs: Tensor) -> Tensor:
        rows = inputs.flatten(0, -2)
        outputs: Tensor = torch.ops.mkldnn._linear_pointwise(padded_rows(rows), self.packed, self.bias, "none", [], "")
        return outputs[: len(rows)].reshape(*inputs.shape[:-1], -1)


class Pretrained:
    """Opening one reads only its tokenizer and configuration, so that a wrong name fails in the first seconds."""

    role: str

    def __init__(self, place: str, device: str, dtype: torch.dtype) -> None:
        with importing_extras():
            import transformers
        transformers.logging.set_verbosity_error()  # it would list the weights of the layers left out
        transformers.logging.disable_progress_bar()
        self.place, self.device, self.dtype, self.library = place, device, dtype, transformers
        self.config = self.load(transformers.AutoConfig)
        self.tokenizer = self.load(transformers.AutoTokenizer)
        self.model: Any = None

    def load(self, kind: Any, **options: Any) -> Any:
        try:
            return kind.from_pretrained(self.place, **options)
        except Exception as error:  # each format of weights and of vocabulary has its own
            cause = str(error).strip().partition("\n")[0]
            raise KernelError(
                f"can't load the {self.role} {self.place}; with no internet, attach its folder: {cause}"
            ) from None

    def load_weights(self, kind: Any, **options: Any) -> None:
        self.model = self.load(kind, **options).to(self.device, self.dtype).eval()
        for name, module in list(self.model.named_modules()) if self.device == "cpu" and ONEDNN_FP32 else ():
            if type(module) is nn.Linear:
                self.model.set_submodule(name, FrozenLinear(module))

    def batches(self, inputs: Sequence[Sequence[int]]) -> Iterator[tuple[list[int], Any]]:
        """Inputs of about one length: their indices, and the model's arguments."""
        waiting = sorted(range(len(inputs)), key=lambda index: len(inputs[index]))
        while waiting:
            size = max(1, BATCH_TOKENS[self.device] // len(inputs[waiting[-1]]))
            batch, waiting = waiting[-size:], waiting[:-size]
            padded = self.tokenizer.pad(
                {"input_ids": [inputs[index] for index in batch]}, padding_side="right", return_tensors="pt"
            )
            yield batch, padded.to(self.device)
