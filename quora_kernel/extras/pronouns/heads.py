"""The models: from the encoder's output and the names' features to logits for A, B and NEITHER."""

import torch
from torch import Tensor, nn

from quora_kernel.models.layers import Dense, WideDropout

HEAD_WIDTH = 64


class SpanPairScorer(nn.Module):
    """After Lee et al., 2017: a span is scored with the pronoun, against 0 for no antecedent."""

    def __init__(self, vectors: Tensor, features: Tensor) -> None:
        super().__init__()
        self.attention = nn.Parameter(torch.zeros(vectors.shape[-1]))
        self.pair = nn.Sequential(WideDropout(0.4), Dense(5 * vectors.shape[-1], HEAD_WIDTH))
        self.features = nn.Linear(features.shape[-1], HEAD_WIDTH)
        self.score = nn.Sequential(nn.ReLU(), nn.Dropout(0.3), nn.Linear(HEAD_WIDTH, 1))

    def forward(self, vectors: Tensor, features: Tensor) -> Tensor:
        pronoun = vectors[:, :1, 3].float().expand(-1, 2, -1)  # (rows, names, width)
        pieces = vectors[:, 1:, :3].float()  # (rows, names, first | last | between, width)
        absent = pieces.abs().amax(-1) == 0
        weights = (pieces @ self.attention).masked_fill(absent, -torch.inf).softmax(-1)
        head_word = (weights[..., None] * pieces).sum(2)
        ends = pieces[:, :, :2].flatten(2)
        pairs = torch.cat([pronoun, ends, head_word, pronoun * head_word], 2)
        scores = self.score(self.pair(pairs) + self.features(features))[..., 0]
        return nn.functional.pad(scores, (0, 1))


class MentionMlp(nn.Module):
    """On the three mentions' means, from all the layers."""

    def __init__(self, vectors: Tensor, features: Tensor) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            WideDropout(0.4), Dense(vectors[0, :, 3:].numel(), HEAD_WIDTH),
            nn.ReLU(), nn.Dropout(0.5), nn.Linear(HEAD_WIDTH, 3),
        )  # fmt: skip

    def forward(self, vectors: Tensor, features: Tensor) -> Tensor:
        logits: Tensor = self.layers(vectors[:, :, 3:].flatten(1).float())
        return logits


class AttentionScorer(nn.Module):
    """By the attention between a name and the pronoun: some of BERT's heads follow coreference."""

    def __init__(self, shares: Tensor, features: Tensor) -> None:
        super().__init__()
        width = shares.shape[-1] + features.shape[-1]
        self.score = nn.Sequential(
            nn.BatchNorm1d(width, affine=False), nn.Dropout(0.5), nn.Linear(width, HEAD_WIDTH),
            nn.ReLU(), nn.Dropout(0.3), nn.Linear(HEAD_WIDTH, 1),
        )  # fmt: skip

    def forward(self, shares: Tensor, features: Tensor) -> Tensor:
        roots = shares.float().sqrt()  # most shares are near 0
        names = torch.cat([roots, features], 2).flatten(0, 1)
        scores = self.score(names).view(-1, 2)
        return nn.functional.pad(scores, (0, 1))
