"""Gives the models to the workers, within the budget. The kernel and `cv` both train by this."""

import re
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from quora_kernel.runtime.clock import Clock
from quora_kernel.runtime.errors import KernelError
from quora_kernel.runtime.workers import Worker, result_of
from quora_kernel.training.fit import Epoch, Fit
from quora_kernel.training.trainer import Trainer

CAUTION = 1.05  # on estimates from measured rates
DEVICE_FAULT = re.compile("CUDA error|cuDNN error")  # other errors would follow their model


def named(fits: Sequence[Fit]) -> str:
    numbers = ", ".join(str(fit.member.number) for fit in fits)
    return f"models {numbers}" if len(fits) > 1 else f"model {numbers}"


def measured_costs(fits: Sequence[Fit]) -> dict[str, np.ndarray]:
    """For each method that has been timed, a worker's seconds for an epoch and for predicting."""
    timed: dict[str, list[Epoch]] = {}
    for fit in fits:
        if fit.epochs:
            timed.setdefault(fit.member.method.name, []).extend(fit.epochs[-20:])
    costs = {}
    for name, epochs in timed.items():
        predicting = [epoch.predict_seconds for epoch in epochs if epoch.wanted is not None]
        training = [epoch.seconds for epoch in epochs]
        costs[name] = np.array([np.mean(training), np.mean(predicting or [0])])
    return costs


