"""Which fits are stacked, and whether any are: the engine must agree with the padded one here, and beat it."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from quora_kernel.engine.stacked import quantile_batches, stacked_steps
from quora_kernel.runtime.clock import Clock
from quora_kernel.runtime.errors import KernelError
from quora_kernel.runtime.workers import Worker, result_of
from quora_kernel.training.fit import Fit, load_models, separate_steps, settle_worker

MOST_STACKED = 6  # models in one step, which keeps well within a T4's memory
PROBE_STEPS, PROBE_SECONDS = 10, 120
PROBE_TOLERANCE = (
    0.05  # on the norm of the gradients' difference: fp16 moves a few maxima and ReLUs
)


def alike_fits(fit: Fit, fits: Sequence[Fit]) -> list[Fit]:
    return [
        one
        for one in fits
        if one.member.method is fit.member.method and one.member.fold == fit.member.fold
    ]


def stack_size(fit: Fit, fits: Sequence[Fit], workers: int) -> int:
    alike = len(alike_fits(fit, fits))
    if fit.member.method.is_classifier():
        return 1
    return math.ceil(alike / max(workers, math.ceil(alike / MOST_STACKED)))


def stack_with(
    fit: Fit, free: Sequence[Fit], size: int, choose: Callable[[Sequence[Fit]], Fit | None]
) -> list[Fit]:
    """`choose` is the dispatcher's, which starts no model that can't finish."""
    team, mates = (
        [fit],
        [one for one in alike_fits(fit, free) if one.epochs_done == fit.epochs_done],
    )
    while len(team) < size and (mate := choose([one for one in mates if one not in team])):
        team.append(mate)
    return team


def try_engine(
    take_steps: Callable[..., Iterator[Tensor]], fits: Sequence[Fit], device: str
) -> tuple[Tensor, float]:
    """Each model's gradients on the last probe batch, and the seconds that the steps after the second took."""
    calm = replace(fits[0].member.method, synonym_rate=0)
    models = load_models(
        [replace(fit, member=replace(fit.member, method=calm)) for fit in fits], device
    )
    plans: list[list[np.ndarray]] = []
    for model in models:
        for module in model.network.modules():
            if isinstance(module, nn.Dropout):
                module.p = 0
        model.update = lambda: None  # type: ignore[method-assign]
        plan = quantile_batches(
            fits[0].training_rows(),
            model.dataset.lengths,
            model.epoch_steps,
            calm,
            np.random.default_rng(len(plans)),
        )
        plans.append([plan[step % len(plan)] for step in range(PROBE_STEPS)])
    instants = []
    for losses in take_steps(
        models, plans, torch.from_numpy(fits[0].labels.astype(np.float32)).to(device)
    ):
        losses.tolist()  # waits for the device
        instants.append(time.monotonic())
    gradients = [
        torch.cat(
            [
                weight.grad.flatten()
                for weight in model.network.parameters()
                if weight.grad is not None
            ]
        )
        for model in models
    ]
    return torch.stack(gradients), instants[-1] - instants[1]


def stacking_fault(teams: Sequence[Sequence[Fit]], device: str, threads: int) -> str:
    """Why not to stack these teams of models, or "" if all is well."""
    settle_worker(device, threads)
    for team in teams:
        expected, padded_seconds = try_engine(separate_steps, team, device)
        gradients, stacked_seconds = try_engine(stacked_steps, team, device)
        difference = float(((gradients - expected).norm(dim=1) / expected.norm(dim=1)).max())
        if not difference < PROBE_TOLERANCE:
            return f"its gradients differ by {difference:.0%}"
        if stacked_seconds >= padded_seconds:
            return f"it takes {stacked_seconds / padded_seconds:.1f} times as long"
    return ""


def probe_stacking(
    fits: Sequence[Fit], places: dict[Worker, str], threads: int, clock: Clock
) -> None:
    """Moves the fits to the padded engine unless the stacked one proves itself."""
    (worker, device), *_ = places.items()
    firsts = {
        fit.member.method.name: fit
        for fit in reversed(fits)
        if not fit.member.method.is_classifier()
    }.values()
    teams = [alike_fits(fit, fits)[: stack_size(fit, fits, len(places))] for fit in firsts]
    with clock.stage("probe"):
        try:
            future = worker.submit(partial(stacking_fault, teams, device, threads))
            future.exception(min(PROBE_SECONDS, clock.left() / 2))
            fault = result_of(future)
        except (KernelError, TimeoutError) as error:
            fault = str(error).partition("\n")[0] or "it takes too long"
            worker.close()  # a failed capture can leave CUDA unusable
    clock.log(
        f"using the padded engine, not the stacked: {fault}"
        if fault
        else "the stacked engine passed its check"
    )
    for fit in fits if fault else ():
        fit.run = replace(fit.run, engine="padded")
