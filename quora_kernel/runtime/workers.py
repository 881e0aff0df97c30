"""Worker processes that can be started from a notebook's cell, and never outlive their parent."""

import marshal
import os
import pickle
import shutil
import signal
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import cached_property, lru_cache
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from joblib.externals.loky.backend import get_context, reduction

from quora_kernel.runtime.errors import KernelError, is_library

ONE_THREAD = {f"{library}_NUM_THREADS": "1" for library in ("OMP", "MKL", "OPENBLAS")}
Failure = tuple[str, list[tuple[str, int | None, str]]]  # a message, and the calls that led to it


def pickle_job(job: object) -> bytes:
    """A script's functions go by value, with what they name. Some kinds of thing need help."""
    reducers: dict[type, Callable[[Any], object]] = {
        type(pickle_job.__code__): lambda code: (marshal.loads, (marshal.dumps(code),)),
        type(sys.modules["torch.ops"]): lambda _: (getattr, (torch, "ops")),
        type(lru_cache(len)): lambda one: (lru_cache(**one.cache_parameters()), (one.__wrapped__,)),
        cached_property: lambda one: (cached_property, (one.func,), {"attrname": one.attrname}),
    }
    alias = sys.modules.pop("__mp_main__")  # or pickle would look for SciPy's functions there
    try:
        return bytes(reduction.dumps(job, reducers))
    finally:
        sys.modules["__mp_main__"] = alias


def attempt(job: Callable[..., object], /, **arguments: Any) -> tuple[Any, Failure | None]:
    try:
        return job(**arguments), None
    except KernelError as error:
        message = str(error)
        cause = error.__cause__
    except Exception as error:
        message = f"{type(error).__name__}: {error}"
        cause = error
    frames = traceback.extract_tb(cause.__traceback__ if cause else None)[1:]
    calls = [(one.filename, one.lineno, one.name) for one in frames if not is_library(one.filename)]
    return None, (message, calls[-6:])


def error_from(failure: Failure, prefix: str = "") -> KernelError:
    """Source lines are looked up here, since a worker can't see a notebook's cells."""
    message, calls = failure
    lines = traceback.format_list([traceback.FrameSummary(*call) for call in calls])
    return KernelError(f"{prefix}{message}\n{''.join(lines)}".rstrip())


def result_of(future: Future[Any], prefix: str = "", tick: Callable[[], None] | None = None) -> Any:
    while tick and not wait([future], timeout=0.2).done:
        tick()
    result, failure = future.result()
    if failure:
        raise error_from(failure, prefix)
    return result


def serve(jobs: Connection, lifeline: Connection, scratch: Path) -> None:
    """A worker's whole life. It keeps its last job, which may be called again."""

    def leave_with_parent() -> None:
        lifeline.poll(None)  # nothing is sent, so this returns when the parent ends
        shutil.rmtree(scratch, ignore_errors=True)
        os._exit(1)

    threading.Thread(target=leave_with_parent).start()
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle
    unpickled = lru_cache(1)(pickle.loads)

    def call(job: bytes, arguments: dict[str, Any]) -> bytes:
        return pickle_job((unpickled(job)(**arguments), None))

    job = b""
    with suppress(EOFError, ConnectionError):
        while True:
            new_job, arguments = jobs.recv()
            if new_job:
                job = new_job
                unpickled.cache_clear()
            reply, failure = attempt(call, job=job, arguments=arguments)
            jobs.send_bytes(reply or pickle.dumps((None, failure)))


def exchange(connection: Connection, message: object) -> Any:
    try:
        connection.send(message)
        return connection.recv()
    except (EOFError, OSError):
        return None, ("its worker died, perhaps for lack of memory", [])


class Worker:
    """One process, which is never recycled, so that a model can stay in it.

    loky starts it, since `spawn` does not work from a cell, and `fork` is unsafe after CUDA.
    """

    def __init__(self, scratch: Path) -> None:
        self.scratch = scratch
        self.counter = scratch / f"done-{id(self)}"  # a file in which a job tells its progress
        self.process: Any = None
        self.job: object = None  # that the process holds

    def is_running(self) -> bool:
        return bool(self.process and self.process.is_alive())

    def start(self) -> None:
        if self.is_running():
            return
        self.close()
        self.connection, jobs = Pipe()
        lifeline, self.lifeline = Pipe(duplex=False)
        self.courier = ThreadPoolExecutor(1)
        arguments = jobs, lifeline, self.scratch
        process = get_context("loky").Process(target=serve, args=arguments, env=ONE_THREAD)
        process.start()
        self.process = process
        jobs.close()

    def submit(self, job: Callable[..., object], **arguments: Any) -> Future[Any]:
        """The same job twice in a row is sent once, and keeps its state in the worker."""
        self.start()
        pickled = b"" if job is self.job else pickle_job(job)
        self.job = job
        return self.courier.submit(exchange, self.connection, (pickled, arguments))

    def close(self) -> None:
        """Kill the process. Another job would start a new one."""
        if self.process:
            self.process.terminate()
            self.process.join()
            self.courier.shutdown()
        self.process = self.job = None


@contextmanager
def scratch_folder() -> Iterator[Path]:
    with TemporaryDirectory(prefix="quora-kernel-", ignore_cleanup_errors=True) as folder:
        yield Path(folder)


@contextmanager
def start_workers(count: int) -> Iterator[list[Worker]]:
    """They share a scratch folder, which they remove if this process is killed."""
    with scratch_folder() as scratch, ExitStack() as stack:
        yield [stack.enter_context(closing(Worker(scratch))) for _ in range(count)]
