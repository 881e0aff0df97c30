"""Worker processes that can be started from a notebook cell, and that never outlive their parent."""

import gc
import marshal
import os
import pickle
import shutil
import signal
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor, Future, wait
from contextlib import ExitStack, closing, contextmanager
from functools import cached_property, lru_cache, partial
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from tempfile import TemporaryDirectory
from types import CodeType
from typing import Any

import torch
from joblib.externals import loky
from joblib.externals.loky.backend import reduction

from quora_kernel.runtime.errors import KernelError, is_library

ONE_THREAD = {
    f"{library}_NUM_THREADS": "1" for library in ("OMP", "MKL", "OPENBLAS")
}  # a job may ask for more
scratch_directory = partial(TemporaryDirectory, prefix="quora-kernel-", ignore_cleanup_errors=True)


def pickle_job(job: Callable[..., object]) -> bytes:
    """A script's functions go by value, with what they name. These kinds of thing need help with that."""
    reducers: dict[type, Callable[[Any], object]] = {
        CodeType: lambda code: (
            marshal.loads,
            (marshal.dumps(code),),
        ),  # keeps its file's name, for tracebacks
        cached_property: lambda cached: (
            cached_property,
            (cached.func,),
            {"attrname": cached.attrname},
        ),
        type(torch.ops): lambda _: (getattr, (torch, "ops")),
        type(lru_cache(len)): lambda cached: (
            lru_cache(**cached.cache_parameters()),
            (cached.__wrapped__,),
        ),
    }
    alias = sys.modules.pop(
        "__mp_main__"
    )  # or pickle would look there for a function of SciPy's that we imported
    try:
        return bytes(reduction.dumps(job, reducers))
    finally:
        sys.modules["__mp_main__"] = alias


def run_job(job: bytes, **plain: Any) -> tuple[Any, str, list[tuple[str, int | None, str]]]:
    """The job's result; or else its error, and the file, line and function of each call that led there."""
    try:
        return pickle.loads(job)(**plain), "", []
    except KernelError as error:
        return None, str(error), []
    except Exception as error:
        frames = [
            frame
            for frame in traceback.extract_tb(error.__traceback__)
            if not is_library(frame.filename)
        ]
        calls = [(frame.filename, frame.lineno, frame.name) for frame in frames[1:][-6:]]
        return None, f"{type(error).__name__}: {error}", calls


def result_of(
    future: Future[Any], prefix: str = "", tick: Callable[[], None] = lambda: None
) -> Any:
    """Waits for a job. Source lines are looked up here, since a worker can't see a notebook's cells."""
    while not wait([future], timeout=0.2).done:
        tick()
    try:
        result, error, frames = future.result()
    except BrokenExecutor:
        raise KernelError(f"{prefix}its worker died, perhaps for lack of memory") from None
    if error:
        calls = traceback.format_list([traceback.FrameSummary(*frame) for frame in frames])
        raise KernelError("".join([prefix, error, "\n", *calls]).rstrip())
    return result


def set_up_worker(lifeline: Connection, scratch: Path) -> None:
    def watch() -> None:
        try:
            lifeline.recv()  # nothing is sent, so this ends when the parent does
        finally:
            shutil.rmtree(scratch, ignore_errors=True)
            os._exit(1)

    gc.set_threshold(
        1_000_000
    )  # collecting as often as usual is a fifth of the time to import and compile
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle
    # loky would stop to look for leaks, take training's buffers for one, and start a worker that must compile anew.
    loky.process_executor._get_memory_usage = lambda *_, **__: 0
    threading.Thread(target=watch, daemon=True).start()


class Worker:
    """A pool of one process, because a death fails every job of its pool. It starts with its first job.

    loky sends functions by value, which `spawn` can't do from a cell, and is safe after threads
    and CUDA, which `fork` is not.
    """

    def __init__(self, scratch: Path) -> None:
        self.scratch, self.lifeline = scratch, Pipe(duplex=False)
        self.counter = (
            scratch / f"done-{id(self)}"
        )  # a file in which its job can tell how far it has come
        self.pool: loky.ProcessPoolExecutor | None = None

    def submit(self, job: Callable[..., object] | bytes, **plain: Any) -> Future[Any]:
        """A job that recurs is best pickled once, and given what varies as `plain` arguments, with no code in them."""
        start = {
            "initializer": set_up_worker,
            "initargs": (self.lifeline[0], self.scratch),
            "env": ONE_THREAD,
        }
        self.pool = self.pool or loky.ProcessPoolExecutor(max_workers=1, **start)
        try:
            return self.pool.submit(
                run_job, job if isinstance(job, bytes) else pickle_job(job), **plain
            )  # type: ignore[no-any-return]
        except BrokenExecutor:  # it died while idle, which need cost no job
            self.close()
            return self.submit(job, **plain)

    def close(self) -> None:
        """Kill the process. Another job would start a new one."""
        if self.pool:
            self.pool.shutdown(kill_workers=True)
        self.pool = None


@contextmanager
def start_workers(count: int) -> Iterator[list[Worker]]:
    """They share a scratch folder, which they remove if this process is killed."""
    with scratch_directory() as scratch, ExitStack() as stack:
        yield [stack.enter_context(closing(Worker(Path(scratch)))) for _ in range(count)]


@contextmanager
def scratch_folder() -> Iterator[Path]:
    with scratch_directory() as folder:
        yield Path(folder)
