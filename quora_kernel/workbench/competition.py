"""What the workbench has to know of a competition."""

import random
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from quora_kernel.runtime.errors import KernelError
from quora_kernel.runtime.options import KernelRecipe
from quora_kernel.runtime.tables import parse_number, read_by_key
from quora_kernel.training.projection import Projection

SCORED_SHARE = 0.2  # of a dry run's rows
Row = TypeVar("Row")
Spell = Callable[
    [object], str
]  # takes a class or a function into the kernel, and gives its name there
SettingLines = Callable[
    [Sequence[Any], Mapping[str, Sequence[str]], str], str
]  # (dataclasses, keys by group, indent)


@dataclass(frozen=True)
class Sample:
    """What a dry run needs besides the sample's files."""

    overrides: Mapping[str, Any]  # of the kernel's settings
    train_rows: int  # of the real run
    test_rows: int
    synthetic: bool = False


@dataclass(frozen=True)
class Competition:
    """A function that takes a recipe is given one of the type of `recipe`."""

    title: str
    slug: str
    recipe: KernelRecipe  # the default
    entry: Callable[[Any], str]  # the kernel's function, with its module
    columns: tuple[
        str, ...
    ]  # any of them shows that a submission or a solution is this competition's
    sample_rows: int
    # (input, the kernel's settings, rows or 0 for all, the folder to fill, the solution file to write)
    lay_out_sample: Callable[[str, Mapping[str, Any], int, Path, Path], Sample]
    score: Callable[[Path, Path], dict[str, float]]  # (submission, solution)
    project: Callable[[Mapping[str, Any], int, int, float], Projection]

    # How its kernel reads: what it is, whose it is and what it scored; and the modules to show first, with headings.
    about: Callable[[Any], str]
    method_modules: Callable[[Any], dict[str, str]]
    # What must be attached to it on Kaggle, in words, under "dataset" or "model".
    attachments: Callable[[Any], dict[str, list[str]]] = lambda recipe: {}
    # The defaults of the rest suit a recipe that is only its settings.
    setting_lines: Callable[[Any, SettingLines], str] = lambda recipe, lines: lines(
        [recipe], {"": list(recipe.settings())}, " " * 4
    )
    spell: Callable[[Any, Spell], str] = lambda recipe, spell: (
        f"{spell(type(recipe))}()"
    )  # an expression that SETTINGS completes
    left_out: Callable[[Any], dict[str, list[str]]] = (
        lambda recipe: {}
    )  # the optional parts it lacks, with their modules
    notebook_plots: Callable[[Any], str] = lambda recipe: ""  # a module that defines `plot_run`


def draw_sample(labelled: Sequence[Row], rows: int) -> tuple[list[Row], list[Row]]:
    """`rows` of them at random, or all for 0: those to train on, and those to score."""
    sample = random.Random(0).sample(labelled, min(rows or len(labelled), len(labelled)))
    scored = max(1, round(SCORED_SHARE * len(sample)))
    return sample[scored:], sample[:scored]


def scaled_stages(
    record: Mapping[str, Any],
    growth: Mapping[str, float],
    train_rows: int,
    test_rows: int,
    budget_seconds: float,
) -> Projection:
    """Each stage takes `growth` times as long as it did, or as long if it has no entry."""
    stages = {
        stage: seconds * growth.get(stage, 1) for stage, seconds in record["stage_seconds"].items()
    }
    return Projection(record, train_rows, test_rows, budget_seconds, stages)


def cells_for(
    keys: Sequence[str], path: Path, key: str, *columns: str
) -> list[tuple[int, list[str]]]:
    """The line and cells of each of `keys`, from a file that must have those and no others."""
    rows = read_by_key(path, key, *columns)
    if missing := [name for name in keys if name not in rows]:
        raise KernelError(
            f"{path}: no row for {len(missing):,} of the {key}s, such as {missing[0]!r}"
        )
    cells = [rows.pop(name) for name in keys]
    for name, (line, _) in rows.items():
        raise KernelError(f"{path}, line {line}: the {key} {name!r} is not in the solution")
    return cells


def parse_probability(cell: str, path: Path, line: int) -> float:
    if 0 <= (value := parse_number(cell)) <= 1:
        return value
    raise KernelError(f"{path}, line {line}: {cell[:40]!r} is not a probability")
