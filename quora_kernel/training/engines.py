"""An engine takes models through an epoch's batches. It yields their losses with the gradients in place."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits

from quora_kernel.engine.layouts import StaticBatch
from quora_kernel.engine.packing import Packing
from quora_kernel.training.batches import Plan
from quora_kernel.training.dataset import Dataset
from quora_kernel.training.learner import Learner

Engine = Callable[[Sequence[Learner], Sequence[Plan], Tensor], Iterator[Tensor]]
WARM_UP_STEPS = 3  # before a CUDA graph is captured


def separate_steps(
    layout: Callable[..., object], learners: Sequence[Learner], plans: Sequence[Plan], labels: Tensor
) -> Iterator[Tensor]:
    """Each model on its own, on batches as long as their longest question."""
    batches = [
        torch.from_numpy(np.concatenate(plan.batches)).to(labels.device).split(list(map(len, plan.batches)))
        for plan in plans
    ]
    for step in range(len(batches[0])):
        losses = []
        for learner, plan, rows in zip(learners, plans, batches, strict=True):
            batch = layout(learner.dataset, rows[step], plan.caps[step], augment=True)
            loss = binary_cross_entropy_with_logits(learner.network(batch), labels[rows[step]])
            learner.optimizer.zero_grad()
            learner.scaler.scale(loss).backward()
            losses.append(loss.detach())
        yield torch.stack(losses)


def share_buffers(networks: Sequence[nn.Module]) -> dict[str, Tensor]:
    """Stack the networks' BatchNorm statistics, and leave each network a view of its own."""
    stacked = {}
    for name, _ in networks[0].named_buffers():
        stacked[name] = torch.stack([network.get_buffer(name) for network in networks])
        owner, _, attribute = name.rpartition(".")
        for network, own in zip(networks, stacked[name], strict=True):
            setattr(network.get_submodule(owner), attribute, own)
    return stacked


def captured(step: Callable[[], Tensor], undo: Callable[[], None]) -> Callable[[], Tensor]:
    """`step` as a CUDA graph. `undo` takes back what the steps of warming up changed."""
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for _ in range(WARM_UP_STEPS):
            step()
        undo()
    torch.cuda.current_stream().wait_stream(side)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = step()

    def replay() -> Tensor:
        graph.replay()
        return result

    return replay


def stacked_steps(learners: Sequence[Learner], plans: Sequence[Plan], labels: Tensor) -> Iterator[Tensor]:
    """All models at once, in one shape for the whole epoch. `vmap` makes their products batched ones."""
    device, networks = labels.device, [learner.network for learner in learners]
    order = np.stack([plan.batches for plan in plans], 1)  # (steps, models, rows)
    caps = np.stack([plan.caps for plan in plans], 1)
    packing = Packing(np.minimum(learners[0].dataset.lengths[order], caps[..., None]).max((0, 1)), device)
    all_rows, all_caps = torch.from_numpy(order).to(device), torch.from_numpy(caps).to(device)
    rows, cap = all_rows[0].clone(), all_caps[0].clone()  # a graph reads fixed addresses
    buffers = share_buffers(networks)
    initial = {name: buffer.clone() for name, buffer in buffers.items()}
    parameters = [dict(network.named_parameters()) for network in networks]

    def logits(weights: dict[str, Tensor], *tensors: Any) -> Tensor:
        result: Tensor = torch.func.functional_call(networks[0], weights, (StaticBatch(packing, *tensors),))
        return result

    def step() -> Tensor:
        for learner in learners:
            learner.optimizer.zero_grad()
        batches = [
            learner.dataset.static(rows[model], cap[model], packing, augment=True)
            for model, learner in enumerate(learners)
        ]
        fields = zip(*((one.vectors, one.words, one.lengths, one.statistics) for one in batches), strict=True)
        weights = {name: torch.stack([own[name] for own in parameters]) for name in parameters[0]}
        stacked = torch.vmap(logits, randomness="different")(weights | buffers, *map(torch.stack, fields))
        losses = binary_cross_entropy_with_logits(stacked, labels[rows], reduction="none").mean(1)
        scaled = [learner.scaler.scale(loss) for learner, loss in zip(learners, losses, strict=True)]
        torch.stack(scaled).sum().backward()
        return losses.detach()

    def undo() -> None:
        for name, buffer in buffers.items():
            buffer.copy_(initial[name])

    run = captured(step, undo) if device.type == "cuda" else step
    for next_rows, next_cap in zip(all_rows, all_caps, strict=True):
        rows.copy_(next_rows)
        cap.copy_(next_cap)
        yield run()


ENGINES: dict[str, Engine] = {
    "ragged": partial(separate_steps, Dataset.ragged),
    "padded": partial(separate_steps, Dataset.padded),
    "stacked": stacked_steps,
}
