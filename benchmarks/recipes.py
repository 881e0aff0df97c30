"""Each published recipe's training rate, against the same network on a padded `nn.GRU` or `nn.LSTM`.

python -m benchmarks.recipes --input DIR
"""

import argparse
import math
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from benchmarks.common import print_table, run_kernel
from quora_kernel.data.preparation import keyed_store, prepare
from quora_kernel.data.questions import read_questions
from quora_kernel.engine.products import Dense
from quora_kernel.models.recurrent import Pools, Recurrent
from quora_kernel.runtime.clock import Clock
from quora_kernel.runtime.workers import scratch_folder
from quora_kernel.settings import Recipe
from quora_kernel.training.batches import random_plan
from quora_kernel.training.dataset import Dataset, DeviceArrays
from quora_kernel.training.learner import Learner
from quora_kernel.workbench.catalogue import load_recipe
from quora_kernel.workbench.kernel_files import build

PUBLISHED = ("stats-gru", "pme-ema", "lstm-conv")
WARM_UP_STEPS = 3


@dataclass
class OrdinaryBatch:
    """As public kernels do it: one bidirectional call, and pooling over the padding too."""

    rnn: nn.Module
    vectors: Tensor
    statistics: Tensor

    def read(self, recurrent: Recurrent) -> Tensor:
        states: Tensor = self.rnn(recurrent.word_layers(self.vectors))[0]
        return states

    def pool(self, states: Tensor) -> Pools:
        return Pools(states.max(1).values, states.mean(1), states[:, 0], states[:, -1])


def ordinary_rate(recipe: Recipe, folder: Path, steps: int) -> float:
    """Rows a second, in this process with all its threads. `recipe` names the cache."""
    questions, clock = read_questions(folder), Clock(math.inf)
    store = keyed_store(Path(recipe.run.cache), recipe, questions, folder)
    prepare(recipe, questions, folder, store, clock)
    member = recipe.members()[0]
    dataset = Dataset(DeviceArrays(store, "cpu"), member, torch.float32)
    table = dataset.vectors(torch.arange(len(dataset.blocks[0])))
    learner = Learner(member, dataset)
    for layer in learner.network.modules():
        if isinstance(layer, Dense):
            layer.__class__ = nn.Linear  # type: ignore[assignment]
    one_way = learner.network.get_submodule("recurrent.directions.0")
    rnn = type(one_way)(one_way.input_size, one_way.hidden_size, batch_first=True, bidirectional=True)
    optimizer = type(learner.optimizer)([*learner.network.parameters(), *rnn.parameters()])
    labels = torch.from_numpy(questions.labels).float()
    plan = random_plan(np.arange(len(labels)), dataset.lengths, member.method, np.random.default_rng(0))

    def train(first: int, last: int) -> int:
        for batch, cap in zip(plan.batches[first:last], plan.caps[first:last], strict=True):
            rows = torch.from_numpy(batch)
            inputs = OrdinaryBatch(
                rnn, table[dataset.window(rows, cap, cap, False)[0]], dataset.statistics[rows].float()
            )
            loss = nn.functional.binary_cross_entropy_with_logits(learner.network(inputs), labels[rows])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        return sum(map(len, plan.batches[first:last]))

    train(0, WARM_UP_STEPS)
    began = time.perf_counter()
    return train(WARM_UP_STEPS, WARM_UP_STEPS + steps) / (time.perf_counter() - began)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--input", type=Path, required=True)
    parser.add_argument("--steps", type=int, default=40, help="of the padded network")
    given = parser.parse_args()
    rows = []
    with scratch_folder() as scratch:
        for name in PUBLISHED:
            recipe = load_recipe(name, settings={"cache": str(scratch), "device": "cpu", "rehearse": True})
            padded, script = ordinary_rate(recipe, given.input, given.steps), build(recipe, scratch)
            ours = [
                run_kernel(script, given.input, f"precision={precision}")["train"] for precision in ("auto", "fp32")
            ]
            rows.append([name, f"{padded:,.0f}", *(f"{rate:,.0f} ({rate / padded:.1f} times)" for rate in ours)])
    print_table(["Training rows a second", "Padded, fp32", "Ours", "Ours in fp32 alone"], rows)


if __name__ == "__main__":
    main()
