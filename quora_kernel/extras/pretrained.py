"""Pretrained models, from a folder or by name."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import nn

from quora_kernel.extras.frozen_linear import quickest_linear
from quora_kernel.runtime.errors import KernelError
from quora_kernel.runtime.inputs import find_model, model_folders

BATCH_TOKENS = {"cpu": 1024, "cuda": 16_384}


@contextmanager
def importing_extras() -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        raise KernelError(
            f'{error.name} is not installed; it comes with the extra "extras"'
        ) from None


class Pretrained:
    """Opening one reads only its tokenizer and configuration, so a wrong name fails at once."""

    role: str

    def __init__(
        self, name: str, device: str, dtype: torch.dtype, given_input: str = "", int8: bool = False
    ) -> None:
        with importing_extras():
            import transformers
        transformers.logging.set_verbosity_error()  # or it lists the weights of layers left out
        transformers.logging.disable_progress_bar()
        self.library = transformers
        self.place = find_model(name, given_input)
        self.given_input = given_input
        self.device = torch.device(device)
        self.dtype = dtype
        self.linear = quickest_linear(device, dtype, int8)
        self.config = self.load(transformers.AutoConfig)
        self.tokenizer = self.load(transformers.AutoTokenizer)
        self.model: Any = None

    def load(self, kind: Any, **options: Any) -> Any:
        try:
            return kind.from_pretrained(self.place, **options)
        except Exception as error:  # each format of weights and of vocabulary has its own
            cause = str(error).strip().partition("\n")[0]
        if not Path(self.place).is_dir():
            advice = "attach it"
            if others := [str(folder) for folder in model_folders(self.given_input)]:
                advice += f", or set the folder of one that is attached ({', '.join(others[:3])})"
            cause = f"no folder of the input is called so; {advice}. The hub failed too: {cause}"
        raise KernelError(f"can't load the {self.role} {self.place}: {cause}")

    def load_weights(self, kind: Any, **options: Any) -> None:
        self.model = self.load(kind, **options).to(self.device, self.dtype).eval()
        for name, module in list(self.model.named_modules()):
            if self.linear and type(module) is nn.Linear:
                self.model.set_submodule(name, self.linear(module))

    def batches(self, inputs: Sequence[Sequence[int]]) -> Iterator[tuple[list[int], Any]]:
        """Inputs of about one length: their indices, and the model's arguments."""
        waiting = sorted(range(len(inputs)), key=lambda index: len(inputs[index]))
        while waiting:
            longest = len(inputs[waiting[-1]])
            size = max(1, BATCH_TOKENS[self.device.type] // longest)
            batch = waiting[-size:]
            del waiting[-size:]
            unpadded = {"input_ids": [list(inputs[index]) for index in batch]}
            padded = self.tokenizer.pad(unpadded, padding_side="right", return_tensors="pt")
            yield batch, padded.to(self.device)
