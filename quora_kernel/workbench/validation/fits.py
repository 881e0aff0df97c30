"""Trains every model of every fold, once: a fit that is saved is not made again."""

import json
import linecache
import math
import multiprocessing
import os
from collections.abc import Hashable, Iterator, Mapping, Sequence
from concurrent.futures import BrokenExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from joblib import Parallel, delayed, parallel_config
from sklearn.model_selection import StratifiedKFold

import quora_kernel
from quora_kernel.runtime.clock import Clock
from quora_kernel.runtime.errors import KernelError
from quora_kernel.runtime.options import option_values
from quora_kernel.runtime.output import replacing, write_json
from quora_kernel.runtime.store import Store, digest
from quora_kernel.runtime.workers import set_up_worker
from quora_kernel.settings import Member, RunSettings
from quora_kernel.training.dataset import DeviceArrays, arrays_of
from quora_kernel.training.hardware import choose_hardware, settle_worker
from quora_kernel.training.loop import Task, train_epoch


@dataclass(frozen=True)
class Fit:
    member: Member
    run: RunSettings
    fold: int
    store: Store
    path: Path  # of its predictions


def assign_folds(labels: np.ndarray, folds: int) -> np.ndarray:
    """Each row's fold. It depends on the labels alone, so that any two runs are paired."""
    rarer = int(np.bincount(labels).min())
    if not 2 <= folds <= rarer:
        raise KernelError(f"folds must be at least 2, and at most the {rarer} rows of the rarer class, not {folds}")
    fold_of = np.empty(len(labels), int)
    for fold, (_, rows) in enumerate(StratifiedKFold(folds, shuffle=True, random_state=0).split(labels, labels)):
        fold_of[rows] = fold
    return fold_of


def training_code() -> str:
    """Recipes and the workbench are left out: what they decide reaches a fit as settings."""
    root = Path(quora_kernel.__file__).parent
    files = [path for path in root.rglob("*.py") if path.relative_to(root).parts[0] not in ("recipes", "workbench")]
    return digest(*(path.read_bytes() for path in [*sorted(files), Path(__file__)]))


def fit_name(member: Member, run: RunSettings, fold: int, common: str) -> str:
    """A digest of all that could change the fit's predictions. `common` stands for the data and the code."""
    network = member.method.network
    source = "".join(linecache.getlines(network.forward.__code__.co_filename))  # type: ignore[attr-defined]
    settings = option_values(member.method) | {"weight": None}
    choices = (
        network.__qualname__,
        settings,
        arrays_of(member),
        member.seed,
        fold,
        run.device,
        run.engine,
        run.precision,
    )
    return digest(common, source, repr(choices))


def fit_member(
    fit: Fit, arrays: Mapping[Hashable, np.ndarray], labels: np.ndarray, fold_of: np.ndarray, turn: int
) -> tuple[Fit, np.ndarray, float]:
    """The fit, its fold's probabilities after each epoch, and the seconds that training took."""
    hardware = choose_hardware(fit.run, Clock(math.inf))  # here, since a cluster's machines may differ
    device = hardware.places[turn % len(hardware.places)]
    if multiprocessing.parent_process():  # given one worker, joblib runs the fits in the caller's own process
        settle_worker(device, threads=1)
    engine = "padded" if hardware.engine == "stacked" else hardware.engine  # a fit is one model
    rows = np.flatnonzero(fold_of != fit.fold), np.flatnonzero(fold_of == fit.fold)
    task, on_device = Task(labels, *rows, engine, hardware.dtype), DeviceArrays(arrays, device)
    checkpoints: Sequence[bytes | None] = [None]
    probabilities, seconds = [], 0.0
    for number in range(fit.member.method.epochs):
        epoch = train_epoch(task, on_device, [fit.member], number, checkpoints, then_predict=True)
        if math.isnan(epoch.losses[0]):
            raise KernelError(f"model {fit.member.number} diverged in fold {fit.fold + 1}, epoch {number + 1}")
        checkpoints = epoch.checkpoints
        probabilities += epoch.probabilities
        seconds += epoch.row_seconds * len(task.train_rows)
    return fit, np.array(probabilities), seconds


def save_fit(path: Path, rows: np.ndarray, probabilities: np.ndarray, seconds: float) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    write_json(path.with_suffix(".json"), {"train_seconds": round(seconds, 3)})
    table = pd.DataFrame({"row": rows} | {f"epoch_{number}": values for number, values in enumerate(probabilities, 1)})
    with replacing(path) as draft:  # last, since it marks the fit as done
        table.to_csv(draft, index=False)


def load_fit(path: Path, rows: np.ndarray) -> tuple[np.ndarray, float]:
    """(epochs, rows) probabilities, and the seconds that training took."""
    try:
        table = pd.read_csv(path, index_col="row", dtype={"row": int})
        probabilities = table.to_numpy(np.float32).T
        if not np.array_equal(table.index, rows) or np.isnan(probabilities).any():
            raise ValueError("its rows are not those of its fold")
        return probabilities, json.loads(path.with_suffix(".json").read_text())["train_seconds"]
    except (ValueError, KeyError, FileNotFoundError) as error:
        raise KernelError(f"{path}: damaged ({str(error).strip()}); delete it, and it is fitted again") from None


@contextmanager
def workers_for(scheduler: str | None, count: int) -> Iterator[None]:
    if not scheduler:
        starting = {"initializer": set_up_worker, "initargs": (os.getpid(),)}
        with parallel_config("loky", n_jobs=count, inner_max_num_threads=1, **starting):
            yield
        return
    try:
        from distributed import Client
        from joblib._dask import DaskDistributedBackend
    except ImportError:
        raise KernelError('--scheduler needs Dask: install this package with the extra "dask"') from None
    try:
        client = Client(scheduler)
    except ValueError as error:
        raise KernelError(f"{scheduler!r} is not a scheduler's address: {error}") from None

    class AlwaysRemote(DaskDistributedBackend):  # type: ignore[misc]
        def effective_n_jobs(self, n_jobs: int) -> int:
            return max(int(super().effective_n_jobs(n_jobs)), 2)  # given one thread, joblib would run the fits here

    with client, parallel_config(AlwaysRemote(client=client), n_jobs=-1):
        yield


def run_fits(fits: Sequence[Fit], labels: np.ndarray, fold_of: np.ndarray, clock: Clock) -> None:
    """Within `workers_for`."""
    to_do = list({fit.path: fit for fit in fits if not fit.path.exists()}.values())
    clock.log(f"{len(to_do)} fits to make; {len(fits) - len(to_do)} are saved already")
    jobs = (
        delayed(fit_member)(fit, {key: fit.store[key] for key in arrays_of(fit.member)}, labels, fold_of, turn)
        for turn, fit in enumerate(to_do)
    )
    try:
        results = Parallel(return_as="generator_unordered", batch_size=1)(jobs)
        for done, (fit, probabilities, seconds) in enumerate(results, 1):
            save_fit(fit.path, np.flatnonzero(fold_of == fit.fold), probabilities, seconds)
            name = f"{fit.member.method.name}, fold {fit.fold + 1}, model {fit.member.number}"
            clock.log(f"fit {done} of {len(to_do)} ({name}): {seconds:.1f} s of training")
    except BrokenExecutor:
        raise KernelError(
            "a worker died, perhaps for lack of memory; run again to resume, with fewer `cores`"
        ) from None
