"""A Dask cluster's workers, in the place of local ones."""

import math
import pickle
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

lazy import distributed

from quora_kernel.runtime.clock import Clock
from quora_kernel.runtime.devices import usable_devices
from quora_kernel.runtime.digests import digest
from quora_kernel.runtime.errors import KernelError
from quora_kernel.runtime.output import replacing
from quora_kernel.runtime.workers import Worker, attempt, pickle_job
from quora_kernel.training.trainer import Trainer


def remote_epoch(pickled_fit: bytes, predicts: bool, progress: Any, *contents: bytes) -> Any:
    """The device is chosen here, since a cluster's machines may differ."""
    fit = pickle.loads(pickled_fit)
    copies = {}
    for (name, path), content in zip(fit.files.items(), contents, strict=True):
        copies[name] = Path(distributed.get_worker().local_directory, digest(str(path)))
        if not copies[name].exists():
            with replacing(copies[name]) as draft:
                draft.write_bytes(content)
    devices = usable_devices(fit.run, Clock())
    device = devices[fit.member.number % len(devices)]
    trainer = Trainer([replace(fit, files=copies)], math.inf)
    return attempt(trainer, predicts=predicts, new_fit=(0, *progress, device, 1, None))


class ClusterWorker(Worker):
    """It is never running, so every epoch starts from its checkpoint."""

    def __init__(self, scratch: Path, client: Any, sent: dict[Path, Any]) -> None:
        super().__init__(scratch)
        self.client = client
        self.sent = sent

    def submit(self, job: Any, **arguments: Any) -> Future[Any]:
        """Each array is sent once. Dask then keeps it on the workers, and a job only names it."""
        place, *progress = arguments["new_fit"][:3]
        fit = job.fits[place]
        for path in set(fit.files.values()) - self.sent.keys():
            self.sent[path] = self.client.scatter(path.read_bytes(), broadcast=True, hash=False)
        contents = map(self.sent.get, fit.files.values())
        future: Future[Any] = self.client.get_executor(pure=False).submit(
            remote_epoch, pickle_job(fit), arguments["predicts"], progress, *contents
        )
        return future


@contextmanager
def cluster_places(scheduler: str, scratch: Path) -> Iterator[dict[Worker, str]]:
    if not find_spec("distributed"):
        raise KernelError('--scheduler needs Dask: install this package with the extra "dask"')
    try:
        client = distributed.Client(scheduler)
    except ValueError as error:
        raise KernelError(f"{scheduler!r} is not a scheduler's address: {error}") from None
    with client:
        client.wait_for_workers(1)
        sent: dict[Path, Any] = {}
        yield {ClusterWorker(scratch, client, sent): "cpu" for _ in client.nthreads()}
