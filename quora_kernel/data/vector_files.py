"""Readers of vector files. They look at a row's key first, and parse only the rows that are wanted."""

import io
import re
from collections.abc import Callable, Container, Iterator
from contextlib import contextmanager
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
VECTOR_HEADER = re.compile(rb"(\d+) ([1-9]\d*)\s*")
NUMBERS = re.compile(rb"(?: [-+]?(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?)++")
Rows = Iterator[tuple[list[str], np.ndarray]]


class BrokenVectorsError(Exception):
    """`open_vectors` adds the file's name."""


def vector_path(folder: Path, name: str) -> Path:
    """The file, wherever it was unpacked to; or else the archive that should hold it."""
    if name not in VECTOR_FILES:
        path = Path(name).expanduser()
        return path if path.exists() else folder / path
    file, archive = Path(VECTOR_FILES[name]).name, folder / "embeddings.zip"
    patterns = product(("embeddings/*/", "embeddings/", "", "*/"), (file, f"{file}.gz"))
    found = (
        path
        for below, called in patterns
        for path in sorted(folder.glob(below + called))
        if path.is_file()
    )
    return next(found, archive if archive.exists() else folder / "embeddings" / VECTOR_FILES[name])


@contextmanager
def open_vectors(folder: Path, name: str) -> Iterator[io.BufferedReader]:
    path, known = vector_path(folder, name), VECTOR_FILES.get(name, "")
    shown = f"{path}/{known}" if known and path.suffix == ".zip" else str(path)
    try:
        with open_packed(path, Path(known).name) as data:
            start = (reader := io.BufferedReader(data)).peek()[:60]  # type: ignore[type-var]
            yield reader  # type: ignore[misc]
    except FileNotFoundError:
        raise KernelError(f"{shown}: the file is missing") from None
    except BrokenVectorsError as error:
        raise KernelError(f"{shown}, {error}; the file starts with {repr(start)[1:]}") from None


def read_head(file: io.BufferedReader, binary: bool) -> tuple[int | None, int, bytes]:
    """The rows that a header promises, the width, and the rows that were read to find it."""
    line = file.readline(LONGEST_VECTOR_LINE).removeprefix(b"\xef\xbb\xbf")
    if header := VECTOR_HEADER.fullmatch(line):
        return int(header[1]), int(header[2]), b""
    if binary:
        raise BrokenVectorsError(
            "line 1: expected word2vec's header, the number of rows and their width"
        )
    check_length(len(line), 1)
    # Of a few rows, since the first key may end in a number.
    lines = [line, *(file.readline(LONGEST_VECTOR_LINE) for _ in range(4))]
    runs = [run for one in lines for run in NUMBERS.finditer(one.rstrip())]
    widths = [run[0].count(b" ") for run in runs if run.end() == len(run.string)]
    if not widths or re.search(rb"[\t\r]", line.rstrip()):
        raise BrokenVectorsError(
            "line 1: expected a header, or a word and numbers, spaces between, then LF or CRLF"
        )
    return None, max(widths, key=widths.count), b"".join(lines)


def check_length(length: int, number: int) -> None:
    if length >= LONGEST_VECTOR_LINE:
        raise BrokenVectorsError(
            f"line {number}: longer than the limit of {LONGEST_VECTOR_LINE:,} bytes"
        )


def split_line(line: bytes, number: int, width: int) -> bytes | None:
    """A line's numbers, or None if its key has spaces (". . .", "windows 10"), and so can't be a token."""
    body = line.rstrip().partition(b" ")[2]
    if (fields := body.count(b" ") + bool(body)) < width:
        raise BrokenVectorsError(
            f"line {number}: expected a word and {width} numbers, spaces between, not {fields}"
        )
    return body if fields == width else None


