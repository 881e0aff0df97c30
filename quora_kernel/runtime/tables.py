"""Delimited text, as people and spreadsheets save it."""

import csv
import gzip
import io
import math
import re
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import IO, Any

from quora_kernel.runtime.errors import KernelError

DELIMITERS = ",;\t|"
TITLE_LINES = 30  # how far down the header may be
LONGEST_FIELD = 100_000  # characters; the competition's longest question has about 1,000
LONGEST_ROW = 10 * LONGEST_FIELD
DAMAGED_ARCHIVE = (zipfile.BadZipFile, gzip.BadGzipFile, zlib.error, EOFError)
LINE_END = re.compile(r"\r*\n|\r")
UNDECODED = re.compile("[\udc80-\udcff\0]")  # bytes that are not UTF-8, and the NULs of UTF-16


def open_member(archive: zipfile.ZipFile, name: str) -> IO[bytes]:
    try:
        return archive.open(name)
    except RuntimeError as error:  # a password, or Windows' Deflate64
        raise KernelError(f"{archive.filename}: {error}; unpack it first") from None


@contextmanager
def open_table(path: Path) -> Iterator[IO[str]]:
    csv.field_size_limit(max(csv.field_size_limit(), LONGEST_ROW))
    try:
        with ExitStack() as stack:
            if path.suffix == ".zip":
                archive = stack.enter_context(zipfile.ZipFile(path))
                names = [name for name in archive.namelist() if not re.search(r"^__MACOSX/|/$", name)]
                if len(names) != 1:
                    raise KernelError(f"{path}: must hold one file, not {len(names)}")
                data: Any = open_member(archive, names[0])
            else:
                data = (gzip.open if path.suffix == ".gz" else open)(path, "rb")
            # Bad bytes are let through as far as `checked_lines`, which knows their line.
            yield stack.enter_context(io.TextIOWrapper(data, "utf-8-sig", "surrogateescape", newline=""))
    except DAMAGED_ARCHIVE as error:
        raise KernelError(f"{path}: the archive is corrupt or cut short ({error})") from None


def checked_lines(path: Path, file: IO[str]) -> Iterator[str]:
    number, line = 0, ""
    for following in iter(partial(file.readline, LONGEST_ROW), ""):
        if following == "\r\n" and line.endswith("\r"):
            continue  # the rest of a CR CR LF, which ends one line
        number, line = number + 1, following
        if len(line) == LONGEST_ROW:
            raise KernelError(f"{path}, line {number}: longer than the limit of {LONGEST_ROW:,} characters")
        if (not line.isascii() or "\0" in line) and UNDECODED.search(line):
            raise KernelError(f"{path}, line {number}: not UTF-8 text; save the file as CSV UTF-8")
        yield line


def plain_name(cell: str) -> str:
    """Question Text and question-text are both question_text."""
    return "_".join(re.sub('["-]', " ", cell).lower().split())


def column_names(line: str, delimiter: str) -> list[str]:
    cells = next(csv.reader([line.rstrip("\r\n")], delimiter=delimiter), [])
    return [plain_name(cell) for cell in cells]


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
            raise KernelError(f"{path}, line {index + 1}: {problem} {column!r} in the header {shown!r}")
    return index, delimiter, names


def read_rows(path: Path, columns: Sequence[str], quoted_tabs: bool = True) -> Iterator[tuple[int, list[str]]]:
    """Yield each row's line number and its cells for `columns`, as the text that they are."""
    with open_table(path) as file:
        lines = checked_lines(path, file)
        top = list(islice(lines, TITLE_LINES))
        columns = [plain_name(column) for column in columns]
        index, delimiter, names = find_header(path, top, columns)
        places = [names.index(column) for column in columns]
        width = max(place for place, name in enumerate(names) if name) + 1
        spaced = top[index].count(f"{delimiter} ") >= width - 1  # then those spaces are not the cells' own
        aligned = top[index].count(f" {delimiter}") >= width - 1  # nor are these
        quote = '"' if quoted_tabs or delimiter != "\t" else None
        rest = chain(top[index + 1 :], lines)
        reader = csv.reader(rest, delimiter=delimiter, quotechar=quote, skipinitialspace=spaced, strict=True)
        line = index + 2
        try:
            for row in reader:
                joined = "".join(row)
                if joined and not joined.isspace():
                    if len(row) < width or (len(row) > width and "".join(row[width:]).strip()):
                        raise csv.Error(f"{len(row)} fields, where the header has {width}")
                    if len(joined) > LONGEST_FIELD and max(map(len, row)) > LONGEST_FIELD:
                        raise csv.Error(f"a field is longer than the limit of {LONGEST_FIELD:,} characters")
                    if "\r" in joined:
                        row = [LINE_END.sub("\n", cell) for cell in row]
                    yield line, [row[place].strip(" ") if aligned else row[place] for place in places]
                line = index + 2 + reader.line_num
        except csv.Error as error:
            raise KernelError(f"{path}, line {line}: {error}; check the row's quotes") from None


def read_by_key(path: Path, key: str, *columns: str) -> dict[str, tuple[int, list[str]]]:
    """Each key's line and its cells of `columns`, in the file's order."""
    rows: dict[str, tuple[int, list[str]]] = {}
    for line, (name, *cells) in read_rows(path, (key, *columns)):
        if not name.strip():
            raise KernelError(f"{path}, line {line}: the {key} is empty")
        if name in rows:
            raise KernelError(f"{path}, line {line}: the {key} {name[:40]!r} repeats line {rows[name][0]}")
        rows[name] = line, cells
    if not rows:
        raise KernelError(f"{path}: there are no rows under the header")
    return rows


LABEL_SPELLINGS = {"0": 0, "1": 1, "false": 0, "true": 1}


def parse_number(cell: str) -> float:
    """With a decimal point or comma. NaN if it is no number."""
    try:
        return float(cell.replace(",", "."))
    except ValueError:
        return math.nan


def parse_label(cell: str, path: Path, line: int) -> int:
    word = cell.strip().lower()
    label = LABEL_SPELLINGS[word] if word in LABEL_SPELLINGS else parse_number(word)
    if label not in (0, 1):
        raise KernelError(f"{path}, line {line}: the label {cell[:40]!r} is neither 0 nor 1")
    return int(label)
