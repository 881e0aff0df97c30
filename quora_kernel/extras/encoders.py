"""Frozen transformer encoders, from a folder or by name."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
import transformers
from torch import Tensor

from quora_kernel.errors import KernelError

ENCODE_TOKENS = {"cpu": 2048, "cuda": 16_384}  # in a batch


class Encoder:
    """Opening one reads only its tokenizer and configuration, so that a wrong name fails in the first seconds."""

    def __init__(self, place: str, device: str, dtype: torch.dtype) -> None:
        transformers.logging.set_verbosity_error()  # it would list the weights of the layers left out
        transformers.logging.disable_progress_bar()
        self.place, self.device, self.dtype = place, device, dtype
        self.config = self.load(transformers.AutoConfig)
        self.tokenizer = self.load(transformers.AutoTokenizer)

    def load(self, kind: Any, **options: Any) -> Any:
        try:
            return kind.from_pretrained(self.place, **options)
        except (OSError, ValueError) as error:
            cause = str(error).strip().partition("\n")[0]
            raise KernelError(
                f"can't load the encoder {self.place}; with no internet, attach its folder: {cause}"
            ) from None

    def states(self, inputs: Sequence[Sequence[int]], layers: Sequence[int]) -> Iterator[tuple[int, Tensor]]:
        """Each input's index and its (layers, tokens, width) states, counting layers from 1.

        Inputs go in batches of about one length, and only as far as the deepest layer asked for.
        """
        model = self.load(transformers.AutoModel, num_hidden_layers=max(layers)).to(self.device, self.dtype).eval()
        waiting = sorted(range(len(inputs)), key=lambda index: len(inputs[index]))
        while waiting:
            size = max(1, ENCODE_TOKENS[self.device] // len(inputs[waiting[-1]]))
            batch, waiting = waiting[-size:], waiting[:-size]
            padded = self.tokenizer.pad(
                {"input_ids": [inputs[index] for index in batch]}, padding_side="right", return_tensors="pt"
            )
            with torch.no_grad():
                hidden = model(**padded.to(self.device), output_hidden_states=True).hidden_states
            states = torch.stack([hidden[layer] for layer in layers], 1).float().cpu()
            for index, own in zip(batch, states, strict=True):
                yield index, own[:, : len(inputs[index])]
