"""A network's probabilities. Rows are batched by length, which no prediction depends on."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor, nn

from quora_kernel.engine.layouts import RaggedBatch
from quora_kernel.models.recurrent import Batch, Recurrent
from quora_kernel.training.batches import Dataset

PREDICT_TOKENS = {
    "cpu": 8192,
    "cuda": 65_536,
}  # in a batch; on the CPU its states then stay in the cache
PROJECTED_ROWS = 65_536  # questions whose words are projected together; more would cost memory


def prediction_batches(dataset: Dataset, rows: np.ndarray) -> Iterator[Batch]:
    """Of rows that come longest first. Ragged ones share one projection of their words."""
    on_device, parts, start = torch.from_numpy(rows).to(dataset.device), [], 0
    while start < len(rows):
        cap = min(int(dataset.lengths[rows[start]]), dataset.method.predict_length)
        parts.append(
            (
                on_device[
                    start : start + max(PREDICT_TOKENS[dataset.device.type] // cap // 64, 1) * 64
                ],
                cap,
            )
        )
        start += len(parts[-1][0])
    if dataset.engine != "ragged":
        yield from (dataset.batch(*part) for part in parts)
        return
    unpadded = [dataset.unpadded_ids(*part, training=False) for part in parts]
    used = np.bincount(np.concatenate([ids for ids, _ in unpadded])) > 0
    vocabulary, place = np.flatnonzero(used), used.cumsum() - 1
    vectors = torch.cat([dataset.vectors(ids) for ids in torch.from_numpy(vocabulary).split(2048)])
    projections: dict[Recurrent, Tensor] = {}
    for (own, _), (ids, lengths) in zip(parts, unpadded, strict=True):
        yield RaggedBatch(
            vectors, vocabulary, place[ids], lengths, dataset.statistics(own), projections
        )


@torch.no_grad()
def predict(network: nn.Module, dataset: Dataset, rows: np.ndarray) -> np.ndarray:
    order, probabilities = (
        np.argsort(-dataset.lengths[rows], kind="stable"),
        np.empty(len(rows), np.float32),
    )
    for some in (
        order[start : start + PROJECTED_ROWS] for start in range(0, len(rows), PROJECTED_ROWS)
    ):
        logits = torch.cat([network(batch) for batch in prediction_batches(dataset, rows[some])])
        probabilities[some] = logits.float().sigmoid().cpu().numpy()
    return probabilities
