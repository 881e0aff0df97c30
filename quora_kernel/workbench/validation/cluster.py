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
from quora_kernel.runtime.digests import digest
from quora_kernel.runtime.errors import KernelError
from quora_kernel.runtime.output import replacing
from quora_kernel.runtime.workers import Worker, pickle_job, run_job
from quora_kernel.training.dispatch import epoch_job
from quora_kernel.training.fit import Epoch, Fit


def copy_of(path: Path) -> Path:
    """Where the worker that runs this keeps a prepared array."""
    from distributed import get_worker

    return Path(get_worker().local_directory, f"{digest(str(path))}.npy")


def remote_epoch(fit: Fit, progress: tuple[float, bytes], then_predict: bool) -> list[Epoch]:
    """The device is chosen here, since a cluster's machines may differ."""
    devices = usable_devices(fit.run, Clock())
    local = replace(fit, files={name: copy_of(path) for name, path in fit.files.items()})
    device = devices[fit.member.number % len(devices)]
    return epoch_job([local], [(0, *progress)], device, 1, then_predict=then_predict)


def run_with_arrays(job: bytes, paths: Sequence[Path], *contents: bytes) -> Any:
    for path, content in zip(paths, contents, strict=True):
        if not copy_of(path).exists():
            with replacing(copy_of(path)) as draft:
                draft.write_bytes(content)
    return run_job(job)


class ClusterWorker(Worker):
    def __init__(
        self, scratch: Path, client: Any, fits: Sequence[Fit], sent: dict[Path, Any]
    ) -> None:
        super().__init__(scratch)
        self.client, self.fits, self.sent = client, fits, sent

    def submit(self, job: object, **plain: Any) -> Future[Any]:
        """Each array is sent once. Dask then keeps it on the workers, and a job only names it."""
        ((place, *progress),) = plain["team"]  # validation stacks no models
        fit = replace(self.fits[place], epochs=[], checkpoint=b"")
        paths = list(dict.fromkeys(fit.files.values()))
        for path in paths:
            if path not in self.sent:
                self.sent[path] = self.client.scatter(path.read_bytes(), broadcast=True, hash=False)
        remote = pickle_job(partial(remote_epoch, fit, tuple(progress), plain["then_predict"]))
        future: Future[Any] = self.client.get_executor(pure=False).submit(
            run_with_arrays, remote, paths, *map(self.sent.get, paths)
        )
        return future


@contextmanager
def cluster_places(
    scheduler: str, scratch: Path, fits: Sequence[Fit]
) -> Iterator[dict[Worker, str]]:
    try:
        from distributed import Client
    except ImportError:
        raise KernelError(
            '--scheduler needs Dask: install this package with the extra "dask"'
        ) from None
    try:
        client = Client(scheduler)
    except ValueError as error:
        raise KernelError(f"{scheduler!r} is not a scheduler's address: {error}") from None
    with client:
        client.wait_for_workers(1)
        sent: dict[Path, Any] = {}
        yield {ClusterWorker(scratch, client, fits, sent): "cluster" for _ in client.nthreads()}
