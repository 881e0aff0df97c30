"""Where and how the models train."""

import ctypes
import platform
from dataclasses import dataclass, replace

import numpy as np
import torch

from quora_kernel.runtime.clock import Clock
from quora_kernel.runtime.devices import product_dtype, usable_gpu
from quora_kernel.runtime.errors import KernelError
from quora_kernel.runtime.workers import allowed_cores
from quora_kernel.settings import RunSettings

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3  # from glibc's malloc.h


@dataclass(frozen=True)
class Hardware:
    device: str  # "cpu" or "cuda"
    name: str
    engine: str
    dtype: torch.dtype
    cores: int
    places: tuple[str, ...]  # a device for each worker that there is room for

    def describe(self) -> str:
        return f"{self.name}, {self.engine} engine, {str(self.dtype).removeprefix('torch.')}"


def cpu_hardware(run: RunSettings, engine: str) -> Hardware:
    cores = allowed_cores(run.cores)
    dtype = product_dtype(run, on_gpu=False) if engine == "ragged" else torch.float32
    return Hardware("cpu", f"{cores} CPU core{'s' * (cores > 1)}", engine, dtype, cores, ("cpu",) * cores)


def choose_hardware(run: RunSettings, clock: Clock) -> Hardware:
    if not usable_gpu(run, clock):
        return cpu_hardware(run, "ragged" if run.engine == "auto" else run.engine)
    if run.engine == "ragged":
        raise KernelError('the ragged engine runs only on the CPU; set device to "cpu", or engine to "auto"')
    places = tuple(f"cuda:{index}" for index in range(min(run.gpus, torch.cuda.device_count())))
    name, engine = f"{len(places)} x {torch.cuda.get_device_name()}", "padded" if run.engine == "auto" else run.engine
    return Hardware("cuda", name, engine, product_dtype(run, on_gpu=True), allowed_cores(run.cores), places)


def fallback(hardware: Hardware, run: RunSettings) -> Hardware | None:
    """What to try when no model could be trained: a plainer engine, and then the CPU."""
    if hardware.engine == "stacked":
        return replace(hardware, engine="padded")
    return cpu_hardware(run, "ragged") if hardware.device == "cuda" else None


def settle_worker(device: str, threads: int) -> None:
    """Set up a process that does nothing but train."""
    torch.set_num_threads(threads)
    for dtype in (np.float32, np.float64):
        np.finfo(dtype)  # NumPy 2.1 warns if it first looks at these when denormals are off
    torch.set_flush_denormal(True)  # vanishing gradients would otherwise take a slow path
    if device != "cpu":
        torch.cuda.set_device(device)
    if platform.libc_ver()[0] == "glibc":
        # Left alone, malloc returns a step's buffers to the system, and each step faults them in again.
        libc = ctypes.CDLL(None)
        libc.mallopt(M_MMAP_THRESHOLD, 32 << 20)
        libc.mallopt(M_TRIM_THRESHOLD, 256 << 20)
