"""From passages to what a frozen encoder makes of their three mentions."""

import math
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from quora_kernel.extras.encoders import Encoder, EncodingCache
from quora_kernel.extras.pronouns.linguistics import sentence_starts
from quora_kernel.extras.pronouns.passages import Passage, Span
from quora_kernel.extras.pronouns.settings import Pronouns
from quora_kernel.runtime.errors import KernelError


class Aligned(NamedTuple):
    ids: tuple[int, ...]  # the encoder's input
    spans: tuple[Span, ...]  # each mention's pieces in it


def pieces_to_keep(
    passage: Passage, offsets: np.ndarray, covered: list[np.ndarray], room: int
) -> np.ndarray:
    """A long text loses its first sentences, up to a mention; then what is furthest from one."""
    kept = np.arange(len(offsets))
    first_mention = min(start for start, _ in passage.spans)
    for start in sentence_starts(passage.text):
        if len(kept) <= room or start > first_mention:
            break
        kept = np.flatnonzero(offsets[:, 0] >= start)
    if len(kept) > room:
        ends = np.array([pieces[place] for pieces in covered for place in (0, -1)])
        distances = np.abs(kept[:, None] - ends).min(1)
        nearest = np.argsort(distances, kind="stable")[:room]
        kept = np.sort(kept[nearest])
    return kept


def align(passage: Passage, tokenizer: Any, max_tokens: int) -> Aligned:
    """Offsets decide which pieces are a mention's, so no character can throw a count."""
    encoded = tokenizer(passage.text, add_special_tokens=False, return_offsets_mapping=True)
    offsets = np.array(encoded["offset_mapping"]).reshape(-1, 2)
    covered = [
        np.flatnonzero((offsets[:, 0] < end) & (offsets[:, 1] > start))
        for start, end in passage.spans
    ]
    if not all(map(len, covered)):
        raise KernelError(f"{passage.id}: the encoder sees nothing of one of {passage.mentions()}")
    kept = pieces_to_keep(passage, offsets, covered, max_tokens - 2)
    pieces = np.array(encoded["input_ids"])[kept].tolist()
    ids = (tokenizer.cls_token_id, *pieces, tokenizer.sep_token_id)
    ends = [1 + kept.searchsorted([own[0], own[-1]]) for own in covered]  # after [CLS]
    return Aligned(ids, tuple((int(first), int(last) + 1) for first, last in ends))


def layer_numbers(layers: Sequence[int], encoder: Encoder) -> list[int]:
    depth = encoder.config.num_hidden_layers
    numbers = [layer if layer >= 0 else depth + 1 + layer for layer in layers]
    if not all(1 <= number <= depth for number in numbers):
        raise KernelError(f"layers is {list(layers)}, but {encoder.place} has {depth} layers")
    return numbers


def pool_mentions(states: Sequence[Tensor], attentions: Sequence[Tensor], spans: Tensor) -> Tensor:
    """A row for each text, as `vectors_and_attention` reads it. `spans` is (rows, mentions, 2)."""
    places = torch.arange(states[0].shape[1], device=spans.device)
    start, end = spans.split(1, 2)
    inside = ((start <= places) & (places < end)).float()  # (rows, mentions, tokens)
    mean = inside / inside.sum(2, keepdim=True)
    between = (start < places) & (places < end - 1)
    parts = torch.stack([places == start, places == end - 1, between], 2).float()
    pieces = nn.functional.normalize(parts, p=1, dim=3) @ states[0].float()[:, None]
    means = torch.stack([mean @ layer.float() for layer in states], 2)
    vectors = torch.cat([pieces, means], 2)
    # (rows, heads, from, to): the share of its attention that one mention pays to another
    shares = [
        torch.einsum("rmt,rhtu,rnu->rhmn", mean, layer.float(), inside) for layer in attentions
    ]
    both_ways = []
    for name in (1, 2):
        for share in shares:
            both_ways += [share[..., 0, name], share[..., name, 0]]
    return torch.cat([vectors.flatten(1), *both_ways], 1).half()


class MentionReader:
    """Fills a row for each passage, from the cache or by the encoder."""

    def __init__(self, passages: Sequence[Passage], encoder: Encoder, recipe: Pronouns) -> None:
        self.encoder = encoder
        self.layers = layer_numbers(recipe.layers, encoder)
        self.attention = recipe.attention
        limit = min(recipe.max_tokens, encoder.config.max_position_embeddings)
        self.inputs = [align(passage, encoder.tokenizer, limit) for passage in passages]
        self.vector_shape = (3, 3 + len(self.layers), encoder.config.hidden_size)
        width = math.prod(self.vector_shape)
        if self.attention:  # of each head, for two names and both ways
            width += 4 * max(self.layers) * encoder.config.num_attention_heads
        self.rows = torch.empty(len(passages), width, dtype=torch.float16)
        settings = self.layers, self.attention
        self.cache = EncodingCache(recipe.cache, encoder, settings, pool_mentions)

    def fill_from_cache(self) -> list[int]:
        """Returns the numbers of the rows that are still to be encoded."""
        missing = []
        for number, given in enumerate(self.inputs):
            if (row := self.cache.get(given)) is None:
                missing.append(number)
            else:
                self.rows[number] = row
        return missing

    def loaded(self) -> AbstractContextManager[None]:
        """The layers above the deepest that is read are not loaded, and so not run."""
        # The fused kind of attention keeps its weights to itself.
        shown = {"attn_implementation": "eager"} if self.attention else {}
        return self.encoder.loaded(num_hidden_layers=max(self.layers), **shown)

    def tokens(self, numbers: Sequence[int]) -> int:
        return sum(len(self.inputs[number].ids) for number in numbers)

    @torch.no_grad()
    def encode(self, numbers: Sequence[int]) -> Iterator[list[int]]:
        """Fills those rows a batch at a time, and yields each batch's numbers."""
        for places, padded in self.encoder.batches([self.inputs[number].ids for number in numbers]):
            batch = [numbers[place] for place in places]
            output = self.encoder.model(
                **padded, output_hidden_states=True, output_attentions=self.attention
            )
            spans = torch.tensor(
                [self.inputs[number].spans for number in batch], device=self.encoder.device
            )
            states = [output.hidden_states[layer] for layer in self.layers]
            self.rows[batch] = pool_mentions(states, output.attentions or (), spans).cpu()
            for number in batch:
                self.cache.put(self.inputs[number], self.rows[number])
            yield batch

    def vectors_and_attention(self, device: torch.device) -> tuple[Tensor, Tensor]:
        """(passages, mentions, 3 + layers, width), and (passages, names, shares).

        The vectors are `layers[0]`'s first piece, its last, and the mean of those between or zeros;
        then each layer's mean. The shares are each head's attention from the pronoun to the name,
        and back.
        """
        vectors, shares = self.rows.to(device).tensor_split([math.prod(self.vector_shape)], 1)
        share_shape = (2, shares.shape[1] // 2)
        return vectors.unflatten(1, self.vector_shape), shares.unflatten(1, share_shape)
