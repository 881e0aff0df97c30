"""Delimited text, as people and spreadsheets save it."""

import csv
import gzip
import io
import math
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import IO, Any

from quora_kernel.runtime.errors import KernelError

DELIMITERS = ",;\t|"
TITLE_LINES = 30  # how far down the header may be
LONGEST_FIELD = 100_000  # characters; the competition's longest question has about 1,000
LONGEST_ROW = 10 * LONGEST_FIELD
LINE_END = re.compile(r"\r*\n|\r")
LABEL_SPELLINGS = {"0": 0, "1": 1, "false": 0, "true": 1}
UNDECODED = re.compile("[\udc80-\udcff\0]")  # bytes that are not UTF-8, and the NULs of UTF-16
Opener = Callable[[Path], Any]  # such as `open_table`


def open_member(archive: zipfile.ZipFile, name: str) -> IO[bytes]:
    members = [one for one in archive.namelist() if not re.search(r"^__MACOSX/|/$", one)]
    names = [one for one in members if name in ("", Path(one).name)]
    if not names:
        raise FileNotFoundError(f"{archive.filename}: the archive is empty")
    if len(names) > 1:
        raise KernelError(f"{archive.filename}: holds both {names[0]} and {names[1]}; keep one")
    try:
        return archive.open(names[0])
    except RuntimeError as error:  # a password, or Windows' Deflate64
        raise KernelError(f"{archive.filename}: {error}; unpack it first") from None


@contextmanager
def open_packed(path: Path, name: str = "") -> Iterator[Any]:
    """A plain file or a .gz; or of a .zip, the member called `name`, or else its only one."""
    try:
        if path.suffix == ".zip":
            with zipfile.ZipFile(path) as archive, open_member(archive, name) as member:
                yield member
        else:
            with gzip.open(path) if path.suffix == ".gz" else path.open("rb") as file:
                yield file
    except (zipfile.BadZipFile, gzip.BadGzipFile, zlib.error, EOFError) as error:
        raise KernelError(f"{path}: the archive is corrupt or cut short ({error})") from None


@contextmanager
def open_table(path: Path) -> Iterator[IO[str]]:
    csv.field_size_limit(max(csv.field_size_limit(), LONGEST_ROW))
    with open_packed(path) as data:
        # Bad bytes are let through as far as `checked_lines`, which knows their line.
        yield io.TextIOWrapper(data, "utf-8-sig", "surrogateescape", newline="")


def checked_lines(path: Path, file: IO[str]) -> Iterator[str]:
    number = 0
    line = ""
    for following in iter(partial(file.readline, LONGEST_ROW), ""):
        if following == "\r\n" and line.endswith("\r"):
            continue  # the rest of a CR CR LF, which ends one line
        number += 1
        line = following
        if len(line) == LONGEST_ROW:
            raise KernelError(
                f"{path}, line {number}: longer than the limit of {LONGEST_ROW:,} characters"
            )
        if (not line.isascii() or "\0" in line) and UNDECODED.search(line):
            raise KernelError(f"{path}, line {number}: not UTF-8 text; save the file as CSV UTF-8")
        yield line


def plain_name(cell: str) -> str:
    """Question Text and question-text are both question_text."""
    return "_".join(re.sub('["-]', " ", cell).lower().split())


def column_names(line: str, delimiter: str) -> list[str]:
    cells = next(csv.reader([line.rstrip("\r\n")], delimiter=delimiter), [])
    return [plain_name(cell) for cell in cells]


def header_names(path: Path, opener: Opener = open_table) -> set[str]:
    """The cells of the lines that may be the header, at any delimiter."""
    with opener(path) as file:
        lines = islice(checked_lines(path, file), TITLE_LINES)
        return {
            name
            for line in lines
            for delimiter in DELIMITERS
            for name in column_names(line, delimiter)
        }


def find_header(path: Path, lines: list[str], columns: Sequence[str]) -> tuple[int, str, list[str]]:
    """The index, delimiter and column names of the first line that names all of `columns`."""
    candidates = [
        (index, delimiter, column_names(line, delimiter))
        for index, line in enumerate(lines)
        for delimiter in DELIMITERS
    ]
    if not candidates:
        raise KernelError(f"{path}: the file is empty")
    index, delimiter, names = max(candidates, key=lambda header: len(set(columns) & set(header[2])))
    for column in columns:
        if names.count(column) != 1:
            problem = "two columns named" if column in names else "no column"
            shown = lines[index].strip()[:80]
            raise KernelError(
                f"{path}, line {index + 1}: {problem} {column!r} in the header {shown!r}"
            )
    return index, delimiter, names


