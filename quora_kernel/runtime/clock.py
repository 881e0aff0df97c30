"""The time budget, and where the time went."""

import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from tqdm import tqdm

from quora_kernel.runtime.errors import KernelError


def safety_margin(budget_seconds: float) -> float:
    """Time kept back for writing, for leaving, and for what Kaggle counts before the script starts."""
    return min(4 + 0.02 * budget_seconds, budget_seconds / 4)


class Clock:
    """Instants are those of `time.monotonic`, which all of a machine's processes share."""

    def __init__(self, budget_seconds: float, started: float | None = None) -> None:
        self.budget_seconds = budget_seconds
        self.started = time.monotonic() if started is None else started
        margin = safety_margin(budget_seconds)
        self.deadline = self.started + budget_seconds - margin  # work is planned to end by this
        self.cutoff = self.deadline + margin / 2  # and is abandoned at this
        self.stage_seconds = {"start": self.elapsed()}
        self.background_seconds = 0.0  # of work that ran beside the stages, had it had the cores to itself

    def elapsed(self) -> float:
        return time.monotonic() - self.started

    def left(self) -> float:
        return self.deadline - time.monotonic()

    def log(self, message: str) -> None:
        tqdm.write(f"[{self.elapsed():6.1f} s] {message}")  # tqdm keeps a progress bar whole
        sys.stdout.flush()

    def check(self) -> None:
        """End a run that is still preparing when its time is up."""
        if self.left() < 0:
            raise KernelError(f"budget_seconds = {self.budget_seconds:g} does not even cover preparation")

    def charge(self, stage: str, seconds: float) -> None:
        self.stage_seconds[stage] = self.stage_seconds.get(stage, 0) + seconds

    def record(self) -> dict[str, object]:
        stages = {stage: round(seconds, 3) for stage, seconds in self.stage_seconds.items()}
        return {"seconds": round(self.elapsed(), 2), "stage_seconds": stages}

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        """Time a stage of preparation."""
        self.check()
        began = time.monotonic()
        yield
        self.charge(name, time.monotonic() - began)
        self.log(f"{name}: {time.monotonic() - began:.1f} s")


SECONDS_BETWEEN_LINES = 60


def in_notebook() -> bool:
    return "ipykernel" in sys.modules


class Progress:
    def __init__(self, title: str, total: int, clock: Clock) -> None:
        # Kaggle runs a saved notebook in Jupyter too, but only keeps its log.
        batch = os.environ.get("KAGGLE_KERNEL_RUN_TYPE") == "Batch"
        self.watched = not batch and (sys.stdout.isatty() or in_notebook())
        self.bar = tqdm(
            desc=title, total=total, unit=" rows", unit_scale=True, leave=False, smoothing=0, mininterval=1,
            file=sys.stdout, disable=not self.watched,
        )  # fmt: skip
        self.title, self.total, self.clock = title, total, clock
        self.last_line = clock.elapsed()

    def show(self, done: int) -> None:
        if self.watched:
            self.bar.update(done - self.bar.n)
        elif self.clock.elapsed() - self.last_line > SECONDS_BETWEEN_LINES:
            self.last_line = self.clock.elapsed()
            self.clock.log(f"{self.title}: {done / self.total:.0%}")

    def close(self) -> None:
        self.bar.close()
