"""The peer to beat: the same networks in stock PyTorch, tuned as an expert would tune them.

Batches of one length (so no padding, at some cost in accuracy), autocast, fused Adam, a tuned allocator, and on a
CPU one one-thread process a core. Rates are counted in tokens and divided by the mean length, so that it does not
matter which batches fell into the timed window.
"""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import cycle
from pathlib import Path
from typing import Any

import numpy as np
import torch
from quora_kernel.data.preparation import Preparation
from quora_kernel.training.batches import Dataset
from torch import Tensor, nn

from benchmarks.plain_kernel import Model
from quora_kernel.runtime.clock import Clock
from quora_kernel.runtime.devices import allowed_cores, settle_worker
from quora_kernel.runtime.store import map_array
from quora_kernel.runtime.workers import result_of, start_workers
from quora_kernel.settings import Member
from quora_kernel.tasks.other_data import read_questions
from quora_kernel.workbench.catalogue import shipped_recipe


class StockPme(nn.Module):
    def __init__(self, table: Tensor, feature_count: int) -> None:
        super().__init__()
        self.words = nn.Sequential(
            nn.Embedding.from_pretrained(table), nn.Linear(table.shape[1], 128), nn.ReLU()
        )
        self.gru = nn.GRU(128, 128, batch_first=True, bidirectional=True)
        self.head = nn.Sequential(nn.Linear(256, 256), nn.ReLU(), nn.Linear(256, 1))

    def forward(self, ids: Tensor, features: Tensor) -> Any:
        return self.head(self.gru(self.words(ids))[0].amax(1))[:, 0]


class StockLstmConv(nn.Module):
    def __init__(self, table: Tensor, feature_count: int) -> None:
        super().__init__()
        self.embedding, self.dropout = nn.Embedding.from_pretrained(table), nn.Dropout1d(0.1)
        self.lstm, self.convolution = (
            nn.LSTM(table.shape[1], 128, batch_first=True, bidirectional=True),
            nn.Linear(256, 64),
        )
        self.features = nn.Sequential(nn.Linear(feature_count, 64), nn.ReLU())
        self.head = nn.Sequential(
            nn.Linear(128, 128), nn.ReLU(), nn.Dropout(0.1), nn.BatchNorm1d(128), nn.Linear(128, 1)
        )

    def forward(self, ids: Tensor, features: Tensor) -> Any:
        states = self.lstm(self.dropout(self.embedding(ids).mT).mT)[0]
        return self.head(torch.cat([self.convolution(states).amax(1), self.features(features)], 1))[
            :, 0
        ]


class StockLstmGru(nn.Module):
    def __init__(self, table: Tensor, feature_count: int) -> None:
        super().__init__()
        self.embedding, self.dropout = nn.Embedding.from_pretrained(table), nn.Dropout1d(0.3)
        self.lstm = nn.LSTM(table.shape[1], 256, batch_first=True, bidirectional=True)
        self.gru, self.head = (
            nn.GRU(512, 128, batch_first=True, bidirectional=True),
            nn.Linear(768, 1),
        )

    def forward(self, ids: Tensor, features: Tensor) -> Any:
        lower = self.lstm(self.dropout(self.embedding(ids).mT).mT)[0]
        return self.head(torch.cat([lower.amax(1), self.gru(lower)[0].amax(1)], 1))[:, 0]


NETWORKS: dict[str, Callable[[Tensor, int], nn.Module]] = {
    "stats-gru": Model, "pme-ema": StockPme, "lstm-conv": StockLstmConv, "lstm-gru": StockLstmGru,
}  # fmt: skip


@dataclass(frozen=True)
class Peer:
    device: str = "cpu"
    half: bool = True
    by_length: bool = True
    seconds: float = 20

    def rate(
        self,
        step: Callable[[np.ndarray], Tensor],
        batches: Sequence[np.ndarray],
        lengths: np.ndarray,
    ) -> float:
        for rows in batches[:3]:
            step(rows).sum().item()
        tokens, began = 0, time.perf_counter()
        for rows in cycle(batches):
            last, tokens = step(rows), tokens + lengths[rows].sum()
            if time.perf_counter() - began > self.seconds:
                break
        last.sum().item()  # waits for a GPU
        return float(tokens / lengths.mean() / (time.perf_counter() - began))

    def work(
        self, member: Member, files: dict[str, Path], labels: np.ndarray, seed: int
    ) -> tuple[float, float]:
        """One process's rows a second, in training and in prediction. It is given our prepared arrays."""
        settle_worker(self.device, 1)
        method, arrays = (
            member.method,
            {name: torch.from_numpy(map_array(path)) for name, path in files.items()},
        )
        dataset, every = Dataset(arrays, method, "padded", torch.float32), torch.arange(len(labels))
        ids, kept = dataset.window(every, method.train_length, method.train_length, training=False)
        table, lengths = dataset.vectors(torch.arange(len(dataset.blocks[0]))), kept.numpy()
        ids, features, targets = (
            one.to(self.device)
            for one in (ids, dataset.statistics(every), torch.tensor(labels).float())
        )
        model = NETWORKS[method.name](table, features.shape[1]).to(self.device)
        optimizer = torch.optim.Adam(
            [weight for weight in model.parameters() if weight.requires_grad], fused=True
        )
        kind, rng = torch.device(self.device).type, np.random.default_rng(seed)
        scaler = torch.amp.GradScaler(kind, enabled=self.half and kind == "cuda")
        order = (
            np.argsort(lengths, kind="stable") if self.by_length else rng.permutation(len(lengths))
        )
        batches = list(
            rng.permutation(order[len(order) % method.batch_size :].reshape(-1, method.batch_size))
        )

        def logits(rows: np.ndarray) -> Tensor:
            with torch.autocast(
                kind, torch.float16 if kind == "cuda" else torch.bfloat16, enabled=self.half
            ):
                return model(ids[rows, : lengths[rows].max()], features[rows]).float()  # type: ignore[no-any-return]

        def learn(rows: np.ndarray) -> Tensor:
            optimizer.zero_grad()
            loss = nn.functional.binary_cross_entropy_with_logits(logits(rows), targets[rows])
            scaler.scale(loss).backward()
            scaler.step(optimizer)
            scaler.update()
            return loss

        training = self.rate(learn, batches, lengths)
        model.eval()
        with torch.no_grad():
            return training, self.rate(logits, batches, lengths)

    def rates(self, recipe: str, folder: Path, cache: Path) -> tuple[float, float]:
        """Rows a second over all processes."""
        questions, member = read_questions(folder), shipped_recipe(recipe)[1].members()[0]
        with start_workers(allowed_cores() if self.device == "cpu" else 1) as workers:
            (files,) = Preparation(questions, folder, str(cache), workers, Clock()).prepare(
                [member]
            )
            jobs = [
                one.submit(partial(self.work, member, files, questions.labels, seed))
                for seed, one in enumerate(workers)
            ]
            training, predicting = np.sum([result_of(job) for job in jobs], 0)
        return training, predicting
