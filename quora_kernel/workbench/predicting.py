"""`quora-kernel predict`: texts, a table or standard input, scored into CSV."""

import csv
import gzip
import os
import queue
import re
import sys
import threading
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import IO

from tqdm import tqdm

from quora_kernel.runtime.errors import KernelError
from quora_kernel.runtime.output import replacing, set_aside
from quora_kernel.runtime.tables import checked_lines, header_names, plain_name, read_rows
from quora_kernel.serving.model import MOST_FOR_A_THREAD
from quora_kernel.settings import RunSettings
from quora_kernel.tasks.questions import checked_question
from quora_kernel.workbench.estimator import Estimator

CHARACTERS_A_ROW = 200  # a longer text counts as several rows, which bounds a batch's memory
PAUSE = 0.05
WORDS_SHOWN = 5
FORMULA = re.compile(r"(?![-+]\d[\d.,]*(e[-+]?\d+)?$)[-+=@\t\r]", re.IGNORECASE)  # but no number
Row = tuple[str, str]  # an id and a text


def table_rows(path: Path, run: RunSettings, needs_id: bool) -> tuple[str, Iterator[Row]]:
    """The name of the id column, and the rows. With no such column, they are numbered from 0."""
    key = (
        run.id_column
        if run.id_column and (needs_id or plain_name(run.id_column) in header_names(path))
        else ""
    )
    rows = enumerate(read_rows(path, [run.text_column, *filter(None, [key])], empty=not key))
    return key or "row", (
        (ids[0].strip() if ids else str(number), checked_question(text, path, line))
        for number, (line, (text, *ids)) in rows
    )


def standard_input() -> Iterator[str]:
    # A file of its own, since Python aborts if it has to leave while a thread waits on sys.stdin.
    with open(
        sys.stdin.fileno(),
        encoding="utf-8-sig",
        errors="surrogateescape",
        newline="",
        closefd=False,
    ) as file:
        yield from (line.rstrip("\r\n") for line in checked_lines(Path("standard input"), file))


def as_they_arrive(rows: Iterable[Row], most: int) -> Iterator[list[Row]]:
    """In batches that end when the rows pause, so that a slow pipe is answered at once and a file in bulk."""
    waiting: queue.Queue[Row | Exception | None] = queue.Queue(1000)

    def read() -> None:
        try:
            for row in rows:
                waiting.put(row)
            waiting.put(None)
        except Exception as error:
            waiting.put(error)

    threading.Thread(target=read, daemon=True).start()
    batch, size = list[Row](), 0
    while True:
        try:
            if not isinstance(item := waiting.get(timeout=PAUSE if batch else None), tuple):
                break
            batch.append(item)
            size += 1 + len(item[1]) // CHARACTERS_A_ROW
        except queue.Empty:
            size = most
        if size >= most:
            yield batch
            batch, size = [], 0
    yield batch
    if item:
        raise item


def as_text(cell: str) -> str:
    """A spreadsheet would run a cell that starts like a formula."""
    return f"'{cell}" if FORMULA.match(cell) else cell


def write_predictions(
    model: Estimator, key: str, rows: Iterable[Row], file: IO[str], explain: bool, bar: bool
) -> None:
    writer = csv.writer(file, lineterminator="\n")
    explanation = ["explanation"] if explain else []
    writer.writerow([key, "probability", "prediction", *explanation, model.recipe.run.text_column])
    most = model.model.cores * MOST_FOR_A_THREAD // (16 if explain else 1)
    done = 0
    with tqdm(
        unit=" rows", unit_scale=True, leave=False, disable=None if bar else True
    ) as progress:
        for batch in as_they_arrive(rows, most):
            texts = [text for _, text in batch]
            probabilities = model.model.probabilities(texts, done)
            columns = [
                [as_text(name) for name, _ in batch],
                [f"{one:.6f}" for one in probabilities],
                (probabilities > model.threshold).astype(int).tolist(),
            ]
            if explain:
                shown = [pairs[:WORDS_SHOWN] for pairs in model.explanations(texts)]
                listed = [[f"{word} {change:+.3f}" for word, change in pairs] for pairs in shown]
                columns.append(["; ".join(one) for one in listed])
            writer.writerows(zip(*columns, map(as_text, texts), strict=True))
            file.flush()
            done += len(batch)
            progress.update(len(batch))


def check_files(texts: Sequence[str], table: str | None, output: str | None) -> None:
    if texts and table:
        raise KernelError("give texts or --input, not both")
    if (
        len(texts) == 1
        and texts[0].endswith((".csv", ".tsv", ".gz", ".zip"))
        and os.path.isfile(texts[0])
    ):
        raise KernelError(f"{texts[0]} is a file; to score its rows, write --input {texts[0]}")
    if table and not Path(table).expanduser().is_file():
        raise KernelError(
            f"there is no file {table}; without --input, each line of standard input is a text"
        )
    if output:
        path = Path(output).expanduser()
        is_taken = path.exists() and (
            not path.is_file() or bool(table and path.samefile(Path(table).expanduser()))
        )
        if is_taken or output.endswith(("/", os.sep, ".zip")):
            raise KernelError(
                f"--output names a new .csv or .csv.gz file for the predictions, so it can't be {output}"
            )


def predict(
    model: Estimator,
    texts: Sequence[str],
    table: str | None,
    output: str | None,
    explain: bool,
    needs_id: bool,
) -> None:
    """Scores the texts, or else the table, or else standard input's lines. It writes CSV."""
    if table:
        key, rows = table_rows(Path(table).expanduser(), model.recipe.run, needs_id)
        rows = chain(list(islice(rows, 1)), rows)  # a wrong header shows before anything is written
    else:
        key, rows = (
            "row",
            ((str(number), text) for number, text in enumerate(texts or standard_input())),
        )
    if output:
        (path := Path(output).expanduser()).parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as draft:
            with (gzip.open if path.suffix == ".gz" else open)(
                draft, "wt", encoding="utf-8", newline=""
            ) as file:
                write_predictions(model, key, rows, file, explain, bar=True)
            set_aside(path.parent, [path.name])
        return
    sys.stdout.reconfigure(encoding="utf-8")  # type: ignore[union-attr]
    try:
        write_predictions(
            model, key, rows, sys.stdout, explain, bar=not (texts or sys.stdout.isatty())
        )
    except BrokenPipeError:  # the reader, such as `head`, has had enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