def read_rows(
    path: Path,
    columns: Sequence[str],
    quoted_tabs: bool = True,
    optional: Sequence[str] = (),
    empty: bool = False,
    opener: Opener = open_table,
) -> Iterator[tuple[int, list[str]]]:
    """Each row's line, and its cells for `columns` and then the `optional` ones.

    `empty` keeps a row of empty cells, which in a table of one column is a blank line.
    """
    with opener(path) as file:
        lines = checked_lines(path, file)
        top = list(islice(lines, TITLE_LINES))
        columns = [plain_name(column) for column in columns]
        index, delimiter, names = find_header(path, top, columns)
        wanted = [*columns, *map(plain_name, optional)]
        places = [names.index(name) if name in names else -1 for name in wanted]
        width = max(place for place, name in enumerate(names) if name) + 1
        # Spaces that stand beside every delimiter of the header are not the cells' own.
        spaces_after = top[index].count(f"{delimiter} ") >= width - 1
        spaces_before = top[index].count(f" {delimiter}") >= width - 1
        reader = csv.reader(
            chain(top[index + 1 :], lines),
            delimiter=delimiter,
            quotechar='"' if quoted_tabs or delimiter != "\t" else None,
            skipinitialspace=spaces_after,
            strict=True,
        )
        line = index + 2
        blank_lines: list[int] = []  # they are rows only if another row follows
        try:
            for row in reader:
                joined = "".join(row)
                if joined.strip() or (empty and len(row) >= width):
                    if len(row) != width and (len(row) < width or "".join(row[width:]).strip()):
                        raise csv.Error(f"{len(row)} fields, where the header has {width}")
                    if len(joined) > LONGEST_FIELD and max(map(len, row)) > LONGEST_FIELD:
                        raise csv.Error(f"a field is longer than the limit of {LONGEST_FIELD:,}")
                    if "\r" in joined:
                        row = [LINE_END.sub("\n", cell) for cell in row]
                    if spaces_before:
                        row = [cell.strip(" ") for cell in row]
                    row.append("")  # for an optional column that is absent
                    while blank_lines:
                        yield blank_lines.pop(0), [""] * len(places)
                    yield line, [row[place] for place in places]
                elif empty and width == 1:
                    blank_lines.append(line)
                line = index + 2 + reader.line_num
        except csv.Error as error:
            with opener(path) as again:
                found = next(islice(checked_lines(path, again), line - 1, None), "")
            raise KernelError(
                f"{path}, line {line}: {error}; a field with a quote or a delimiter must be in "
                f'quotes, with "" for each of its own, and the line is: {found.rstrip()[:120]}'
            ) from None


def read_by_key(
    path: Path, key: str, *columns: str, opener: Opener = open_table
) -> dict[str, tuple[int, list[str]]]:
    """Each key's line and its cells of `columns`, in the file's order."""
    rows: dict[str, tuple[int, list[str]]] = {}
    for line, (name, *cells) in read_rows(path, (key, *columns), opener=opener):
        name = name.strip()
        if not name:
            raise KernelError(f"{path}, line {line}: the {key} is empty")
        if name in rows:
            raise KernelError(
                f"{path}, line {line}: the {key} {name[:40]!r} repeats line {rows[name][0]}"
            )
        rows[name] = line, cells
    if not rows:
        raise KernelError(f"{path}: there are no rows under the header")
    return rows


def parse_number(cell: str) -> float:
    """With a decimal point or comma. NaN if it is no number."""
    try:
        return float(cell.replace(",", "."))
    except ValueError:
        return math.nan


def parse_label(cell: str, path: Path, line: int, hint: str = "") -> int:
    word = cell.strip().lower()
    label = LABEL_SPELLINGS[word] if word in LABEL_SPELLINGS else parse_number(word)
    if label not in (0, 1):
        raise KernelError(f"{path}, line {line}: the label {cell[:40]!r} is neither 0 nor 1{hint}")
    return int(label)
