"""What the machine has to offer, and how torch is set up to use it."""

import os
import platform
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from inspect import unwrap

import torch
from joblib import cpu_count
from llvmlite.binding import get_host_cpu_features

from quora_kernel.runtime.clock import Clock
from quora_kernel.runtime.errors import KernelError
from quora_kernel.runtime.options import KernelSettings


def allowed_cores(wanted: int = 0) -> int:
    """joblib's count respects affinity masks and container quotas."""
    if wanted > 4 * cpu_count():
        raise KernelError(f"cores is {wanted}, but this machine has {cpu_count()}")
    return wanted or int(cpu_count())


def usable_devices(settings: KernelSettings, clock: Clock) -> list[str]:
    """The GPUs that are wanted and work, or else the CPU. torch calls a card available even with no code for it."""
    count = (
        0 if settings.device == "cpu" else max(torch.cuda.device_count(), settings.device == "cuda")
    )
    devices = []
    for device in (f"cuda:{index}" for index in range(count)):
        try:
            gru = torch.nn.GRU(8, 8).to(device, torch.float16)
            gru(torch.ones(2, 2, 8, device=device, dtype=torch.float16))[0].sum().item()
            devices.append(device)
        except Exception as error:
            fault = str(error).strip().partition("\n")[0] or type(error).__name__
            clock.log(
                f"WARNING: THE GPU {device} IS UNUSABLE, SO THIS RUN GOES WITHOUT IT: {fault}"
            )
    return devices or ["cpu"]


def cpu_has(feature: str) -> bool:
    """ONEDNN_MAX_CPU_ISA holds our loops back as it does oneDNN's, so that one setting imitates an older CPU."""
    limit = os.environ.get("ONEDNN_MAX_CPU_ISA", "").upper()
    barred = limit.startswith(("SSE", "AVX2")) or (
        "bf16" in feature and limit in ("AVX512_CORE", "AVX512_CORE_VNNI")
    )
    return (
        not barred
        and platform.machine() in ("x86_64", "AMD64")
        and bool(get_host_cpu_features().get(feature))
    )


def product_dtype(settings: KernelSettings, device: str) -> torch.dtype:
    """Of the large matrix products. A CPU without bf16 instructions would emulate them, more slowly than fp32."""
    if settings.precision == "fp32":
        return torch.float32
    return (
        torch.float16
        if device != "cpu"
        else torch.bfloat16
        if cpu_has("avx512bf16")
        else torch.float32
    )


@contextmanager
def torch_threads(count: int) -> Iterator[None]:
    """Threads wait for each other at every operation, which on busy cores makes small ones many times slower."""
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def uncompiled(kind: type[torch.optim.Optimizer]) -> Callable[..., torch.optim.Optimizer]:
    """An optimiser without the wrappers that serve torch.compile. They import it, which takes a second."""
    names = "add_param_group", "zero_grad", "step", "state_dict", "load_state_dict"
    return type(
        kind.__name__,
        (kind,),
        {name: torch.no_grad()(unwrap(getattr(kind, name))) for name in names},
    )
