"""Runs a command and watches its memory."""

import subprocess
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

SAMPLE_SECONDS = 1.0  # reading a process's memory map takes its time too


def family_memory(process: psutil.Process) -> int:
    """Bytes. PSS counts a page that processes share once; only Linux has it."""
    total = 0
    with suppress(psutil.Error):
        for relative in [process, *process.children(recursive=True)]:
            with suppress(psutil.Error):
                memory = relative.memory_full_info()
                total += getattr(memory, "pss", memory.rss)
    return total


def run_measured(command: Sequence[str | Path], **options: Any) -> tuple[int, int]:
    """The exit status, and the peak memory of the command and all its children together."""
    peak = 0
    with subprocess.Popen(command, **options) as child:
        try:
            process = psutil.Process(child.pid)
            while child.returncode is None:
                peak = max(peak, family_memory(process))
                with suppress(subprocess.TimeoutExpired):
                    child.wait(SAMPLE_SECONDS)
        finally:
            child.kill()
    return child.wait(), peak
