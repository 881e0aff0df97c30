"""Several models in one step, for a GPU: `vmap` makes their products batched ones, and a CUDA graph replays it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from quora_kernel.engine.layouts import PaddedBatch
from quora_kernel.models.recurrent import Recurrent
from quora_kernel.settings import Method
from quora_kernel.training.batches import batch_cap, longest_first
from quora_kernel.training.step import Model, loss_of

WARM_UP_STEPS = 3  # before a CUDA graph is captured


def quantile_batches(
    rows: np.ndarray, lengths: np.ndarray, steps: int, method: Method, rng: np.random.Generator
) -> list[np.ndarray]:
    """Each batch has one row from each length quantile, so that all batches fit one shape.

    The rows that are left over sit the epoch out, so that no filler row reaches BatchNorm.
    """
    taking_part = rng.permutation(rows)[: len(rows) // steps * steps]
    return list(rng.permuted(longest_first(taking_part, lengths).reshape(-1, steps), axis=1).T)


class StaticShape:
    """The places that every batch of an epoch has room for, step after step."""

    def __init__(self, room: np.ndarray, device: torch.device) -> None:
        """`room` is the steps of each row, longest first."""
        alive = np.arange(room[0])[:, None] < room
        step, row = alive.nonzero()
        self.counts: list[int] = alive.sum(1).tolist()  # of the rows in each step
        self.packing = torch.from_numpy(row * len(alive) + step).to(
            device
        )  # each place's, in a padded batch
        self.unpacking = torch.from_numpy((alive.cumsum().reshape(alive.shape) - 1).T.flatten()).to(
            device
        )


@dataclass
class StackedBatch(PaddedBatch):
    shape: StaticShape

    def scan(self, layer: Recurrent, inputs: Tensor, mirror: Tensor) -> list[Tensor]:
        """Both directions together, and each step on just the rows that have room for it."""
        places = torch.cat([self.shape.packing, mirror[self.shape.packing]])
        packed = inputs.flatten(0, 1).index_select(0, places).unflatten(0, (2, -1))
        names = ("weight_ih", "bias_ih", "weight_hh", "bias_hh")
        weight_in, bias_in, weight, bias = (
            layer.both(name).flatten(1, 2).to(packed.dtype) for name in names
        )
        projected = torch.baddbmm(bias_in[:, None], packed, weight_in[..., : layer.width].mT)
        memory = torch.zeros(2, self.shape.counts[0], layer.hidden, device=packed.device)
        states = [memory.to(packed.dtype)]
        for given in projected.split(self.shape.counts, 1):
            rows, gates = given.shape[1], layer.cell.gates
            recalled = torch.baddbmm(bias[:, None], states[-1][:, :rows], weight.mT)
            state, memory = layer.cell.formula(
                given.chunk(gates, -1), recalled.chunk(gates, -1), memory[:, :rows]
            )
            states.append(state.to(packed.dtype))
        return list(
            torch.cat(states[1:], 1)
            .index_select(1, self.shape.unpacking)
            .unflatten(1, inputs.shape[:2])
        )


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


def stacked_steps(
    models: Sequence[Model], plans: Sequence[list[np.ndarray]], labels: Tensor
) -> Iterator[Tensor]:
    """Yields each step's losses. The whole epoch has one shape."""
    device, networks, method = labels.device, [model.network for model in models], models[0].method
    order = np.stack(plans, 1)  # (steps, models, rows)
    lengths = models[0].dataset.lengths[order]
    caps = np.apply_along_axis(batch_cap, 2, lengths, method)
    shape = StaticShape(np.minimum(lengths, caps[..., None]).max((0, 1)), device)
    all_rows, all_caps = torch.from_numpy(order).to(device), torch.from_numpy(caps).to(device)
    rows, cap = all_rows[0].clone(), all_caps[0].clone()  # a graph reads fixed addresses
    buffers = share_buffers(networks)
    initial = {name: buffer.clone() for name, buffer in buffers.items()}
    parameters = [dict(network.named_parameters()) for network in networks]

    def logits(weights: dict[str, Tensor], *tensors: Any) -> Tensor:
        result: Tensor = torch.func.functional_call(
            networks[0], weights, (StackedBatch(*tensors, shape),)
        )  # type: ignore[call-arg]
        return result

    def step() -> Tensor:
        batches = []
        for model, own, own_cap in zip(models, rows, cap, strict=True):
            model.optimizer.zero_grad()
            ids, kept = model.dataset.window(own, own_cap, len(shape.counts), training=True)
            batches.append((model.dataset.vectors(ids), ids, kept, model.dataset.statistics(own)))
        weights = {name: torch.stack([own[name] for own in parameters]) for name in parameters[0]}
        stacked = torch.vmap(logits, randomness="different")(
            weights | buffers, *map(torch.stack, zip(*batches, strict=True))
        )
        losses = [
            loss_of(own, truth, method) for own, truth in zip(stacked, labels[rows], strict=True)
        ]
        torch.stack(
            [model.scaler.scale(loss) for model, loss in zip(models, losses, strict=True)]
        ).sum().backward()
        return torch.stack(losses).detach()

    def undo() -> None:
        for name, buffer in buffers.items():
            buffer.copy_(initial[name])

    run = captured(step, undo) if device.type == "cuda" else step
    for next_rows, next_cap in zip(all_rows, all_caps, strict=True):
        rows.copy_(next_rows)
        cap.copy_(next_cap)
        losses = run()
        for model in models:
            model.update()
        yield losses
