"""A network's probabilities. Rows are batched by length, which no prediction depends on."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor, nn

from quora_kernel.engine.layouts import RaggedBatch
from quora_kernel.models.recurrent import Batch
from quora_kernel.training.dataset import Dataset

PREDICT_TOKENS = 4096  # in a batch on the CPU: its states then stay in the cache
GPU_PREDICT_TOKENS = 65_536
PROJECTED_ROWS = 65_536  # questions whose words are projected together; more would cost memory


def by_tokens(dataset: Dataset, rows: np.ndarray, tokens: int) -> list[tuple[Tensor, int]]:
    """Batches of about `tokens` tokens, each with its cap, of rows that come longest first."""
    on_device = torch.from_numpy(rows).to(dataset.device)
    batches, start = [], 0
    while start < len(rows):
        cap = min(int(dataset.lengths[rows[start]]), dataset.method.predict_length)
        size = max(tokens // cap // 64, 1) * 64
        batches.append((on_device[start : start + size], cap))
        start += size
    return batches


def padded_batches(dataset: Dataset, rows: np.ndarray) -> Iterator[Batch]:
    tokens = PREDICT_TOKENS if dataset.device.type == "cpu" else GPU_PREDICT_TOKENS
    return (dataset.padded(*batch) for batch in by_tokens(dataset, rows, tokens))


def projected_batches(network: nn.Module, dataset: Dataset, rows: np.ndarray) -> Iterator[Batch]:
    """Ragged batches that share one projection of their words."""
    project = network.get_submodule("recurrent").project
    for start in range(0, len(rows), PROJECTED_ROWS):
        batches = by_tokens(dataset, rows[start : start + PROJECTED_ROWS], PREDICT_TOKENS)
        packed = [dataset.packed_ids(*batch) for batch in batches]
        used = torch.zeros(len(dataset.blocks[0]), dtype=torch.bool)
        for _, ids, _ in packed:
            used[ids] = True
        projected = torch.cat([project(dataset.vectors(words)) for words in used.nonzero()[:, 0].split(2048)])  # type: ignore[operator]
        place = used.cumsum(0) - 1
        for (batch, _), (packing, ids, lengths) in zip(batches, packed, strict=True):
            yield RaggedBatch(packing, projected, place[ids], lengths, dataset.statistics[batch].float(), True)


@torch.no_grad()
def predict(network: nn.Module, dataset: Dataset, rows: np.ndarray, engine: str) -> np.ndarray:
    order = np.argsort(-dataset.lengths[rows], kind="stable")
    if engine == "ragged":
        batches = projected_batches(network, dataset, rows[order])
    else:
        batches = padded_batches(dataset, rows[order])
    probabilities = np.empty(len(rows), np.float32)
    probabilities[order] = torch.cat([network(batch) for batch in batches]).sigmoid().cpu().numpy()
    return probabilities
