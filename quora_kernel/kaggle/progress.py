"""A bar where someone is watching, and an occasional line in a batch log."""

import os
import sys

from tqdm import tqdm

from quora_kernel.kaggle.clock import Clock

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
