"""Tables in the other forms that competitions use: JSON Lines, Parquet, and odd delimited text."""

import codecs
import csv
import io
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import islice
from pathlib import Path
from typing import IO, Any

import pyarrow as pa
from pyarrow import parquet

from quora_kernel.runtime.errors import KernelError
from quora_kernel.runtime.tables import (
    LONGEST_ROW,
    checked_lines,
    header_names,
    open_packed,
    plain_name,
    read_rows,
)
from quora_kernel.settings import RunSettings

Rows = Iterator[tuple[int, list[str]]]  # each row's line, and its cells
OVERFLOW_COLUMNS = [f"overflow {number}" for number in range(100)]


def form_of(path: Path) -> str:
    """By its first bytes, since an archive's name, or none, says nothing."""
    with open_packed(path) as file:
        start = file.read(200).removeprefix(b"\xef\xbb\xbf")
    if start.startswith(b"PAR1"):
        return "parquet"
    return "json" if re.match(rb'\s*\{\s*"', start) else "delimited"


@contextmanager
def open_text(run: RunSettings, path: Path) -> Iterator[IO[str]]:
    csv.field_size_limit(max(csv.field_size_limit(), LONGEST_ROW))
    try:
        is_utf8 = codecs.lookup(run.encoding).name == "utf-8"
    except LookupError:
        raise KernelError(f"there is no encoding {run.encoding!r}") from None
    with open_packed(path) as data:
        encoding = "utf-8-sig" if is_utf8 else run.encoding
        try:
            yield io.TextIOWrapper(data, encoding, "surrogateescape", newline="")
        except UnicodeError as error:
            raise KernelError(f"{path}: not {run.encoding} text: {error}") from None


def records_of(path: Path, run: RunSettings) -> Iterator[tuple[int, dict[str, Any]]]:
    """Of JSON Lines or Parquet, each with its line or its row."""
    if form_of(path) == "parquet":
        with open_packed(path) as data:
            try:
                table = parquet.read_table(pa.BufferReader(data.read()))
            except pa.ArrowException as error:
                raise KernelError(f"{path}: not a whole Parquet file: {error}") from None
        yield from enumerate(table.to_pylist(), 1)
        return
    with open_text(run, path) as file:
        for number, line in enumerate(checked_lines(path, file), 1):
            try:
                if line.strip():
                    yield number, dict(json.loads(line))
            except (ValueError, TypeError):
                raise KernelError(f"{path}, line {number}: not one JSON object") from None


def as_cell(value: Any) -> str:
    is_missing = value is None or value != value  # NaN
    return "" if is_missing else str(value).encode("utf-8", "replace").decode()


def picked(
    path: Path, records: Iterable[tuple[int, Any]], columns: Sequence[str], optional: Sequence[str]
) -> Rows:
    for line, record in records:
        cells = {plain_name(name): value for name, value in record.items()}
        for column in columns:
            if plain_name(column) not in cells:
                raise KernelError(f"{path}, line {line}: no column {column!r} among {[*record]}")
        yield line, [as_cell(cells.get(plain_name(column))) for column in (*columns, *optional)]


def headerless(path: Path, run: RunSettings) -> Iterator[tuple[int, dict[str, str]]]:
    """The setting `header` names the columns. A test table may lack those of the labels."""
    unlabelled = [name for name in run.header if name not in run.label_columns()]
    quoting: Any = csv.QUOTE_MINIMAL if run.quoted else csv.QUOTE_NONE
    with open_text(run, path) as file:
        lines = checked_lines(path, file)
        reader = csv.reader(lines, delimiter=run.delimiter, quoting=quoting, strict=True)
        names: Sequence[str] = ()
        try:
            for row in filter(any, reader):
                names = names or (unlabelled if len(row) == len(unlabelled) else run.header)
                if len(row) != len(names):
                    raise csv.Error(f"{len(row)} fields, where `header` has {len(names)}")
                yield reader.line_num, dict(zip(names, row, strict=True))
        except csv.Error as error:
            raise KernelError(f"{path}, line {reader.line_num}: {error}") from None


@contextmanager
def with_overflow_named(run: RunSettings, path: Path) -> Iterator[IO[str]]:
    with open_text(run, path) as file:
        names = file.readline().rstrip("\r\n").split(run.delimiter)
        spare = iter(OVERFLOW_COLUMNS)
        header = run.delimiter.join(name or next(spare) for name in names)
        yield io.StringIO(f"{header}\n{file.read()}", newline="")


def has_column(path: Path, run: RunSettings, column: str) -> bool:
    if form_of(path) != "delimited":
        names = {
            plain_name(name) for _, record in islice(records_of(path, run), 1) for name in record
        }
    else:
        names = set(run.header) or header_names(path, partial(open_text, run))
    return plain_name(column) in names


def table_rows(
    path: Path,
    run: RunSettings,
    columns: Sequence[str],
    optional: Sequence[str] = (),
    empty: bool = False,
) -> Rows:
    """As `read_rows`, for a table of any form. The text is the first of `columns`."""
    if form_of(path) != "delimited":
        yield from picked(path, records_of(path, run), columns, optional)
    elif run.header:
        yield from picked(path, headerless(path, run), columns, optional)
    elif run.overflow:
        wanted = [*optional, *OVERFLOW_COLUMNS]
        opener = partial(with_overflow_named, run)
        for line, (text, *cells) in read_rows(path, columns, run.quoted, wanted, empty, opener):
            rest = filter(None, cells[-len(OVERFLOW_COLUMNS) :])
            yield line, [run.delimiter.join([text, *rest]), *cells[: -len(OVERFLOW_COLUMNS)]]
    else:
        yield from read_rows(path, columns, run.quoted, optional, empty, partial(open_text, run))
