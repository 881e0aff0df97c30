"""Gives the fits' epochs to the workers, within the budget. The kernel and `cv` both train through this."""

import re
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from quora_kernel.runtime.clock import Clock
from quora_kernel.runtime.errors import KernelError
from quora_kernel.runtime.workers import Worker, pickle_job, result_of
from quora_kernel.training.fit import Epoch, Fit, settle_worker, train_epoch
from quora_kernel.training.stacking import stack_size, stack_with
from quora_kernel.training.thresholds import best_cut, log_loss

CAUTION = 1.05  # on estimates from measured rates
DEVICE_FAULT = re.compile(
    "CUDA error|cuDNN error"
)  # others are the model's own, and would follow it
Progress = list[
    tuple[int, float, bytes]
]  # some fits' places among all, their epochs done, and their checkpoints


def epoch_job(
    fits: Sequence[Fit], team: Progress, device: str, threads: int, **options: Any
) -> list[Epoch]:
    settle_worker(device, threads)
    fits = [
        replace(fits[place], epochs_done=done, checkpoint=checkpoint)
        for place, done, checkpoint in team
    ]
    return train_epoch(fits, device, **options)


def measured_costs(fits: Sequence[Fit]) -> dict[str, np.ndarray]:
    """For each method that has been timed, a worker's seconds for an epoch and for predicting all that is wanted."""
    costs = {}
    for name in dict.fromkeys(fit.member.method.name for fit in fits if fit.epochs):
        epochs = [
            epoch for fit in fits if fit.member.method.name == name for epoch in fit.epochs[-20:]
        ]
        predicting = [epoch.predict_seconds for epoch in epochs if epoch.wanted is not None]
        costs[name] = np.array(
            [np.mean([epoch.seconds for epoch in epochs]), np.mean(predicting or [0])]
        )
    return costs


