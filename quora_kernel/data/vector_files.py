"""Readers of vector files. They look at a row's key first, and parse only the wanted rows."""

import io
import re
import unicodedata
from collections.abc import Callable, Container, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch

from quora_kernel.runtime.errors import KernelError
from quora_kernel.runtime.tables import open_packed
from quora_kernel.settings import VECTOR_FILES

LONGEST_VECTOR_LINE = 1 << 20  # bytes; a real one has about 2,600
READ_BUFFER = 1 << 18
PARSE_ROWS = 512
VECTOR_HEADER = re.compile(rb"([1-9]\d*) ([1-9]\d*)\s*")
NUMBERS = re.compile(rb"(?: [-+]?(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?)++")
Rows = Iterator[tuple[list[str], np.ndarray]]


class BrokenVectorsError(Exception):
    """`open_vectors` adds the file's name."""


def vector_path(folder: Path, name: str) -> Path:
    """The file, wherever it was unpacked to; or else the archive that should hold it."""
    if name not in VECTOR_FILES:
        path = Path(name).expanduser()
        return path if path.exists() else folder / path
    file = Path(VECTOR_FILES[name]).name
    for below, packing in product(("embeddings/*/", "embeddings/", "", "*/"), ("", ".gz")):
        for path in sorted(folder.glob(below + file + packing)):
            if path.is_file():
                return path
    archive = folder / "embeddings.zip"
    return archive if archive.exists() else folder / "embeddings" / VECTOR_FILES[name]


@contextmanager
def open_vectors(folder: Path, name: str) -> Iterator[io.BufferedReader]:
    path = vector_path(folder, name)
    member = VECTOR_FILES.get(name, "")
    shown = path / member if path.suffix == ".zip" else path
    try:
        with open_packed(path, Path(member).name) as data:
            file = io.BufferedReader(data, READ_BUFFER)
            start = file.peek()[:60]
            yield file
    except FileNotFoundError:
        raise KernelError(f"{shown}: the file is missing") from None
    except BrokenVectorsError as error:
        raise KernelError(f"{shown}, {error}; the file starts with {repr(start)[1:]}") from None


def read_head(file: io.BufferedReader, binary: bool) -> tuple[int, int]:
    """The rows that a header promises, or 0, and their width. It leaves the file at the first."""
    line = file.readline(LONGEST_VECTOR_LINE).removeprefix(b"\xef\xbb\xbf")
    if header := VECTOR_HEADER.fullmatch(line):
        return int(header[1]), int(header[2])
    if binary:
        raise BrokenVectorsError("line 1: expected word2vec's header, the rows and their width")
    check_length(line, 1)
    first_row = file.tell() - len(line)
    # Of a few rows, since the first key may end in a number.
    lines = [line, *(file.readline(LONGEST_VECTOR_LINE) for _ in range(4))]
    runs = [run for one in lines for run in NUMBERS.finditer(one.rstrip())]
    widths = [run[0].count(b" ") for run in runs if run.end() == len(run.string)]
    if not widths or re.search(rb"[\t\r]", line.rstrip()):
        raise BrokenVectorsError(
            "line 1: expected a header, or a word and numbers, spaces between, then LF or CRLF"
        )
    file.seek(first_row)
    return 0, max(widths, key=widths.count)


def check_length(line: bytes, number: int) -> None:
    if len(line) >= LONGEST_VECTOR_LINE:
        limit = f"the limit of {LONGEST_VECTOR_LINE:,} bytes"
        raise BrokenVectorsError(f"line {number}: longer than {limit}")


def decoded(key: bytes) -> str:
    """With its accents composed, as the texts' are."""
    return unicodedata.normalize("NFC", key.decode("utf-8", "surrogateescape"))


def numbers_of(line: bytes, number: int, width: int) -> bytes | None:
    """None if the line's key has spaces (". . .", "windows 10"), and so can't be a token."""
    body = line.rstrip().partition(b" ")[2]
    fields = body.count(b" ") + 1 if body else 0
    if fields < width:
        expected = f"expected a word and {width} numbers, spaces between"
        raise BrokenVectorsError(f"line {number}: {expected}, not {fields}")
    return body if fields == width else None