@dataclass
class Dispatcher:
    fits: Sequence[Fit]
    places: dict[Worker, str]  # each worker's device
    cores: int
    clock: Clock
    give_up: Callable[[str], None]
    early: bool = True  # whether every epoch predicts, until a network has ended
    jobs: dict[Future[Any], Worker] = field(default_factory=dict)
    held: dict[Worker, Fit] = field(default_factory=dict)  # the model that each worker has
    barred: set[tuple[str, str]] = field(default_factory=set)  # a method, and a GPU that failed it
    curves: list[dict[str, float]] = field(default_factory=list)  # each epoch of each model
    faults: set[str] = field(default_factory=set)  # that have been shown in full

    def in_state(self, *states: str) -> list[Fit]:
        return [fit for fit in self.fits if fit.state in states]

    def devices_for(self, fit: Fit) -> list[str]:
        """One for each worker that may have it. A classifier would only keep a GPU idle."""
        gpus = [device for device in self.places.values() if device != "cpu"]
        if gpus and fit.is_network():
            return [one for one in gpus if (fit.member.method.name, one) not in self.barred]
        return [device for device in self.places.values() if device == "cpu"]

    def next_fit(self, worker: Worker) -> Fit | None:
        """A model stays in its worker until it ends, and none starts that can't finish.

        But the last few would leave workers idle, so they start early and all take turns.
        """
        suited = [fit for fit in self.fits if self.places[worker] in self.devices_for(fit)]
        waiting = [fit for fit in suited if fit.state == "waiting"]
        training = [fit for fit in suited if fit.state == "training"]
        busy = [self.held[one] for one in self.jobs.values()]
        resting = [fit for fit in training if fit not in busy]
        workers = max((len(self.devices_for(fit)) for fit in suited), default=1)
        costs = measured_costs(suited)
        slowest = np.max([np.zeros(2), *costs.values()], 0)  # stands for a method not yet timed
        held_out = len(self.fits[0].held_out())

        def seconds(fit: Fit) -> float:
            validating = (fit.epochs_left() - 1) * held_out / max(held_out + len(fit.wanted), 1)
            amounts = [fit.epochs_left(), 1 + validating]
            return float(costs.get(fit.member.method.name, slowest) @ amounts)

        if not resting or len(waiting) < workers:
            left = self.clock.left()
            has_any = any(fit.epochs and fit.state != "diverged" for fit in suited)
            under_way = sum(map(seconds, training))
            for fit in waiting:
                needed = CAUTION * max(seconds(fit), (seconds(fit) + under_way) / workers)
                if needed <= left or (left > 0 and not resting and not has_any):
                    return fit
        own = self.held.get(worker)
        if own in resting and len(training) <= workers:
            return own
        return max(resting, key=lambda fit: (seconds(fit), fit is own), default=None)

    def hand_out(self, worker: Worker, trainer: Trainer) -> None:
        fit = self.next_fit(worker)
        if not fit:
            return
        fit.state = "training"
        new_fit: tuple[Any, ...] = ()
        if self.held.get(worker) is not fit or not worker.is_running():
            # Spare cores go by the model, not the worker, as threads change a sum's last bits.
            each, spare = divmod(self.cores, len(self.places))
            threads = each + 1 if fit.member.number <= spare else max(each, 1)
            progress = self.fits.index(fit), fit.epochs_done, fit.checkpoint
            new_fit = *progress, self.places[worker], threads, worker.counter
            worker.counter.write_bytes(bytes(8))
            self.held = {one: own for one, own in self.held.items() if own is not fit}
            self.held[worker] = fit
        ended = [one for one in self.in_state("finished", "stopped") if one.is_network()]
        is_last = fit.epochs_left() <= len(fit.member.method.epoch_weights)
        predicts = is_last or (self.early and not ended)
        self.jobs[worker.submit(trainer, predicts=predicts, new_fit=new_fit)] = worker

    def collect(self, future: Future[Any]) -> Fit:
        worker = self.jobs.pop(future)
        fit = self.held[worker]
        try:
            fit.add(result_of(future))
        except KernelError as error:
            worker.close()  # a CUDA fault spoils its process for good
            self.recover(fit, self.places[worker], str(error))
        else:
            self.report(fit)
        return fit

    def recover(self, fit: Fit, device: str, fault: str) -> None:
        """The GPU may be at fault, or the network. So only that network does without the GPU."""
        name = fit.member.method.name
        if device != "cpu" and len(self.devices_for(fit)) > 1 and DEVICE_FAULT.search(fault):
            self.barred.add((name, device))
            is_blend = any(one.member.method.name != name for one in self.fits)
            what = f"{device} left out of {name}" if is_blend else f"{device} left out"
            self.give_up(f"{what}, and its models move to another GPU: {fault}")
            return
        fit.state = "failed"
        shown = fault.splitlines()[0] if fault in self.faults else fault
        self.give_up(f"{named([fit])} left out: {shown}")
        self.faults.add(fault)

    def report(self, fit: Fit) -> None:
        if fit.state == "diverged":
            return self.give_up(f"{named([fit])} left out: diverged")
        member = fit.member
        epoch = fit.epochs[-1]
        point = {"model": member.number, "epoch": fit.epochs_done, "loss": epoch.loss}
        line = f"{named([fit])} ({member.method.name}): "
        line += f"epoch {fit.epochs_done:.3g} of {member.method.epochs}, loss {epoch.loss:.4f}"
        if len(epoch.held_out):
            scores = fit.task.scores(fit.labels[fit.held_out()], epoch.held_out)
            point |= {f"held_out_{name.split()[-1].lower()}": one for name, one in scores.items()}
            listed = " and ".join(f"{name} {score:.4f}" for name, score in scores.items())
            line += f"; on fold {member.fold}, {listed}"
        if self.clock.left() < 1e8:
            line += f"; {self.clock.left():,.0f} s left"
        self.curves.append(point)
        self.clock.log(line)
        if fit.state == "stopped" and fit.step_limit == np.inf:
            stopped = f"{named([fit])} stopped after {fit.epochs_done:.2f} epochs"
            self.give_up(f"{stopped}, to keep to the budget")

    def train(self) -> Iterator[list[Fit]]:
        """Yields the fits that have just come further, or have failed."""
        clock = self.clock
        trainer = Trainer(self.fits, clock.deadline)
        rows = len(self.fits[0].training_rows())
        epochs = sum(fit.member.method.epochs for fit in self.fits)
        began = time.monotonic()
        predicting = 0.0
        changed: list[Fit] = []
        with clock.progress("training", rows * epochs) as show:
            while time.monotonic() < clock.cutoff:
                # Before files are written, so that no worker waits. One with a model goes first.
                idle = [worker for worker in self.places if worker not in self.jobs.values()]
                training = self.in_state("training")
                for worker in sorted(idle, key=lambda one: self.held.get(one) not in training):
                    self.hand_out(worker, trainer)
                if changed:
                    yield changed
                if not self.jobs:
                    break
                ended = wait(self.jobs, 0.25, FIRST_COMPLETED).done
                changed = [self.collect(future) for future in ended]
                timed = [fit.epochs[-1].predict_seconds for fit in changed if fit.epochs]
                predicting += sum(timed) / len(self.places)
                clock.stage_seconds["train"] = time.monotonic() - began - predicting
                clock.stage_seconds["predict"] = predicting
                shares = [np.fromfile(worker.counter)[0] for worker in self.jobs.values()]
                show(int(rows * (sum(fit.epochs_done for fit in self.fits) + sum(shares))))
        for state, what in (("training", "cut off"), ("waiting", "not started")):
            if fits := self.in_state(state):
                self.give_up(f"{named(fits)} {what}, to keep to the budget")
