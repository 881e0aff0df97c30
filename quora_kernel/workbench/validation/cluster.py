"""A Dask cluster's workers, in the place of local ones."""

from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from quora_kernel.runtime.clock import Clock
from quora_kernel.runtime.devices import usable_devices
from quora_kernel.runtime.errors import KernelError
from quora_kernel.runtime.output import replacing
from quora_kernel.runtime.store import digest
from quora_kernel.runtime.workers import Worker, pickle_job, run_job
from quora_kernel.training.dispatch import epoch_job
from quora_kernel.training.fit import Epoch, Fit


def copy_of(path: Path) -> Path:
    """Where the worker that runs this keeps a prepared array."""
    from distributed import get_worker

    return Path(get_worker().local_directory, f"{digest(str(path))}.npy")


def remote_epoch(fits: Sequence[Fit], then_predict: bool) -> list[Epoch]:
    """The device is chosen here, since a cluster's machines may differ."""
    devices = usable_devices(fits[0].run, Clock())
    local = [replace(fit, files={name: copy_of(path) for name, path in fit.files.items()}) for fit in fits]
    return epoch_job(local, devices[fits[0].member.number % len(devices)], 1, then_predict=then_predict)


def run_with_arrays(job: bytes, paths: Sequence[Path], *contents: bytes) -> Any:
    for path, content in zip(paths, contents, strict=True):
        if not copy_of(path).exists():
            with replacing(copy_of(path)) as draft:
                draft.write_bytes(content)
    return run_job(job)


class ClusterWorker(Worker):
    def __init__(self, scratch: Path, client: Any, sent: dict[Path, Any]) -> None:
        super().__init__(scratch)
        self.client, self.sent = client, sent

    def submit(self, job: Any) -> Future[Any]:
        """Each array is sent once. Dask then keeps it on the workers, and a job only names it."""
        fits = job.args[0]
        paths = list(dict.fromkeys(path for fit in fits for path in fit.files.values()))
        for path in paths:
            if path not in self.sent:
                self.sent[path] = self.client.scatter(path.read_bytes(), broadcast=True, hash=False)
        remote = pickle_job(partial(remote_epoch, fits, job.keywords["then_predict"]))
        future: Future[Any] = self.client.get_executor(pure=False).submit(
            run_with_arrays, remote, paths, *map(self.sent.get, paths)
        )
        return future


@contextmanager
def cluster_places(scheduler: str, scratch: Path) -> Iterator[dict[Worker, str]]:
    try:
        from distributed import Client
    except ImportError:
        raise KernelError('--scheduler needs Dask: install this package with the extra "dask"') from None
    try:
        client = Client(scheduler)
    except ValueError as error:
        raise KernelError(f"{scheduler!r} is not a scheduler's address: {error}") from None
    with client:
        client.wait_for_workers(1)
        sent: dict[Path, Any] = {}
        yield {ClusterWorker(scratch, client, sent): "cluster" for _ in client.nthreads()}
