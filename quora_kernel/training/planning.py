"""From a recipe to fits on workers: who trains where, the check before it, and what to do if a device fails."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np

from quora_kernel.data.embedding import embedding_width
from quora_kernel.data.preparation import Preparation
from quora_kernel.runtime.clock import Clock
from quora_kernel.runtime.errors import KernelError
from quora_kernel.runtime.run import Run
from quora_kernel.runtime.workers import Worker, pickle_job, result_of
from quora_kernel.settings import Recipe, RunSettings
from quora_kernel.training.check import check_method
from quora_kernel.training.dispatch import Dispatcher
from quora_kernel.training.ensemble import counted
from quora_kernel.training.fit import Fit, engine_for
from quora_kernel.training.pilot import add_pilots
from quora_kernel.training.stacking import MOST_STACKED, probe_stacking

SEEN_ROWS = (
    10_000  # training rows that are predicted too, to see whether the threshold suits the models
)
REHEARSAL_ROWS = 32_768  # to predict


def places_for(
    workers: Sequence[Worker], devices: Sequence[str], run: RunSettings, fits: int
) -> dict[Worker, str]:
    """A worker for each core or each GPU, but no more than there are fits."""
    if run.engine == "ragged" and devices[0] != "cpu":
        raise KernelError(
            'the ragged engine runs only on the CPU; set device to "cpu", or engine to "auto"'
        )
    places = ["cpu"] * len(workers) if devices[0] == "cpu" else devices[: run.gpus or None]
    return dict(zip(workers[:fits], places, strict=False))


@contextmanager
def checking(
    recipe: Recipe, folder: Path, places: Mapping[Worker, str], clock: Clock
) -> Iterator[None]:
    """Check each method while the body runs. Every worker does, since each has to compile its loops."""
    plain = replace(recipe.run, engine=recipe.run.engine.replace("stacked", "padded"))
    widths = {
        one.method.name: embedding_width(one, folder) for one in recipe.members() if not one.turn
    }
    methods, checks = [method for method in recipe.methods if method.name in widths], {}
    for method, device in product(methods, dict.fromkeys(["cpu", *places.values()])):
        job = pickle_job(
            partial(check_method, method, widths[method.name], *engine_for(plain, device), device)
        )
        for worker in (worker for worker, place in places.items() if device in ("cpu", place)):
            checks[method.name, device] = worker.submit(job)
    yield
    with clock.stage("check"):
        for (name, device), check in checks.items():
            try:
                warning = result_of(check, f"{name} fails its check on {device}: ", clock.check)
            except KernelError as error:
                if (
                    device == "cpu"
                ):  # after a failure on a GPU alone, the run may still get by on the CPU
                    raise
                warning = str(error)
            if warning:
                clock.log(f"WARNING: in {name}, {warning}")


def plan_fits(
    recipe: Recipe, preparation: Preparation, fold_of: np.ndarray, workers: int
) -> list[Fit]:
    """Each fit is to predict the test rows, and then some rows that were trained on."""
    labels, run, members = preparation.questions.labels, recipe.run, recipe.members()
    seen = np.random.default_rng(0).permutation(np.flatnonzero((fold_of == 0) | bool(run.folds)))[
        :SEEN_ROWS
    ]
    wanted = np.concatenate([np.arange(len(labels), len(preparation.questions.texts)), seen])
    if run.rehearse:  # enough to load every worker, and to time every method
        count = max(workers, len(recipe.methods))
        if run.engine == "stacked":
            count = MOST_STACKED * workers * len(recipe.methods)
        members, wanted = recipe.changed({"epochs": 1}).members()[:count], wanted[:REHEARSAL_ROWS]
    prepared = zip(members, preparation.prepare(members), strict=True)
    fits = [Fit(member, run, files, labels, fold_of, wanted) for member, files in prepared]
    if any(member.method.easy_below for member in members):
        add_pilots(fits, preparation.workers[:workers], preparation.clock)
    return fits


def train_ensemble(
    dispatcher: Dispatcher, workers: Sequence[Worker], run: Run
) -> Iterator[list[Fit]]:
    """Yields the fits that count, whenever they change. If none does, it tries a plainer engine, and then the CPU."""
    fits, before = dispatcher.fits, list[tuple[Fit, float]]()
    for worker in set(workers) - set(dispatcher.places):
        worker.close()
    if fits[0].run.engine == "stacked":
        probe_stacking(fits, dispatcher.places, dispatcher.cores, run.clock)
    for _ in dispatcher.train():
        if (now := [(fit, fit.epochs_done) for fit in counted(fits)]) != before:
            before = now
            yield counted(fits)
    stacked = fits[0].run.engine == "stacked"
    if not before and run.clock.left() > 0 and (stacked or run.devices != ["cpu"]):
        run.give_up(
            f"WARNING: no model could be trained; trying the {'padded engine' if stacked else 'CPU'}"
        )
        for fit in fits:
            fit.run, fit.state = replace(fit.run, engine="padded" if stacked else "auto"), "waiting"
            fit.epochs, fit.epochs_done, fit.checkpoint = [], 0, b""
        run.devices = run.devices if stacked else ["cpu"]
        dispatcher.places = places_for(workers, run.devices, fits[0].run, len(fits))
        yield from train_ensemble(dispatcher, workers, run)
