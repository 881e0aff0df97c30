"""A model's input is a set of arrays. Each has a class that says how it is fitted and made."""

from __future__ import annotations

from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from quora_kernel.data.lexicon import Lexicon, Words
from quora_kernel.data.texts import Texts
from quora_kernel.runtime.clock import Clock
from quora_kernel.runtime.workers import Worker
from quora_kernel.settings import RunSettings


@dataclass
class Fitting:
    """What fitting needs besides the texts."""

    run: RunSettings
    texts: list[str]  # as they were read
    training_rows: int  # they come before the test rows
    folder: Path  # of the vector files
    workers: list[Worker]
    clock: Clock
    jobs: dict[object, Future[Any]] = field(default_factory=dict)  # that inputs have started


class Input:
    """Equal inputs are made once, and shared by the models that read them.

    What one learns goes into `lexicon.learned`, under a name that saved models keep.
    """

    stage = ""  # of the clock, if its fitting takes time

    def parts(self) -> Sequence[Input]:
        """The other inputs that it is made from."""
        return ()

    def start(self, texts: Texts, lexicon: Lexicon, fitting: Fitting) -> None:
        """Begin any work that can go on beside the other inputs' fitting."""

    def fit(self, texts: Texts, lexicon: Lexicon, fitting: Fitting) -> None:
        """Many inputs have nothing to learn."""

    def transform(self, texts: Texts, words: Words) -> np.ndarray:
        raise NotImplementedError
