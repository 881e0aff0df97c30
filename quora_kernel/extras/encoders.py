"""Frozen transformer encoders, and the cache that spares running them twice."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from quora_kernel.extras.frozen_linear import Int8Linear
from quora_kernel.extras.pretrained import Pretrained
from quora_kernel.runtime.digests import digest, text_digest
from quora_kernel.runtime.errors import KernelError
from quora_kernel.runtime.store import Store


class Encoder(Pretrained):
    role = "encoder"

    def __init__(
        self, name: str, device: str, dtype: torch.dtype, given_input: str = "", int8: bool = False
    ) -> None:
        super().__init__(name, device, dtype, given_input, int8)
        # With files missing, transformers makes do with no vocabulary, or lower-cases a cased one.
        if len(self.tokenizer) < self.config.vocab_size / 2:
            raise KernelError(
                f"{self.place}: the encoder's vocabulary is missing (vocab.txt or tokenizer.json)"
            )
        if "The" in self.tokenizer.get_vocab() and self.tokenizer.tokenize("The") == ["the"]:
            self.tokenizer = self.load(self.library.AutoTokenizer, do_lower_case=False)

    @contextmanager
    def loaded(self, **options: Any) -> Iterator[None]:
        """The weights, for as long as they are needed. `options` change the configuration."""
        self.load_weights(self.library.AutoModel, **options)
        try:
            yield
        finally:
            self.model = None

    def arithmetic(self) -> str:
        return "int8" if self.linear is Int8Linear else str(self.dtype).removeprefix("torch.")

    def file_stamps(self) -> list[tuple[str, int, int]]:
        """The name, size and time of each of the model's files, in its folder or the hub's."""
        config = self.library.utils.cached_file(self.place, "config.json", local_files_only=True)
        files = sorted(path for path in Path(config).parent.iterdir() if path.is_file())
        return [(path.name, path.stat().st_size, path.stat().st_mtime_ns) for path in files]

    @torch.no_grad()
    def sentence_vectors(self, texts: Sequence[str], max_tokens: int) -> Tensor:
        """(texts, width): the last layer's mean, at unit length. A long text loses its middle."""
        positions = self.config.max_position_embeddings - 2  # MPNet's start at 2
        half = min(max_tokens, positions) // 2
        places = {text: place for place, text in enumerate(dict.fromkeys(texts))}
        tokens = self.tokenizer(list(places))["input_ids"] if places else []
        inputs = [ids if len(ids) <= 2 * half else ids[:half] + ids[-half:] for ids in tokens]
        width = self.config.hidden_size
        vectors = torch.empty(len(inputs), width, dtype=torch.float16, device=self.device)
        for batch, padded in self.batches(inputs):
            states = self.model(**padded).last_hidden_state.float()
            total = (states * padded["attention_mask"][..., None]).sum(1)
            vectors[batch] = nn.functional.normalize(total).half()
        return vectors.cpu()[[places[text] for text in texts]]


class EncodingCache:
    """What an encoder made of each input. Each has a file, so a run cut short loses nothing."""

    def __init__(
        self, folder: str, encoder: Encoder, settings: object, *functions: Callable[..., Any]
    ) -> None:
        """The results also depend on `settings` and `functions`. With no folder, none is kept."""
        self.store = Store(Path(folder).expanduser() / "encodings") if folder else None
        if self.store:
            # A function from each file that runs the encoder. A decorated one would name torch's.
            code = text_digest(Encoder.arithmetic, Pretrained.load, Int8Linear.forward, *functions)
            self.maker = digest(code, repr([encoder.file_stamps(), encoder.arithmetic(), settings]))

    def get(self, given: Hashable) -> Tensor | None:
        if self.store and self.store.has(key := digest(self.maker, repr(given))):
            return torch.tensor(self.store[key])  # a copy, as a process can map only so many files
        return None

    def put(self, given: Hashable, result: Tensor) -> None:
        if self.store:
            self.store[digest(self.maker, repr(given))] = result.numpy()
