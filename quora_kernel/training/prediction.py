"""Networks' logits. Rows are batched by length, which no prediction depends on."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from quora_kernel.settings import LONGEST_TEXT
from quora_kernel.training.dataset import Dataset

BATCH_TOKENS = {"cpu": 8192, "cuda": 65_536}  # on the CPU, a batch's states stay in the cache
SHARED_BATCHES = 128  # whose words are projected together; more would cost memory


def cut_into_batches(dataset: Dataset, lengths: np.ndarray) -> Iterator[np.ndarray]:
    """The places in `lengths` of each batch's rows."""
    order = np.argsort(-lengths, kind="stable")
    steps = dataset.steps_for(lengths[order])
    start = 0
    while start < len(order):
        size = max(BATCH_TOKENS[dataset.device.type] // steps[start] // 64, 1) * 64
        if dataset.method.fixed_padding:
            size = np.count_nonzero(steps[start : start + size] == steps[start])
        batch = order[start : start + size]
        yield batch if len(batch) > 1 else batch.repeat(2)  # `squeeze` would drop a lone row's axis
        start += size


@torch.no_grad()
def predict(networks: Sequence[nn.Module], dataset: Dataset, rows: np.ndarray) -> list[Tensor]:
    """Each network's logits for the rows, in fp32 on the CPU."""
    if not len(rows):  # they still have a shape
        return [own[:0] for own in predict(networks, dataset, np.zeros(1, int))]
    method = dataset.method
    if method.predict_length == "auto":
        method = replace(method, predict_length=LONGEST_TEXT, keep="both")
    lengths = dataset.lengths[rows].clip(max=method.predict_length)
    parts = list(cut_into_batches(dataset, lengths))
    logits: list[list[Tensor]] = [[] for _ in networks]
    for start in range(0, len(parts), SHARED_BATCHES):
        windows = []
        for part in parts[start : start + SHARED_BATCHES]:
            on_device = torch.from_numpy(rows[part]).to(dataset.device)
            windows.append(dataset.window(on_device, lengths[part[0]], method.keep))
        batches = dataset.engine(windows, dataset.embedding)
        for network, own in zip(networks, logits, strict=True):
            own += map(network, batches)
    _, places = np.unique(np.concatenate(parts), return_index=True)
    return [torch.cat(own).squeeze(-1).float().cpu()[places] for own in logits]