def parse_lines(bodies: dict[int, bytes], width: int) -> np.ndarray:
    """`bodies` go by their lines' numbers."""
    fields = pc.split_pattern(pa.array(bodies.values(), pa.large_binary()), b" ").flatten()
    try:
        return np.reshape(fields.cast(pa.float32()), (-1, width))
    except pa.ArrowInvalid:
        number = min(bodies, key=lambda line: bool(NUMBERS.fullmatch(b" " + bodies[line])))
        raise BrokenVectorsError(f"line {number}: holds something that is not a number") from None


def text_rows(file: io.BufferedReader, wanted: Container[str]) -> Rows:
    promised, width = read_head(file, binary=False)
    keys: list[str] = []
    bodies: dict[int, bytes] = {}
    rows = 0
    balance = 0  # rows that have the width, less those with more fields
    lines = iter(partial(file.readline, LONGEST_VECTOR_LINE), b"")
    for number, line in enumerate(lines, 2 if promised else 1):
        if line.isspace():
            continue
        check_length(line, number)
        rows += 1
        space = line.find(b" ")
        key = decoded(line[:space])
        is_wanted = key.lower() in wanted
        is_suspect = rows == 1 or space < 1 or line[-1:] != b"\n"  # a file may be cut short
        if is_wanted or is_suspect:
            body = numbers_of(line, number, width)
            balance += 1 if body else -1
            if body and is_wanted:
                keys.append(key)
                bodies[number] = body
        if len(keys) == PARSE_ROWS:
            yield keys, parse_lines(bodies, width)
            keys = []
            bodies = {}
    if balance < -1:
        raise BrokenVectorsError(f"most lines: expected a word and {width} numbers, but found more")
    if rows < promised:
        raise BrokenVectorsError(f"row {rows + 1}: cut short, as the header promises {promised:,}")
    yield keys, parse_lines(bodies, width)


def binary_rows(file: io.BufferedReader, wanted: Container[str]) -> Rows:
    promised, width = read_head(file, binary=True)
    expected = f"expected {promised:,} rows, each a word, a space and {width} binary numbers"
    next_row = re.compile(rb"\n*([^ ]*+) (.{%d})" % (4 * width), re.DOTALL).match
    rows = 0
    rest = b""
    while len(rest) < LONGEST_VECTOR_LINE and (block := file.read(READ_BUFFER)):
        block = rest + block
        end = 0
        keys, bodies = [], []
        while rows < promised and (row := next_row(block, end)):
            rows += 1
            end = row.end()
            key = decoded(row[1])
            if key.lower() in wanted:
                keys.append(key)
                bodies.append(row[2])
        rest = block[end:]
        yield keys, np.frombuffer(b"".join(bodies), "<f4").reshape(-1, width)
    if rows < promised:
        raise BrokenVectorsError(f"row {rows + 1}: {expected}, but it ends here")
    if rest.strip():
        raise BrokenVectorsError(f"row {rows}: {expected}, but more follows")


def is_binary(name: str) -> bool:
    return ".bin" in Path(VECTOR_FILES.get(name, name)).suffixes


def read_width(folder: Path, name: str) -> int:
    with open_vectors(folder, name) as file:
        return read_head(file, is_binary(name))[1]


def read_vectors(
    folder: Path, name: str, wanted: Container[str], tick: Callable[[], None] = lambda: None
) -> tuple[list[str], np.ndarray]:
    """The keys that are wanted in lower case, and their rows in fp16. `tick` may raise."""
    keys, blocks = [], []
    reader = binary_rows if is_binary(name) else text_rows
    with open_vectors(folder, name) as file:
        for block_keys, values in reader(file, wanted):
            usable = (np.abs(values) <= np.finfo(np.float16).max).all(1)
            if not usable.all():
                key = block_keys[usable.argmin()]
                raise BrokenVectorsError(f"key {key!r}: a value is huge or not a number")
            keys += block_keys
            blocks.append(torch.tensor(values).half().numpy())  # NumPy converts far more slowly
            tick()
    return keys, np.concatenate(blocks)
