"""`quora-kernel predict`: texts, a table or standard input, scored into CSV."""

import csv
import gzip
import os
import queue
import re
import sys
import threading
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path
from typing import IO, Any

import numpy as np
from tqdm import tqdm

from quora_kernel.runtime.errors import KernelError
from quora_kernel.runtime.output import replacing, set_aside
from quora_kernel.runtime.tables import checked_lines
from quora_kernel.serving.model import MOST_FOR_A_THREAD
from quora_kernel.settings import RunSettings
from quora_kernel.tasks.any_table import has_column, table_rows
from quora_kernel.tasks.questions import checked_question
from quora_kernel.workbench.estimator import Estimator

CHARACTERS_A_ROW = 200  # a longer text counts as several rows, which bounds a batch's memory
PAUSE = 0.05
WORDS_SHOWN = 5
TABLE_SUFFIXES = (".csv", ".tsv", ".jsonl", ".parquet", ".gz", ".zip")
NUMBER = r"[-+]\.?\d[\d.,]*([eE][-+]?\d+)?$"
FORMULA = re.compile(rf"^(?!{NUMBER})(?=[-+=@\t\r])")
Row = tuple[object, str]  # an id and a text


def rows_of(path: Path, run: RunSettings, needs_id: bool) -> tuple[str, Iterator[Row]]:
    """The name of the id column, and the rows. With no such column, they are numbered from 0."""
    if run.header and has_column(path, replace(run, header=()), run.text_column):
        run = replace(run, header=())  # unlike the training table, it has its own
    if run.id_column and (needs_id or has_column(path, run, run.id_column)):
        rows = table_rows(path, run, [run.text_column, run.id_column])
        return run.id_column, (
            (name.strip(), checked_question(text, path, line)) for line, (text, name) in rows
        )
    rows = table_rows(path, run, [run.text_column], empty=True)
    return "row", enumerate(checked_question(text, path, line) for line, (text,) in rows)


def standard_input() -> Iterator[str]:
    # A file of its own, since Python aborts if it has to leave while a thread waits on sys.stdin.
    descriptor = os.dup(sys.stdin.fileno())
    with open(descriptor, encoding="utf-8-sig", errors="surrogateescape", newline="") as file:
        for line in checked_lines(Path("standard input"), file):
            yield line.rstrip("\r\n")


def as_they_arrive(rows: Iterable[Row], most: int) -> Iterator[list[Row]]:
    """A batch ends when the rows pause, so a slow pipe is answered at once, and a file in bulk."""
    waiting: queue.Queue[Row | Exception] = queue.Queue(1000)

    def read() -> None:
        try:
            for row in rows:
                waiting.put(row)
        except Exception as error:
            waiting.put(error)
        waiting.shutdown()

    threading.Thread(target=read, daemon=True).start()
    while True:
        batch: list[Row] = []
        size = 0
        try:
            while size < most:
                row = waiting.get(timeout=PAUSE if batch else None)
                if isinstance(row, Exception):
                    yield batch
                    raise row
                batch.append(row)
                size += 1 + len(row[1]) // CHARACTERS_A_ROW
        except queue.Empty:
            pass
        except queue.ShutDown:
            yield batch
            return
        yield batch


def as_text(cell: object) -> str:
    """A spreadsheet would run a cell that starts like a formula."""
    return FORMULA.sub("'", str(cell))


def listed(effects: list[tuple[str, float]]) -> str:
    return "; ".join(f"{word} {change:+.3f}" for word, change in effects[:WORDS_SHOWN])


def answers(model: Estimator, probabilities: np.ndarray) -> dict[str, list[Any]]:
    """Of many classes, only the likeliest. Each of several labels has a column."""
    task = model.task
    chosen = task.chosen(probabilities, model.threshold)
    if task.has_many:
        probabilities = probabilities.max(1)
        chosen = model.classes[chosen]
    names = (
        [f"probability {name}" for name in task.classes] if task.has_several else ["probability"]
    )
    table = {
        name: [f"{one:.6f}" for one in own]
        for name, own in zip(names, np.atleast_2d(probabilities.T), strict=True)
    }
    if task.has_several:
        return table | {
            "prediction": [as_text("; ".join(model.classes[row > 0])) for row in chosen]
        }
    return table | {"prediction": list(map(as_text, chosen.tolist()))}


def write_predictions(
    model: Estimator, key: str, rows: Iterable[Row], file: IO[str], explain: bool, bar: bool
) -> None:
    writer = csv.writer(file, lineterminator="\n")
    explanation = ["explanation"] if explain else []
    names = answers(model, model.model.probabilities([]))
    writer.writerow([key, *names, *explanation, model.recipe.run.text_column])
    most = model.model.cores * MOST_FOR_A_THREAD // (16 if explain else 1)
    done = 0
    hidden = None if bar else True  # with None, it shows only on a terminal
    with tqdm(unit=" rows", unit_scale=True, leave=False, disable=hidden) as progress:
        for batch in as_they_arrive(rows, most):
            texts = [text for _, text in batch]
            probabilities = model.model.probabilities(texts, done)
            columns = [
                [as_text(name) for name, _ in batch],
                *answers(model, probabilities).values(),
            ]
            if explain:
                columns.append(list(map(listed, model.explanations(texts))))
            writer.writerows(zip(*columns, map(as_text, texts), strict=True))
            file.flush()
            done += len(batch)
            progress.update(len(batch))


def check_files(texts: Sequence[str], table: Path | None, output: str | None) -> None:
    if texts and table:
        raise KernelError("give texts or --input, not both")
    if len(texts) == 1 and texts[0].endswith(TABLE_SUFFIXES) and os.path.isfile(texts[0]):
        raise KernelError(f"{texts[0]} is a file; to score its rows, write --input {texts[0]}")
    if table and not table.is_file():
        hint = "without --input, each line of standard input is a text"
        raise KernelError(f"there is no file {table}; {hint}")
    if output:
        path = Path(output).expanduser()
        is_taken = path.exists() and (not path.is_file() or (table and path.samefile(table)))
        if is_taken or output.endswith(("/", os.sep, ".zip")):
            raise KernelError(f"--output names a new .csv or .csv.gz file, so it can't be {output}")


def predict(
    model: Estimator,
    texts: Sequence[str],
    table: Path | None,
    output: str | None,
    explain: bool,
    needs_id: bool,
) -> None:
    """Scores the texts, or else the table, or else standard input's lines. It writes CSV."""
    if table:
        key, rows = rows_of(table, model.recipe.run, needs_id)
        rows = chain(list(islice(rows, 1)), rows)  # a wrong header shows before anything is written
    else:
        key = "row"
        rows = enumerate(texts or standard_input())
    if output:
        path = Path(output).expanduser()
        path.parent.mkdir(parents=True, exist_ok=True)
        opener = gzip.open if path.suffix == ".gz" else open
        with replacing(path) as draft:
            with opener(draft, "wt", encoding="utf-8", newline="") as file:
                write_predictions(model, key, rows, file, explain, bar=True)
            set_aside(path.parent, [path.name])
        return
    sys.stdout.reconfigure(encoding="utf-8")  # type: ignore[union-attr]
    bar = not texts and not sys.stdout.isatty()
    try:
        write_predictions(model, key, rows, sys.stdout, explain, bar)
    except BrokenPipeError:  # the reader, such as `head`, has had enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
