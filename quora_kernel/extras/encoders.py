"""Frozen transformer encoders."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from quora_kernel.extras.pretrained import Pretrained
from quora_kernel.runtime.errors import KernelError


class Encoder(Pretrained):
    role = "encoder"

    def __init__(self, place: str, device: str, dtype: torch.dtype) -> None:
        super().__init__(place, device, dtype)
        # With files missing, transformers makes do: with no vocabulary, or by lower-casing for a cased one.
        if len(self.tokenizer) < self.config.vocab_size / 2:
            raise KernelError(f"{place}: the encoder's vocabulary is missing (vocab.txt or tokenizer.json)")
        if "The" in self.tokenizer.get_vocab() and self.tokenizer.tokenize("The") == ["the"]:
            self.tokenizer = self.load(self.library.AutoTokenizer, do_lower_case=False)

    @contextmanager
    def loaded(self, depth: int) -> Iterator[None]:
        """Only the first `depth` layers are loaded, and so only they are run."""
        self.load_weights(self.library.AutoModel, num_hidden_layers=depth)
        try:
            yield
        finally:
            self.model = None

    @torch.no_grad()
    def states(self, inputs: Sequence[Sequence[int]], layers: Sequence[int]) -> Iterator[tuple[int, Tensor]]:
        """Each input's index and its (layers, tokens, width) states."""
        for batch, padded in self.batches(inputs):
            hidden = self.model(**padded, output_hidden_states=True).hidden_states
            states = torch.stack([hidden[layer] for layer in layers], 1).float().cpu()
            for index, own in zip(batch, states, strict=True):
                yield index, own[:, : len(inputs[index])]

    @torch.no_grad()
    def sentence_vectors(self, texts: Sequence[str], max_tokens: int) -> Tensor:
        """(texts, width): the mean of the last layer, at unit length. An over-long text loses its middle."""
        half = min(max_tokens, self.config.max_position_embeddings - 2) // 2  # MPNet's positions start at 2
        places = {text: place for place, text in enumerate(dict.fromkeys(texts))}
        tokens = self.tokenizer(list(places))["input_ids"] if places else []
        inputs = [ids if len(ids) <= 2 * half else ids[:half] + ids[-half:] for ids in tokens]
        vectors = torch.empty(len(inputs), self.config.hidden_size, dtype=torch.float16, device=self.device)
        for batch, padded in self.batches(inputs):
            states = self.model(**padded).last_hidden_state.float() * padded["attention_mask"][..., None]
            vectors[batch] = nn.functional.normalize(states.sum(1)).half()
        return vectors.cpu()[[places[text] for text in texts]]
