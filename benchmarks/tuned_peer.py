"""The peer to beat: the same networks in stock PyTorch, tuned as an expert would tune them.

Batches of one length (so no padding, at some cost in accuracy), autocast, fused Adam, a tuned
allocator, and on a CPU one one-thread process a core. Rates are counted in tokens and divided by
the mean length, so that it does not matter which batches fell into the timed window.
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
from torch import Tensor, nn

from benchmarks.plain_kernel import Model
from quora_kernel.runtime.clock import Clock
from quora_kernel.runtime.devices import allowed_cores, settle_worker
from quora_kernel.runtime.workers import result_of, start_workers
from quora_kernel.tasks.other_data import read_questions
from quora_kernel.training.fit import Fit
from quora_kernel.training.planning import fitting_for, plan_fits
from quora_kernel.workbench.catalogue import shipped_recipe
from quora_kernel.workbench.kits import kit_for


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
        self.embedding = nn.Embedding.from_pretrained(table)
        self.dropout = nn.Dropout1d(0.1)
        self.lstm = nn.LSTM(table.shape[1], 128, batch_first=True, bidirectional=True)
        self.convolution = nn.Linear(256, 64)
        self.features = nn.Sequential(nn.Linear(feature_count, 64), nn.ReLU())
        self.head = nn.Sequential(
            nn.Linear(128, 128), nn.ReLU(), nn.Dropout(0.1), nn.BatchNorm1d(128), nn.Linear(128, 1)
        )

    def forward(self, ids: Tensor, features: Tensor) -> Any:
        states = self.lstm(self.dropout(self.embedding(ids).mT).mT)[0]
        pooled = self.convolution(states).amax(1)
        return self.head(torch.cat([pooled, self.features(features)], 1))[:, 0]


class StockLstmGru(nn.Module):
    def __init__(self, table: Tensor, feature_count: int) -> None:
        super().__init__()
        self.embedding = nn.Embedding.from_pretrained(table)
        self.dropout = nn.Dropout1d(0.3)
        self.lstm = nn.LSTM(table.shape[1], 256, batch_first=True, bidirectional=True)
        self.gru = nn.GRU(512, 128, batch_first=True, bidirectional=True)
        self.head = nn.Linear(768, 1)

    def forward(self, ids: Tensor, features: Tensor) -> Any:
        lower = self.lstm(self.dropout(self.embedding(ids).mT).mT)[0]
        return self.head(torch.cat([lower.amax(1), self.gru(lower)[0].amax(1)], 1))[:, 0]


NETWORKS: dict[str, Callable[[Tensor, int], nn.Module]] = {
    "stats-gru": Model,
    "pme-ema": StockPme,
    "lstm-conv": StockLstmConv,
    "lstm-gru": StockLstmGru,
}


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
        tokens = 0
        began = time.perf_counter()
        for rows in cycle(batches):
            last = step(rows)
            tokens += lengths[rows].sum()
            if time.perf_counter() - began > self.seconds:
                break
        last.sum().item()  # waits for a GPU
        return float(tokens / lengths.mean() / (time.perf_counter() - began))

    def work(self, fit: Fit, seed: int) -> tuple[float, float]:
        """One process's rows a second, in training and in prediction, on our prepared arrays."""
        settle_worker(self.device, 1)
        method = fit.member.method
        dataset = fit.dataset("cpu")
        window = dataset.window(torch.arange(len(fit.labels)), method.train_length, method.keep)
        ids = window.tokens.to(self.device)
        lengths = window.lengths.numpy()
        features = window.statistics.to(self.device)
        targets = torch.tensor(fit.labels).float().to(self.device)
        table = torch.cat(list(dataset.embedding.blocks), 1).float()

        model = NETWORKS[method.name](table, features.shape[1]).to(self.device)
        trained = [weight for weight in model.parameters() if weight.requires_grad]
        optimizer = torch.optim.Adam(trained, fused=True)
        kind = torch.device(self.device).type
        half_dtype = torch.float16 if kind == "cuda" else torch.bfloat16
        scaler = torch.amp.GradScaler(kind, enabled=self.half and kind == "cuda")

        rng = np.random.default_rng(seed)
        order = lengths.argsort(kind="stable") if self.by_length else rng.permutation(len(lengths))
        spare = len(order) % method.batch_size
        batches = list(rng.permutation(order[spare:].reshape(-1, method.batch_size)))

        def logits(rows: np.ndarray) -> Tensor:
            with torch.autocast(kind, half_dtype, enabled=self.half):
                output: Tensor = model(ids[rows, : lengths[rows].max()], features[rows])
            return output.float()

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

    def rates(self, name: str, folder: Path, cache: Path) -> tuple[float, float]:
        """Rows a second over all processes."""
        questions = read_questions(folder)
        recipe = shipped_recipe(name)[1].changed({"models": 1, "cache": str(cache)})
        no_folds = np.zeros(len(questions.labels), np.int16)
        with start_workers(allowed_cores() if self.device == "cpu" else 1) as workers:
            fitting = fitting_for(recipe, questions, workers, Clock())
            fit, *_ = plan_fits(recipe, questions, no_folds, kit_for(recipe), fitting)
            jobs = [one.submit(partial(self.work, fit, seed)) for seed, one in enumerate(workers)]
            training, predicting = np.sum([result_of(job) for job in jobs], 0)
        return training, predicting
