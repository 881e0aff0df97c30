"""The start and the end of any kernel's run: its command line, its output folder and run.json."""

import argparse
import platform
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from importlib import metadata
from pathlib import Path
from typing import Any

import torch

from quora_kernel import __version__
from quora_kernel.runtime.clock import Clock
from quora_kernel.runtime.devices import product_dtype, usable_devices
from quora_kernel.runtime.errors import KernelError, exit_on_failure
from quora_kernel.runtime.options import KernelRecipe, parse_assignments
from quora_kernel.runtime.output import claimed, set_aside, write_json

PREDICTION_FILES = ("submission.csv", "probabilities.csv", "oof.csv")
OUTPUT_FILES = (*PREDICTION_FILES, "run.json")


class Run:
    def __init__(self, recipe: KernelRecipe, clock: Clock, folder: Path, *libraries: str) -> None:
        self.recipe = recipe
        self.clock = clock
        self.folder = folder
        self.aside = set_aside(folder, OUTPUT_FILES)  # they must not pass for this run's
        self.devices = usable_devices(recipe.run, clock)
        self.gave_up: list[str] = []
        self.versions = {"quora-kernel": __version__, "python": platform.python_version()}
        for library in ("torch", "numpy", *libraries):
            with suppress(metadata.PackageNotFoundError):
                self.versions[library] = metadata.version(library)

    def give_up(self, what: str) -> None:
        self.clock.log(what)
        self.gave_up.append(what.partition("\n")[0])

    def hardware(self, threads: int, dtype: torch.dtype | None = None) -> str:
        first = self.devices[0]
        if first == "cpu":
            name = "1 CPU core" if threads == 1 else f"{threads} CPU cores"
        else:
            name = f"{len(self.devices)} x {torch.cuda.get_device_name(first)}"
        dtype = dtype or product_dtype(self.recipe.run, first)
        return f"{name}, {str(dtype).removeprefix('torch.')}"

    def write_record(self, facts: Mapping[str, Any]) -> dict[str, Any]:
        """Write run.json, and return what it holds."""
        stages = self.clock.stage_seconds
        record = {
            "recipe": self.recipe.name,
            **facts,
            "gave_up": self.gave_up,
            "device": self.devices[0].split(":")[0],
            "seconds": round(self.clock.elapsed(), 2),
            "stage_seconds": {stage: round(seconds, 3) for stage, seconds in stages.items()},
            "settings": self.recipe.settings(),
            "versions": self.versions,
        }
        write_json(self.folder / "run.json", record)
        return record


@contextmanager
def start_run(recipe: KernelRecipe, started: float | None, *libraries: str) -> Iterator[Run]:
    """Claim the output folder. run.json lists the versions of the `libraries`."""
    folder = Path(recipe.run.output).expanduser()
    with claimed(folder):
        yield Run(recipe, Clock(recipe.run.budget_seconds, started), folder, *libraries)


def command_line(script: str) -> dict[str, Any]:
    """The settings that it gives. A pasted cell has none, as its arguments are the notebook's."""
    if not script or Path(script).resolve() != Path(sys.argv[0]).resolve():
        return {}
    parser = argparse.ArgumentParser(description="Train the models and write submission.csv.")
    parser.add_argument("--input", metavar="DIR", help="default: search Kaggle's mounts")
    parser.add_argument("--output", metavar="DIR", help="default: here")
    parser.add_argument("--set", metavar="KEY=VALUE", nargs="+", action="extend", default=[])
    given = vars(parser.parse_args())
    changes = parse_assignments(given.pop("set"))
    return changes | {key: value for key, value in given.items() if value}


def run_script(
    run: Callable[[Any, float | None], dict[str, Any]],
    recipe: KernelRecipe,
    settings: Mapping[str, Any],
    started: float | None = None,
    script: str = "",
) -> dict[str, Any]:
    """Call `run` on the recipe, as `settings` and then the command line change it."""
    with exit_on_failure():
        changes = command_line(script)
        try:
            recipe = recipe.changed(settings, changes)
        except KernelError:  # the last run's submission must not pass for this one's
            folder = Path(str({"output": ".", **settings, **changes}["output"])).expanduser()
            with claimed(folder):
                set_aside(folder, OUTPUT_FILES)
            raise
        return run(recipe, started)
