"""From passages to the frozen vectors of their three mentions."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from quora_kernel.extras.encoders import Encoder
from quora_kernel.extras.pronouns.linguistics import sentence_starts
from quora_kernel.extras.pronouns.passages import Passage, Span
from quora_kernel.runtime.errors import KernelError


def pieces_to_keep(passage: Passage, offsets: np.ndarray, covered: list[np.ndarray], room: int) -> np.ndarray:
    """An over-long text loses its first sentences, but none with a mention; then what is furthest from one."""
    kept = np.arange(len(offsets))
    first_mention = min(start for start, _ in passage.spans)
    for start in sentence_starts(passage.text) if len(kept) > room else ():
        if len(kept) > room and start <= first_mention:
            kept = np.flatnonzero(offsets[:, 0] >= start)
    if len(kept) > room:
        ends = np.array([pieces[place] for pieces in covered for place in (0, -1)])
        kept = np.sort(kept[np.argsort(np.abs(kept[:, None] - ends).min(1), kind="stable")[:room]])
    return kept


def align(passage: Passage, tokenizer: Any, max_tokens: int) -> tuple[list[int], list[Span]]:
    """The encoder's input, and each mention's pieces in it. Offsets decide, so no character can throw a count."""
    encoded = tokenizer(passage.text, add_special_tokens=False, return_offsets_mapping=True)
    offsets = np.array(encoded["offset_mapping"]).reshape(-1, 2)
    covered = [np.flatnonzero((offsets[:, 0] < end) & (offsets[:, 1] > start)) for start, end in passage.spans]
    if not all(map(len, covered)):
        raise KernelError(f"{passage.id}: the encoder sees nothing of one of {passage.mentions()}")
    kept = pieces_to_keep(passage, offsets, covered, max_tokens - 2)
    ids = [tokenizer.cls_token_id, *np.array(encoded["input_ids"])[kept].tolist(), tokenizer.sep_token_id]
    return ids, [(int(kept.searchsorted(own[0])) + 1, int(kept.searchsorted(own[-1])) + 2) for own in covered]


def layer_numbers(layers: Sequence[int], encoder: Encoder) -> list[int]:
    depth = encoder.config.num_hidden_layers
    numbers = [layer if layer >= 0 else depth + 1 + layer for layer in layers]
    if not all(1 <= number <= depth for number in numbers):
        raise KernelError(f"layers is {list(layers)}, but {encoder.place} has {depth} layers")
    return numbers


def mention_vectors(
    passages: Sequence[Passage],
    encoder: Encoder,
    layers: Sequence[int],
    max_tokens: int,
    on_passage: Callable[[], None],
) -> Tensor:
    """(passages, mentions, 3 + layers, width).

    From `layers[0]`: the first piece, the last, and the mean of those between, or zeros. Then each layer's mean.
    """
    limit = min(max_tokens, encoder.config.max_position_embeddings)
    inputs, spans = zip(*(align(passage, encoder.tokenizer, limit) for passage in passages), strict=True)
    vectors = torch.empty(len(passages), 3, 3 + len(layers), encoder.config.hidden_size, dtype=torch.float16)
    for index, states in encoder.states(inputs, layer_numbers(layers, encoder)):
        for mention, (start, end) in enumerate(spans[index]):
            pieces = states[:, start:end]
            between = pieces[:1, 1:-1].sum(1) / max(1, end - start - 2)
            vectors[index, mention] = torch.cat([pieces[0, [0, -1]], between, pieces.mean(1)])
        on_passage()
    return vectors
