"""The processes that train, a job each at a time."""

import copyreg
import time
import traceback
from collections.abc import Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Future, wait
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import torch

from quora_kernel.runtime.store import Store
from quora_kernel.runtime.workers import WorkerProcess
from quora_kernel.settings import Member
from quora_kernel.training.dataset import DeviceArrays
from quora_kernel.training.hardware import settle_worker
from quora_kernel.training.loop import Epoch, Task, train_epoch
from quora_kernel.training.schedule import Team

WORKER_DIED = "its worker died, perhaps for lack of memory"

# A script's functions go to the workers by value, with the modules that they name. This one needs help.
copyreg.pickle(type(torch.ops), lambda _: (getattr, (torch, "ops")))


@dataclass(frozen=True)
class Failure:
    cause: str
    frames: Sequence[tuple[str | None, int, str]] = ()  # file, line and function; no file stands for the script

    @staticmethod
    def of(error: Exception) -> "Failure":
        frames = [
            (
                None if frame.f_globals.get("__name__") == "__main__" else frame.f_code.co_filename,
                line,
                frame.f_code.co_name,
            )
            for frame, line in traceback.walk_tb(error.__traceback__)
        ]
        return Failure(f"{type(error).__name__}: {error}", frames)

    def describe(self, script: str) -> str:
        """Functions that were sent by value have lost their file, so the parent names it."""
        frames = [traceback.FrameSummary(file or script, line, name) for file, line, name in self.frames]
        return "".join([self.cause, "\n", *traceback.format_list(frames)]).rstrip()


def epoch_job(
    task: Task, store: Store, members: list[Member], epoch: int, checkpoints: Sequence[bytes | None],
    then_predict: bool, device: str, threads: int, counter_file: Path,
) -> Epoch | Failure:  # fmt: skip
    try:
        settle_worker(device, threads)
        counter = np.memmap(counter_file, np.int64)
        return train_epoch(task, DeviceArrays(store, device), members, epoch, checkpoints, then_predict, counter.fill)
    except Exception as error:
        return Failure.of(error)


class Worker:
    def __init__(self, device: str, threads: int, counter_file: Path) -> None:
        self.device, self.counter_file = device, counter_file
        self.rows_done = np.memmap(counter_file, np.int64, "w+", shape=1)  # of the job in hand
        self.process = WorkerProcess(threads)


class Crew:
    def __init__(self, places: Sequence[str], cores: int, scratch: Path) -> None:
        self.cores = cores
        self.workers = [
            Worker(device, -(-cores // len(places)), scratch / f"rows-{index}") for index, device in enumerate(places)
        ]
        self.idle = list(self.workers)
        self.jobs: dict[Future[Epoch | Failure], tuple[Worker, Team, float]] = {}

    def busy(self) -> list[Team]:
        return [team for _, team, _ in self.jobs.values()]

    def rows_under_way(self) -> int:
        return sum(int(worker.rows_done[0]) * len(team.members) for worker, team, _ in self.jobs.values())

    def submit(self, task: Task, store: Store, team: Team, then_predict: bool) -> None:
        worker = self.idle.pop(0)
        worker.rows_done.fill(0)
        # Spare cores go by the model and not by the worker, since threads change a sum's last bits.
        each, spare = divmod(self.cores, len(self.workers))
        threads = max(1, each + (team.members[0].number <= spare))
        work = (task, store, team.members, int(team.epochs_done), team.checkpoints, then_predict)
        future = worker.process.submit(partial(epoch_job, *work, worker.device, threads, worker.counter_file))
        self.jobs[future] = worker, team, time.monotonic()

    def collect(self, timeout: float) -> Iterator[tuple[Team, Epoch | Failure, float]]:
        """The jobs that end within `timeout`, each with the seconds since it was given out."""
        for future in wait(self.jobs, timeout, FIRST_COMPLETED).done:
            worker, team, began = self.jobs.pop(future)
            try:
                result = future.result()
            except BrokenExecutor:
                result = Failure(WORKER_DIED)
            if isinstance(result, Failure):
                worker.process.close()  # a CUDA fault spoils its process for good
            self.idle.append(worker)
            yield team, result, time.monotonic() - began

    def close(self) -> None:
        for worker in self.workers:
            worker.process.close()
