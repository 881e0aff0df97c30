"""What the workbench has to know of a competition."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from quora_kernel.options.projection import Projection
from quora_kernel.runtime.errors import KernelError
from quora_kernel.runtime.options import KernelRecipe
from quora_kernel.runtime.tables import parse_number, read_by_key
from quora_kernel.workbench.setting_text import setting_line

SCORED_SHARE = 0.2  # of a dry run's rows
# Takes a class or a function into the kernel, and gives its name there.
Spell = Callable[[object], str]


@dataclass(frozen=True)
class Sample:
    """What a dry run needs besides the sample's files."""

    overrides: Mapping[str, Any]  # of the kernel's settings
    train_rows: int  # of the real run
    test_rows: int
    synthetic: bool = False
    positive: str = ""  # the label that F1 or AUC is about


@dataclass(frozen=True)
class Competition:
    """A function that takes a recipe is given one of the type of `recipe`."""

    title: str
    slug: str
    recipe: KernelRecipe  # the default
    entry: Callable[[Any], str]  # the kernel's function, with its module
    columns: tuple[str, ...]  # each group marks a submission or a solution as its own
    sample_rows: int
    # (input, the kernel's settings, rows or 0 for all, the folder to fill, the solution to write)
    lay_out_sample: Callable[[str, Mapping[str, Any], int, Path, Path], Sample]
    score: Callable[[Path, Path], dict[str, float]]  # (submission, solution)
    project: Callable[[Mapping[str, Any], int, int, float], Projection]

    about: Callable[[Any], str]  # what its kernel is, whose it is and what it scored
    method_modules: Callable[[Any], dict[str, str]]  # those to show first, with their headings
    # What must be attached to it on Kaggle, in words, under "dataset" or "model".
    attachments: Callable[[Any], dict[str, list[str]]] = lambda recipe: {}

    # The defaults of the rest suit a recipe that is only its settings.
    setting_lines: Callable[[Any], str] = lambda recipe: "".join(
        setting_line(recipe, key) for key in recipe.settings()
    )
    checked: Callable[[Any], Any] = lambda recipe: recipe  # as it is to be built or run
    handed: Callable[[Any], dict[str, Any]] = lambda recipe: {}  # to the entry, by name
    # The text of the entry and of the recipe, which SETTINGS completes.
    call_arguments: Callable[[Any, str, Spell], str] = lambda recipe, entry, spell: (
        f"{entry},\n{spell(type(recipe))}()"
    )
    particulars: Callable[[Any], dict[str, Any]] = lambda recipe: {}  # fields that it changes
    has_plots: Callable[[Any], bool] = lambda recipe: False  # those of notebook_plots.py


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
    value = parse_number(cell)
    if 0 <= value <= 1:
        return value
    raise KernelError(f"{path}, line {line}: {cell[:40]!r} is not a probability")
