"""What the machine has to offer, and how torch is set up to use it."""

import ctypes
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from joblib import cpu_count
from llvmlite.binding import get_host_cpu_features

from quora_kernel.runtime.clock import Clock
from quora_kernel.runtime.errors import KernelError
from quora_kernel.runtime.options import KernelSettings

NUMBA_TARGET = {"NUMBA_CPU_NAME", "NUMBA_CPU_FEATURES", "NUMBA_ENABLE_AVX"}


def allowed_cores(wanted: int = 0) -> int:
    """joblib's count respects affinity masks and container quotas."""
    if wanted > 4 * cpu_count():
        raise KernelError(f"cores is {wanted}, but this machine has {cpu_count()}")
    return wanted or int(cpu_count())


def usable_devices(settings: KernelSettings, clock: Clock) -> list[str]:
    """The GPUs that work, or else the CPU. torch counts a card even if it has no code for it."""
    if settings.device == "cpu":
        return ["cpu"]
    least = 1 if settings.device == "cuda" else 0  # so that the log says why there is none
    devices = []
    for index in range(max(torch.cuda.device_count(), least)):
        device = f"cuda:{index}"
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
    """Of AVX-512's. What holds oneDNN or numba to an older CPU holds our loops back too."""
    limit = os.environ.get("ONEDNN_MAX_CPU_ISA", "").upper()
    if limit.startswith(("SSE", "AVX2")) or NUMBA_TARGET & os.environ.keys():
        return False
    if "bf16" in feature and limit in ("AVX512_CORE", "AVX512_CORE_VNNI"):
        return False
    return platform.machine() in ("x86_64", "AMD64") and bool(get_host_cpu_features().get(feature))


def product_dtype(settings: KernelSettings, device: str) -> torch.dtype:
    """Of the large matrix products. A CPU without bf16 would emulate it, more slowly than fp32."""
    if settings.precision == "fp32":
        return torch.float32
    if device != "cpu":
        return torch.float16
    return torch.bfloat16 if cpu_has("avx512bf16") else torch.float32


@contextmanager
def torch_threads(count: int) -> Iterator[None]:
    """Threads wait for each other, which on busy cores makes small operations far slower."""
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def settle_worker(device: str, threads: int) -> None:
    """Set up a process that does nothing but train."""
    torch.set_num_threads(threads)
    for kind in (np.float32, np.float64):
        np.finfo(kind)  # NumPy 2.1 warns if it first looks at these when denormals are off
    torch.set_flush_denormal(True)  # vanishing gradients would otherwise take a slow path
    if device != "cpu":
        torch.cuda.set_device(device)
    if platform.libc_ver()[0] == "glibc":
        # Left alone, malloc gives a step's buffers back, and the next step faults them in again.
        ctypes.CDLL(None).mallopt(-4, 0)  # M_MMAP_MAX
        ctypes.CDLL(None).mallopt(-1, 512 << 20)  # M_TRIM_THRESHOLD
