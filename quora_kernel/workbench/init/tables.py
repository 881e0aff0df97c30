"""Which files are the competition's tables, and how they were saved."""

import csv
import io
import re
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Any

import chardet
import numpy as np
import pandas as pd

from quora_kernel.runtime.errors import KernelError
from quora_kernel.runtime.tables import (
    DELIMITERS,
    TITLE_LINES,
    open_packed,
    parse_number,
    plain_name,
)
from quora_kernel.settings import RunSettings
from quora_kernel.tasks.any_table import form_of, has_column, open_text, records_of, table_rows
from quora_kernel.tasks.other_data import table_in

# Given all that it knows, the detector takes a few Western letters for those of a rare code page.
ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "cp1252", "cp1251", "gb18030", "cp932", "cp949"]
# Of a table's name: what shows that it is not that table. So the test rows' labels are never read.
NOT_THE_TABLE = {
    "train": "unlabel",
    "test": "(?<!no_)(?<!without_)labels|solution|answer",
    "sample": "train|test",
}


def ambiguous(what: str, key: str, choices: list[Any]) -> KernelError:
    listed = " or ".join(map(str, choices[:8]))
    return KernelError(f"{what} could be {listed}; say which with --set {key}={choices[0]}")


def find_tables(source: Path, run: RunSettings) -> tuple[dict[str, Path], dict[str, str]]:
    """The "train", "test" and "sample" that there are, and settings for those oddly named."""
    if source.is_file():
        return {"train": source}, {}
    if not source.is_dir():
        raise KernelError(f"there is no file or folder {source}")
    files = sorted(path.name for path in source.iterdir() if path.is_file())
    tables, settings = {}, {}
    for table in ("train", "test", "sample"):
        if path := table_in(source, table, run):
            tables[table] = path
            continue
        names = [name for name in files if table in name.lower() and not name.startswith(".")]
        names = [name for name in names if not re.search(NOT_THE_TABLE[table], name.lower())]
        if len(names) > 1:
            raise ambiguous(f"the {table} table", f"{table}_file", names)
        if names:
            tables[table] = source / names[0]
            settings[f"{table}_file"] = names[0]
    if "train" not in tables:
        hint = "give the labelled file itself, or name it with --set train_file=NAME"
        raise KernelError(f"{source} has no training table; {hint}")
    return tables, settings


def detected(content: bytes) -> str:
    found = chardet.detect(content, max_bytes=len(content) + 1, include_encodings=ENCODINGS)
    return (found["encoding"] or "").lower().removesuffix("-sig")


def encoding_of(paths: list[Path]) -> str:
    contents = {}
    for path in paths:
        if form_of(path) != "parquet":
            with open_packed(path) as file:
                contents[path] = file.read()
    found = {path: detected(own) for path, own in contents.items() if not own.isascii()}
    if "" in found.values():
        raise KernelError(f"{paths[0]}: not a table of text; for an encoding, --set encoding=NAME")
    if len(set(found.values())) > 1:
        listed = ", and ".join(f"{path.name} is {encoding}" for path, encoding in found.items())
        raise KernelError(f"{listed}; save them all as UTF-8, or --set encoding=NAME")
    return next(iter(found.values()), "utf-8")


def rows_by(text: str, delimiter: str, quoted: bool = True) -> list[list[str]]:
    quoting: Any = csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE
    lines = io.StringIO(text, newline="")
    rows: list[list[str]] = []
    with suppress(csv.Error):  # the table's reader will name the line
        rows.extend(
            row for row in csv.reader(lines, delimiter=delimiter, quoting=quoting) if any(row)
        )
    return rows


def usual_width(rows: list[list[str]]) -> tuple[float, int]:
    """The share of the rows that have the commonest number of cells above 1, and that number."""
    widths = Counter(len(row) for row in rows if len(row) > 1).most_common(1)
    return (widths[0][1] / len(rows), widths[0][0]) if widths else (0, 1)


def has_bare_quotes(text: str) -> bool:
    """Of tab-separated text: whether its quotes are its texts' own, as a writer's would pair up."""
    rows = rows_by(text, "\t", quoted=False)
    cells = [cell for row in rows for cell in row if '"' in cell]
    paired = all(
        one[0] == one[-1] == '"' and '"' not in one[1:-1].replace('""', "") for one in cells
    )
    return not paired and usual_width(rows[TITLE_LINES:] or rows)[0] == 1


def is_data(first: list[str], rest: list[list[str]]) -> bool:
    """Whether the first row is like the others: it has a sentence, a number or a class."""
    if first == list(map(str, range(len(first)))):  # as pandas names columns
        return False
    for place, cell in enumerate(first):
        below = {row[place] for row in rest if place < len(row)}
        is_class = cell.strip() and cell in below and len(below) <= max(len(rest) / 2, 2)
        if is_class or len(cell.split()) > 6 or np.isfinite(parse_number(cell)):
            return True
    return False


def layout_of(path: Path, run: RunSettings) -> tuple[list[str], dict[str, Any]]:
    """The names of a table's columns, and the settings without which it can't be read."""
    if form_of(path) != "delimited":
        return list(next(records_of(path, run), (0, {}))[1]), {}
    with open_text(run, path) as file:
        text = file.read()
    if not text.strip(f'{DELIMITERS} "\r\n'):
        raise KernelError(f"{path}: the file is empty")
    start = text[:200_000]
    evenness = {one: usual_width(rows_by(start, one, one != "\t")) for one in DELIMITERS}
    evenness["\t"] = max(evenness["\t"], usual_width(rows_by(start, "\t")))
    delimiter = max(evenness, key=lambda one: (evenness[one][0], one == "\t"))
    settings: dict[str, Any] = {}
    if delimiter == "\t" and has_bare_quotes(text):
        settings["quoted"] = False
    rows = rows_by(text, delimiter, settings.get("quoted", True))
    width = evenness[delimiter][1]
    rows = [row for row in rows if len(row) == width] or rows
    while len(rows) > 1 and width > 2 and sum(map(bool, rows[0])) == 1:
        del rows[0]  # a title, with the empty cells that a spreadsheet gives it
    if not rows:
        raise KernelError(f"{path}: its first row has a quote that is never closed")
    first, *rest = rows
    if is_data(first, rest):
        names = [f"column_{number}" for number in range(1, width + 1)]
        return names, settings | {"header": names, "delimiter": delimiter}
    last = max(place for place, name in enumerate(first) if name.strip())
    if any(any(row[last + 1 :]) for row in rest):
        settings |= {"overflow": True, "delimiter": delimiter}
    return [name.strip() for name in first if name.strip()], settings


def read_table(path: Path, run: RunSettings, names: list[str]) -> pd.DataFrame:
    """Those of the named columns that it has, read as a kernel will read them."""
    present = [name for name in names if plain_name(name) and has_column(path, run, name)]
    if run.overflow:  # it belongs to the last
        present.insert(0, present.pop())
    rows = (
        [cells for _, cells in table_rows(path, run, present[:1], present[1:])] if present else []
    )
    return pd.DataFrame(rows, columns=present, dtype=str)
