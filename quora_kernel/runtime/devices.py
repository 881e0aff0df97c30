"""What the machine has to offer."""

import platform
from contextlib import suppress
from importlib import metadata

import torch
from llvmlite.binding import get_host_cpu_features

from quora_kernel import __version__
from quora_kernel.runtime.clock import Clock
from quora_kernel.runtime.options import KernelSettings


def usable_gpu(settings: KernelSettings, clock: Clock) -> bool:
    """Whether a GPU is wanted and works. torch calls a card available even if it has no code for it."""
    if settings.device == "cpu" or (settings.device == "auto" and not torch.cuda.is_available()):
        return False
    try:
        gru = torch.nn.GRU(8, 8).to("cuda", torch.float16)
        gru(torch.ones(2, 2, 8, device="cuda", dtype=torch.float16))[0].sum().item()
    except Exception as error:
        fault = str(error).strip().partition("\n")[0] or type(error).__name__
        clock.log(f"WARNING: THE GPU IS UNUSABLE, SO THIS RUN IS ON THE CPU: {fault}")
        return False
    return True


def product_dtype(settings: KernelSettings, on_gpu: bool) -> torch.dtype:
    """On a CPU without bf16 instructions torch would emulate them, more slowly than fp32."""
    if settings.precision == "fp32":
        return torch.float32
    if on_gpu:
        return torch.float16
    has_bf16 = platform.machine() in ("x86_64", "AMD64") and get_host_cpu_features().get("avx512bf16")
    return torch.bfloat16 if has_bf16 else torch.float32


def library_versions(*libraries: str) -> dict[str, str]:
    """Of those that are installed."""
    versions = {"quora-kernel": __version__, "python": platform.python_version()}
    for library in libraries:
        with suppress(metadata.PackageNotFoundError):
            versions[library] = metadata.version(library)
    return versions
