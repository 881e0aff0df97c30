"""Worker processes that can be started from a notebook cell, and that never outlive their parent."""

import math
import os
import pickle
import signal
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor, Future
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

from joblib import cpu_count
from joblib.externals.loky import ProcessPoolExecutor, process_executor
from joblib.externals.loky.backend import reduction, resource_tracker

THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")
Result = TypeVar("Result")


def allowed_cores(wanted: int) -> int:
    """joblib's count respects affinity masks and container quotas."""
    return wanted or int(cpu_count())


def set_up_worker(parent: int) -> None:
    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle
    # loky would take the buffers that training keeps for a leak, and start a worker that must compile anew.
    process_executor._MAX_MEMORY_LEAK_SIZE = math.inf
    threading.Thread(target=watch, daemon=True).start()


def run_pickled(job: bytes) -> Any:
    return pickle.loads(job)()


class WorkerProcess:
    """A pool of one, because a death fails every job of its pool. It starts with its first job.

    loky sends functions by value, which `spawn` can't do from a cell, and is safe after threads
    and CUDA, which `fork` is not.
    """

    def __init__(self, threads: int) -> None:
        self.environment = dict.fromkeys(THREAD_VARIABLES, str(threads))
        self.pool: ProcessPoolExecutor | None = None

    def submit(self, job: Callable[[], Result]) -> Future[Result]:
        # Pickled here, as two pools' threads would race for the first pickle of a numba function.
        pickled = bytes(reduction.dumps(job))
        try:
            self.pool = self.pool or ProcessPoolExecutor(
                max_workers=1, initializer=set_up_worker, initargs=(os.getpid(),), env=self.environment
            )
            future: Future[Result] = self.pool.submit(run_pickled, pickled)
        except BrokenExecutor:  # it died while idle, which need cost no job
            self.close()
            return self.submit(job)
        return future

    def close(self) -> None:
        """Kill the process. Another job would start a new one."""
        if self.pool:
            self.pool.shutdown(kill_workers=True)
        self.pool = None


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """A temporary folder that loky's tracker removes even if this process is killed."""
    with tempfile.TemporaryDirectory(prefix="quora-kernel-", ignore_cleanup_errors=True) as folder:
        resource_tracker.register(folder, "folder")
        try:
            yield Path(folder)
        finally:
            resource_tracker.unregister(folder, "folder")
