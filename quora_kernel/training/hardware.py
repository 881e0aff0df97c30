"""Where and how the models train."""

import ctypes
import platform
from dataclasses import dataclass, replace

import torch
from llvmlite.binding import get_host_cpu_features

from quora_kernel.errors import KernelError
from quora_kernel.kaggle.clock import Clock
from quora_kernel.settings import RunSettings
from quora_kernel.workers import allowed_cores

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


def gpu_fault() -> str | None:
    """Why the GPU is unusable. torch calls a card available even if it has no code for it."""
    try:
        gru = torch.nn.GRU(8, 8).to("cuda", torch.float16)
        gru(torch.ones(2, 2, 8, device="cuda", dtype=torch.float16))[0].sum().item()
    except Exception as error:
        return str(error).strip().partition("\n")[0] or type(error).__name__
    return None


def has_bf16() -> bool:
    """Without these instructions torch emulates bf16, more slowly than fp32."""
    return platform.machine() in ("x86_64", "AMD64") and bool(get_host_cpu_features().get("avx512bf16"))


def cpu_hardware(run: RunSettings, engine: str) -> Hardware:
    cores = allowed_cores(run.cores)
    dtype = torch.bfloat16 if run.precision == "auto" and engine == "ragged" and has_bf16() else torch.float32
    return Hardware("cpu", f"{cores} CPU core{'s' * (cores > 1)}", engine, dtype, cores, ("cpu",) * cores)


def choose_hardware(run: RunSettings, clock: Clock) -> Hardware:
    cores, half = allowed_cores(run.cores), run.precision == "auto"
    if run.device == "cuda" or (run.device == "auto" and torch.cuda.is_available()):
        if fault := gpu_fault():
            clock.log(f"WARNING: THE GPU IS UNUSABLE, SO THIS RUN IS ON THE CPU: {fault}")
        elif run.engine == "ragged":
            raise KernelError('the ragged engine runs only on the CPU; set device to "cpu", or engine to "auto"')
        else:
            places = tuple(f"cuda:{index}" for index in range(min(run.gpus, torch.cuda.device_count())))
            engine = "padded" if run.engine == "auto" else run.engine
            name = f"{len(places)} x {torch.cuda.get_device_name()}"
            return Hardware("cuda", name, engine, torch.float16 if half else torch.float32, cores, places)
    return cpu_hardware(run, "ragged" if run.engine == "auto" else run.engine)


def fallback(hardware: Hardware, run: RunSettings) -> Hardware | None:
    """What to try when no model could be trained: a plainer engine, and then the CPU."""
    if hardware.engine == "stacked":
        return replace(hardware, engine="padded")
    return cpu_hardware(run, "ragged") if hardware.device == "cuda" else None


def settle_worker(device: str, threads: int) -> None:
    """Set up a process that does nothing but train."""
    torch.set_num_threads(threads)
    torch.set_flush_denormal(True)  # vanishing gradients would otherwise take a slow path
    if device != "cpu":
        torch.cuda.set_device(device)
    if platform.libc_ver()[0] == "glibc":
        # Left alone, malloc returns a step's buffers to the system, and each step faults them in again.
        libc = ctypes.CDLL(None)
        libc.mallopt(M_MMAP_THRESHOLD, 32 << 20)
        libc.mallopt(M_TRIM_THRESHOLD, 256 << 20)
