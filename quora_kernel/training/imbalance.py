"""Two ways to spend fewer steps on the common class: start at its odds, and let its easy rows sit most epochs out.

Training adds -log(a row's chance of being drawn) to its logit, so the network learns the odds that hold
among all the rows (Fithian and Hastie, 2014; Wang, Zhang and Wang, 2021).
"""

import numpy as np
import torch
from torch import Tensor, nn


def start_at_base_rate(network: nn.Module, labels: np.ndarray) -> None:
    """Or the first steps all push one way, which at a high learning rate leaves much of the head dead."""
    outputs = [
        one for one in network.modules() if isinstance(one, nn.Linear) and one.out_features == 1
    ]
    for layer in [one for one in outputs if one.bias is not None][-1:]:
        nn.init.constant_(layer.bias, np.log(labels.mean() / (1 - labels.mean())))


def drawn_rows(chances: np.ndarray, labels: np.ndarray, seed: int, epoch: int) -> np.ndarray:
    """As many in every epoch. A row takes turns: with a chance of 1/4 it comes once in four epochs."""
    rows = np.flatnonzero(chances)
    chance = np.where(labels[rows], 1, chances[rows])
    turn = (
        (np.random.default_rng(seed).random(len(rows)) - epoch * chance) % 1 / chance
    )  # under 1 if it is due
    count = round(float(chance.sum(dtype=np.float64)))
    return np.sort(rows[np.argpartition(np.where(chance < 1, turn, -1), count - 1)[:count]])


def with_chances(labels: Tensor, chances: np.ndarray) -> Tensor:
    return torch.stack([labels, torch.from_numpy(chances).to(labels.device)], 1)


def undo_sampling(logits: Tensor, labels_and_chances: Tensor) -> tuple[Tensor, Tensor]:
    return logits - labels_and_chances[:, 1].log(), labels_and_chances[:, 0]