@dataclass
class Dispatcher:
    fits: Sequence[Fit]
    places: dict[Worker, str]  # each worker's device
    cores: int
    clock: Clock
    give_up: Callable[[str], None]
    early: bool = True  # whether every epoch predicts, until a model has ended
    jobs: dict[Future[Any], tuple[Worker, list[Fit]]] = field(default_factory=dict)
    curves: list[dict[str, float]] = field(
        default_factory=list
    )  # a point for each epoch of each model
    faults: set[str] = field(default_factory=set)  # that have been shown in full

    def in_state(self, *states: str) -> list[Fit]:
        return [fit for fit in self.fits if fit.state in states]

    def next_fit(self, among: Sequence[Fit]) -> Fit | None:
        """Models finish as early as they can, one to a worker, and none starts that can't finish.

        But the last few would leave workers idle, so they start early and take turns with those under way.
        """
        costs, left, workers = measured_costs(self.fits), self.clock.left(), len(self.places)
        held_out = len(self.fits[0].held_out())
        slowest = np.max(
            [np.zeros(2), *costs.values()], 0
        )  # stands for a method that has not been timed

        def seconds(fit: Fit) -> float:
            validating = (fit.epochs_left() - 1) * held_out / (held_out + len(fit.wanted))
            return float(
                costs.get(fit.member.method.name, slowest) @ [fit.epochs_left(), 1 + validating]
            )

        resting = [fit for fit in among if fit.state == "training"]
        if not resting or len(self.in_state("waiting")) < workers:
            needed = (
                not resting
                and left > 0
                and not any(fit.epochs and fit.state != "diverged" for fit in self.fits)
            )
            under_way = sum(map(seconds, self.in_state("training")))
            for fit in (fit for fit in among if fit.state == "waiting"):
                if (
                    needed
                    or CAUTION * max(seconds(fit), (seconds(fit) + under_way) / workers) <= left
                ):
                    fit.state = "training"
                    return fit
        return max(resting, key=seconds, default=None)

    def hand_out(self, worker: Worker, job: bytes) -> None:
        free = [fit for fit in self.fits if not any(fit in team for _, team in self.jobs.values())]
        if not (fit := self.next_fit(free)):
            return
        team = [fit]
        if fit.run.engine == "stacked":
            team = stack_with(
                fit, free, stack_size(fit, self.fits, len(self.places)), self.next_fit
            )
        # Spare cores go by the model and not by the worker, since threads change a sum's last bits.
        each, spare = divmod(self.cores, len(self.places))
        place = {
            "device": self.places[worker],
            "threads": max(1, each + (fit.member.number <= spare)),
        }
        early = self.early and not self.in_state("finished", "stopped")
        due = early or fit.epochs_left() <= len(fit.member.method.epoch_weights)
        worker.counter.write_bytes(bytes(8))
        options = {"then_predict": due, "deadline": self.clock.deadline, "counter": worker.counter}
        progress = [(self.fits.index(one), one.epochs_done, one.checkpoint) for one in team]
        self.jobs[worker.submit(job, team=progress, **place, **options)] = worker, team

    def collect(self, future: Future[Any]) -> list[Fit]:
        worker, team = self.jobs.pop(future)
        try:
            epochs = result_of(future)
        except KernelError as error:
            fault, device = str(error), self.places[worker]
            worker.close()  # a CUDA fault spoils its process for good
            if device.startswith("cuda") and len(self.places) > 1 and DEVICE_FAULT.search(fault):
                del self.places[worker]
                self.give_up(f"{device} left out, and its models move to another GPU: {fault}")
                return []
            for fit in team:
                fit.state = "failed"
            self.give_up(
                f"{named(team)} left out: {fault.splitlines()[0] if fault in self.faults else fault}"
            )
            self.faults.add(fault)
            return team
        for fit, epoch in zip(team, epochs, strict=True):
            fit.add(epoch)
            self.report(fit, epoch)
        return team

    def report(self, fit: Fit, epoch: Epoch) -> None:
        if fit.state == "diverged":
            return self.give_up(f"{named([fit])} left out: diverged")
        method, point = (
            fit.member.method,
            {"model": fit.member.number, "epoch": fit.epochs_done, "loss": epoch.loss},
        )
        line = f"({method.name}): epoch {fit.epochs_done:.3g} of {method.epochs}, loss {epoch.loss:.4f}"
        if len(labels := fit.labels[fit.held_out()]):
            loss, best = log_loss(labels, epoch.held_out), best_cut(labels, epoch.held_out)[1]
            point |= {"held_out_loss": loss, "held_out_f1": best}
            line += f"; on fold {fit.member.fold}, loss {loss:.4f} and best F1 {best:.4f}"
        self.curves.append(point)
        self.clock.log(
            f"{named([fit])} {line}"
            + f"; {self.clock.left():,.0f} s left" * (self.clock.left() < 1e8)
        )
        if fit.state == "stopped" and not fit.run.rehearse:
            self.give_up(
                f"{named([fit])} stopped after {fit.epochs_done:.2f} epochs, to keep to the budget"
            )

    def train(self) -> Iterator[list[Fit]]:
        """Yields the fits that have just come further, or have failed."""
        rows, began, predicting = (
            len(self.fits[0].labels) - len(self.fits[0].held_out()),
            time.monotonic(),
            0.0,
        )
        changed, job = list[Fit](), pickle_job(partial(epoch_job, self.fits))
        with self.clock.progress(
            "training", rows * sum(fit.member.method.epochs for fit in self.fits)
        ) as show:
            while time.monotonic() < self.clock.cutoff:
                for worker in [
                    one
                    for one in self.places
                    if all(one is not busy for busy, _ in self.jobs.values())
                ]:
                    self.hand_out(
                        worker, job
                    )  # first, so that no worker waits while files are written
                if changed:
                    yield changed
                if not self.jobs:
                    break
                ended = wait(self.jobs, 0.25, FIRST_COMPLETED).done
                changed = [fit for future in ended for fit in self.collect(future)]
                timed = [fit.epochs[-1].predict_seconds for fit in changed if fit.state != "failed"]
                predicting += sum(timed) / len(self.places)
                self.clock.stage_seconds |= {
                    "train": time.monotonic() - began - predicting,
                    "predict": predicting,
                }
                shares = [
                    np.fromfile(worker.counter)[0] * len(team)
                    for worker, team in self.jobs.values()
                ]
                show(int(rows * (sum(fit.epochs_done for fit in self.fits) + sum(shares))))
        for state, what in (("training", "cut off"), ("waiting", "not started")):
            if fits := self.in_state(state):
                self.give_up(f"{named(fits)} {what}, to keep to the budget")


def named(fits: Sequence[Fit]) -> str:
    return f"model{'s' * (len(fits) > 1)} {', '.join(str(fit.member.number) for fit in fits)}"
