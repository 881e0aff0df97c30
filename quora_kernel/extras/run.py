"""The start and the end that the other competitions' kernels share."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from quora_kernel.extras.recipe import ExtraRecipe
from quora_kernel.runtime.clock import Clock
from quora_kernel.runtime.devices import library_versions, product_dtype, usable_gpu
from quora_kernel.runtime.output import clear_output, write_json


class ExtraRun:
    def __init__(self, recipe: ExtraRecipe, started: float | None) -> None:
        self.recipe, self.clock = recipe, Clock(recipe.budget_seconds, started)
        self.submission = Path(recipe.output).expanduser() / "submission.csv"
        clear_output(self.submission.parent)
        on_gpu = usable_gpu(recipe, self.clock)
        self.device, self.dtype = "cuda" if on_gpu else "cpu", product_dtype(recipe, on_gpu)
        self.gave_up: list[str] = []

    def finish(self, facts: Mapping[str, Any], *libraries: str) -> dict[str, Any]:
        """Write run.json, and return what it holds."""
        name = torch.cuda.get_device_name() if self.device == "cuda" else f"{torch.get_num_threads()} CPU threads"
        record = {
            "recipe": self.recipe.name,
            **facts,
            "gave_up": self.gave_up,
            "device": self.device,
            "hardware": f"{name}, {str(self.dtype).removeprefix('torch.')}",
            **self.clock.record(),
            "settings": self.recipe.settings(),
            "versions": library_versions("torch", "numpy", "transformers", *libraries),
        }
        write_json(self.submission.with_name("run.json"), record)
        self.clock.log("; ".join([f"wrote {self.submission}", *self.gave_up]))
        return record
