"""The time budget, where the time went, and how far a long stage has come."""

import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tqdm import tqdm

from quora_kernel.runtime.errors import KernelError

SECONDS_BETWEEN_LINES = 60  # of progress, in a log that nobody is watching


def safety_margin(budget_seconds: float) -> float:
    """Kept back for writing, for leaving, and for what Kaggle counts before the script starts."""
    return min(4 + 0.02 * budget_seconds, budget_seconds / 4)


class Clock:
    """Instants are those of `time.monotonic`, which all of a machine's processes share."""

    def __init__(self, budget_seconds: float = 1e18, started: float | None = None) -> None:
        self.budget_seconds = budget_seconds
        self.started = time.monotonic() if started is None else started
        margin = safety_margin(budget_seconds)
        self.deadline = self.started + budget_seconds - margin  # work is planned to end by this
        self.cutoff = self.deadline + margin / 2  # and is abandoned at this
        self.stage_seconds = {"start": self.elapsed()}
        self.seconds_beside = 0.0  # that workers spent while the stages went on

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
            raise KernelError(
                f"budget_seconds = {self.budget_seconds:g} does not even cover preparation"
            )

    def charge(self, stage: str, seconds: float) -> None:
        self.stage_seconds[stage] = self.stage_seconds.get(stage, 0) + seconds

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        """Time a stage of preparation."""
        self.check()
        began = time.monotonic()
        yield
        self.charge(name, time.monotonic() - began)
        self.log(f"{name}: {time.monotonic() - began:.1f} s")

    @contextmanager
    def progress(self, title: str, total: int) -> Iterator[Callable[[int], None]]:
        """Yields a function to tell the rows done to. It draws a bar for a watcher, or logs."""
        is_watched = sys.stdout.isatty() or "ipykernel" in sys.modules
        if os.environ.get("KAGGLE_KERNEL_RUN_TYPE") == "Batch":
            is_watched = False  # Kaggle runs a saved notebook in Jupyter, but only keeps its log
        last_line = self.elapsed()

        def show(done: int) -> None:
            nonlocal last_line
            bar.update(done - bar.n)
            if not is_watched and self.elapsed() - last_line > SECONDS_BETWEEN_LINES:
                last_line = self.elapsed()
                self.log(f"{title}: {done / total:.0%}")

        style = {"unit": " rows", "unit_scale": True, "leave": False, "mininterval": 1}
        with tqdm(desc=title, total=total, file=sys.stdout, disable=not is_watched, **style) as bar:
            yield show