def parse_lines(lines: list[tuple[str, int, bytes]], width: int) -> tuple[list[str], np.ndarray]:
    fields = pc.split_pattern(
        pa.array([body for _, _, body in lines], pa.large_binary()), b" "
    ).flatten()
    try:
        values = fields.cast(pa.float32()).to_numpy()
    except pa.ArrowInvalid:
        number = next(
            (number for _, number, body in lines if not NUMBERS.fullmatch(b" " + body)), lines[0][1]
        )
        raise BrokenVectorsError(f"line {number}: holds something that is not a number") from None
    return [key for key, _, _ in lines], values.reshape(-1, width)


def whole_lines(file: io.BufferedReader, first: bytes) -> Iterator[bytes]:
    """Blocks that end where a line does, unless that line is over the limit."""
    yield first
    while block := file.read(READ_BUFFER):
        yield block + file.readline(LONGEST_VECTOR_LINE)


def text_rows(file: io.BufferedReader, wanted: Container[str]) -> Rows:
    promised, width, first = read_head(file, binary=False)
    picked: list[tuple[str, int, bytes]] = []
    number, rows, last, balance = 0 if first else 1, 0, None, 0
    for block in whole_lines(file, first):
        end = 0
        while (start := end) < len(
            block
        ):  # by position: copying out each line would double the time
            end, number = block.find(b"\n", start) + 1 or len(block), number + 1
            check_length(end - start, number)
            if (
                space := block.find(b" ", start, end)
            ) <= start:  # a blank line, or one with no key or no numbers
                if block[start:end].isspace():
                    continue
                split_line(block[start:end], number, width)
            rows, last = rows + 1, (block, start, end, number)
            key = block[start:space].decode("utf-8", "surrogateescape")
            if key.lower() in wanted or rows == 1:
                body = split_line(block[start:end], number, width)
                balance += 1 if body else -1
                picked += [(key, number, body)] if body and key.lower() in wanted else []
        if len(picked) >= PARSE_ROWS:
            yield parse_lines(picked, width)
            picked = []
    if last:
        block, start, end, number = last
        split_line(block[start:end], number, width)
    if balance < -1:
        raise BrokenVectorsError(
            f"most lines: expected a word and {width} numbers, but there are more"
        )
    if promised is not None and rows < promised:
        raise BrokenVectorsError(
            f"row {rows + 1}: cut short, as the header promises {promised:,} rows"
        )
    yield parse_lines(picked, width)


def binary_rows(file: io.BufferedReader, wanted: Container[str]) -> Rows:
    promised, width, _ = read_head(file, binary=True)
    expected = f"expected {promised:,} rows, each a word, a space and {width} binary numbers"
    keys, bodies = list[str](), list[bytes]()
    buffer, place, size = b"", 0, 4 * width
    for row in range(1, (promised or 0) + 1):
        while (space := buffer.find(b" ", place)) < 0 or space + size >= len(buffer):
            more = file.read(READ_BUFFER)
            if not more or len(buffer) - place > 2 * LONGEST_VECTOR_LINE:
                raise BrokenVectorsError(f"row {row}: {expected}, but it ends here")
            yield keys, np.frombuffer(b"".join(bodies), "<f4").reshape(-1, width)
            buffer, place, keys, bodies = buffer[place:] + more, 0, [], []
        key = buffer[place:space].lstrip(b"\n").decode("utf-8", "surrogateescape")
        place = space + 1 + size
        if key.lower() in wanted:
            keys.append(key)
            bodies.append(buffer[space + 1 : place])
    if (buffer[place:] + file.read(READ_BUFFER)).strip():
        raise BrokenVectorsError(f"row {promised}: {expected}, but more follows")
    yield keys, np.frombuffer(b"".join(bodies), "<f4").reshape(-1, width)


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
    with open_vectors(folder, name) as file:
        for block_keys, values in (binary_rows if is_binary(name) else text_rows)(file, wanted):
            usable = (np.abs(values) <= np.finfo(np.float16).max).all(1)
            if not usable.all():
                key = block_keys[usable.argmin()]
                raise BrokenVectorsError(f"key {key!r}: a value is huge or not a number")
            keys += block_keys
            blocks.append(torch.tensor(values).half().numpy())  # NumPy converts far more slowly
            tick()
    return keys, np.concatenate(blocks)
