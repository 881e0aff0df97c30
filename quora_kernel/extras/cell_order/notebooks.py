"""The competition's files: a JSON file for each notebook, and a table of their orders."""

import json
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from quora_kernel.runtime.errors import KernelError
from quora_kernel.runtime.inputs import find_input, find_table
from quora_kernel.runtime.output import write_csv
from quora_kernel.runtime.tables import read_by_key

TRAINING_FILES = (("train",), ("train_orders.csv", "train_orders.csv.gz", "train_orders.csv.zip"))


@dataclass(frozen=True)
class Notebook:
    id: str
    code: dict[str, str]  # each cell's text by its id, in the right order
    markdown: dict[str, str]  # in no order
    order: tuple[str, ...] = ()  # if it is known

    def cell_ids(self) -> list[str]:
        return [*self.code, *self.markdown]


def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    table = dict(pairs)
    if len(table) < len(pairs):
        repeated, _ = Counter(key for key, _ in pairs).most_common(1)[0]
        raise ValueError(f"the key {repeated[:40]!r} is there twice")
    return table


def check_cells(content: Any) -> tuple[dict[str, str], dict[str, str]]:
    match content:
        case {"cell_type": dict(kinds), "source": dict(sources)}:
            pass
        case {"cells": _}:
            raise ValueError(
                "this is Jupyter's own format; "
                "`quora-kernel convert-notebooks` makes the competition's"
            )
        case _:
            raise ValueError('it needs the objects "cell_type" and "source", each by cell id')
    for cell in sorted(kinds.keys() ^ sources.keys()):
        lacking = "source" if cell in kinds else "cell_type"
        raise ValueError(f"the cell {cell[:40]!r} has no {lacking}")
    for cell, kind in kinds.items():
        if cell.split() != [cell] or not cell.isprintable():
            raise ValueError(
                f"the cell id {cell[:40]!r} must be one word, "
                "as spaces separate the ids of an order"
            )
        if kind not in ("code", "markdown"):
            raise ValueError(f"the cell {cell[:40]!r} is {str(kind)[:40]!r}, not code or markdown")
        if not isinstance(sources[cell], str):
            raise ValueError(f"the source of the cell {cell[:40]!r} is not text")
    if list(kinds.values()) != sorted(kinds.values()):
        raise ValueError(
            "the code cells must come first; if a tool has sorted the keys, their order is lost"
        )
    return kinds, sources


def read_notebook(path: Path) -> Notebook:
    try:
        content = json.loads(path.read_bytes(), object_pairs_hook=without_repeats)
        kinds, sources = check_cells(content)
    except (json.JSONDecodeError, UnicodeDecodeError, RecursionError) as error:
        raise KernelError(f"{path}: not valid JSON in UTF-8: {error}") from None
    except ValueError as error:
        raise KernelError(f"{path}: {error}") from None
    code = {cell: sources[cell] for cell in kinds if kinds[cell] == "code"}
    markdown = {cell: sources[cell] for cell in kinds if kinds[cell] == "markdown"}
    return Notebook(path.stem, code, markdown)


def notebook_files(folder: Path) -> dict[str, Path]:
    """By id. Hidden files, such as those that macOS leaves in an archive, are no notebooks."""
    paths = sorted(path for path in folder.iterdir() if path.suffix.lower() == ".json")
    files = {path.stem: path for path in paths if not path.name.startswith(".")}
    if not files:
        raise KernelError(f"{folder}: there are no .json notebooks here")
    return files


def check_order(order: Sequence[str], cells: Iterable[str], place: str) -> None:
    """An order has each of the cells once."""
    given = Counter(order)
    wanted = Counter(cells)
    for cell in given - wanted:
        fault = "repeated" if cell in wanted else "not in the notebook"
        raise KernelError(f"{place}: the cell {cell[:40]!r} is {fault}")
    for cell in wanted - given:
        raise KernelError(f"{place}: the cell {cell[:40]!r} is missing")


def read_ordered(file: Path, order: Sequence[str], place: str) -> Notebook:
    notebook = read_notebook(file)
    check_order(order, notebook.cell_ids(), f"{place}, the order of {file.name}")
    if [cell for cell in order if cell in notebook.code] != list(notebook.code):
        raise KernelError(f"{file}: its code cells are not in the order that {place} gives them")
    return replace(notebook, order=tuple(order))


def training_readers(folder: Path) -> Iterator[tuple[str, Callable[[], Notebook]]]:
    """Each training notebook's id, and a call that reads it: a sample need not open them all."""
    table = find_table(folder, "train_orders")
    files = notebook_files(folder / "train")
    for name, (line, (order,)) in read_by_key(table, "id", "cell_order").items():
        place = f"{table}, line {line}"
        if name.strip() not in files:
            raise KernelError(f"{place}: there is no notebook {name[:40]!r} in {folder / 'train'}")
        file = files.pop(name.strip())
        yield file.stem, partial(read_ordered, file, order.split(), place)
    for file in files.values():
        raise KernelError(f"{file}: no row of {table} gives its order")


def find_notebooks(
    given_input: str, outside: Sequence[str]
) -> tuple[list[Callable[[], Notebook]], list[Path]]:
    """A reader for each training notebook that is not to be predicted, and the files that are."""
    others = [find_input(name, TRAINING_FILES).resolve() for name in outside]
    folder = find_input(given_input, (*TRAINING_FILES, ("test",)), last_choice=others)
    test = notebook_files(folder / "test")
    readers: dict[str, Callable[[], Notebook]] = {}
    for source in (folder, *others):
        readers = dict(training_readers(source)) | readers
    train = [reader for name, reader in sorted(readers.items()) if name not in test]
    if not train:
        raise KernelError(
            f"{folder}: every training notebook is also in test/, which leaves none to train on"
        )
    return train, list(test.values())


def write_orders(path: Path, orders: Mapping[str, Sequence[str]]) -> None:
    write_csv(path, {"id": orders, "cell_order": map(" ".join, orders.values())})
