"""The start and the end of any kernel's run: its command line, its output folder and its run.json."""

import argparse
import gc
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

OUTPUT_FILES = ("submission.csv", "probabilities.csv", "oof.csv", "run.json")


class Run:
    def __init__(self, recipe: KernelRecipe, clock: Clock, folder: Path, *libraries: str) -> None:
        self.recipe, self.clock, self.folder = recipe, clock, folder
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
        cpu = f"{threads} CPU core{'s' * (threads > 1)}"
        name = (
            cpu if first == "cpu" else f"{len(self.devices)} x {torch.cuda.get_device_name(first)}"
        )
        return (
            f"{name}, {str(dtype or product_dtype(self.recipe.run, first)).removeprefix('torch.')}"
        )

    def write_record(self, facts: Mapping[str, Any]) -> dict[str, Any]:
        """Write run.json, and return what it holds."""
        stages = {stage: round(seconds, 3) for stage, seconds in self.clock.stage_seconds.items()}
        record = {
            "recipe": self.recipe.name,
            **facts,
            "gave_up": self.gave_up,
            "device": self.devices[0].split(":")[0],
        }
        record |= {"seconds": round(self.clock.elapsed(), 2), "stage_seconds": stages}
        record |= {"settings": self.recipe.settings(), "versions": self.versions}
        write_json(self.folder / "run.json", record)
        return record


@contextmanager
def start_run(recipe: KernelRecipe, started: float | None, *libraries: str) -> Iterator[Run]:
    """Claim the output folder, and set an earlier run's files aside. run.json lists the libraries' versions."""
    clock, folder = Clock(recipe.run.budget_seconds, started), Path(recipe.run.output).expanduser()
    with claimed(folder):
        set_aside(folder, [*OUTPUT_FILES, *["model"] * getattr(recipe.run, "save", False)])
        yield Run(recipe, clock, folder, *libraries)


def run_script(
    run: Callable[[Any, float | None], dict[str, Any]],
    recipe: KernelRecipe,
    settings: Mapping[str, Any],
    started: float | None = None,
    script: str = "",
) -> dict[str, Any]:
    """Call `run` on the recipe, as `settings` and then the command line change it. Returns run.json."""
    parser = argparse.ArgumentParser(description="Train the models and write submission.csv.")
    parser.add_argument(
        "--input", metavar="DIR", help="the competition's files (default: search Kaggle's mounts)"
    )
    parser.add_argument("--output", metavar="DIR", help="where to write (default: here)")
    parser.add_argument(
        "--set", metavar="KEY=VALUE", nargs="+", action="extend", default=[], help="change settings"
    )
    is_program = (
        script and Path(script).resolve() == Path(sys.argv[0]).resolve()
    )  # a cell has the notebook's argv
    given = vars(parser.parse_args(sys.argv[1:] if is_program else []))
    if is_program:
        gc.freeze()  # or Python would spend half a second on torch's objects, in collecting garbage and as it leaves
    gc.set_threshold(700)  # as usual again, now that the imports are done
    with exit_on_failure():
        changes = parse_assignments(given.pop("set")) | {
            key: value for key, value in given.items() if value
        }
        try:
            recipe = recipe.changed(settings, changes)
        except KernelError:  # the last run's submission must not pass for this one's
            with claimed(
                folder := Path(str({"output": ".", **settings, **changes}["output"])).expanduser()
            ):
                set_aside(folder, OUTPUT_FILES)
            raise
        return run(recipe, started)
