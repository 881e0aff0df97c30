"""`load_model` and `quora-kernel predict`: saved models at home."""

import csv
import gzip
import os
import pkgutil
import queue
import sys
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import IO, Any

import numpy as np
from tqdm import tqdm

from quora_kernel.data.questions import checked_question
from quora_kernel.runtime.clock import Clock
from quora_kernel.runtime.devices import usable_devices
from quora_kernel.runtime.errors import KernelError
from quora_kernel.runtime.options import KernelRecipe, check_key
from quora_kernel.runtime.output import replacing, set_aside
from quora_kernel.runtime.tables import checked_lines, header_names, plain_name, read_rows
from quora_kernel.serving.loading import COLUMN_SETTINGS, MACHINE_SETTINGS, load_saved
from quora_kernel.serving.model import TEXTS_FOR_A_THREAD, SavedModel
from quora_kernel.settings import Method, RunSettings
from quora_kernel.workbench.catalogue import load_recipe

# Saved models call for these by name, so an entry stays for good.
SHIPPED_NETWORKS = {
    "StatsGru": "stats_gru",
    "PmeGru": "pme_gru",
    "LstmConv": "lstm_conv",
    "LstmGru": "lstm_gru",
    "MaxGru": "max_gru",
    "AttentiveLstm": "attentive_lstm",
    "TfidfRegression": "tfidf",
}
CHARACTERS_A_ROW = 200  # a longer text counts as several rows, which bounds a batch's memory
PAUSE, WORDS_SHOWN = 0.05, 5
FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
Row = tuple[str, str]  # an id and a text


def load_model(
    folder: str | Path,
    recipe: str | Path | KernelRecipe | None = None,
    settings: Mapping[str, Any] | None = None,
) -> SavedModel:
    """What a run with `save` wrote. `recipe` is needed if it had a network, `clean` or `features` of your own."""
    given = load_recipe(recipe) if isinstance(recipe, str | Path) else recipe
    own, changes = (
        {method.name: method for method in getattr(given, "methods", ())},
        dict(settings or {}),
    )

    def code_for(name: str, network: str) -> Method | None:
        if name in own or network not in SHIPPED_NETWORKS:
            return own.get(name)
        return Method(
            name, pkgutil.resolve_name(f"quora_kernel.models.{SHIPPED_NETWORKS[network]}:{network}")
        )

    known = [*MACHINE_SETTINGS, *COLUMN_SETTINGS, "threshold"]
    for key in changes:
        if key in vars(RunSettings()) and key not in known:
            raise KernelError(f"{key} can't change in a saved model; only {', '.join(known)} can")
        check_key(key, known)
    threshold = changes.pop("threshold", None)
    if threshold is not None and not (
        isinstance(threshold, float | np.floating) and 0 < threshold < 1
    ):
        raise KernelError(
            f"a saved model's threshold is a probability between 0 and 1, not {threshold!r:.40}"
        )
    device = usable_devices(RunSettings(device=changes.get("device", "cpu")), Clock())[0]
    model = load_saved(Path(folder).expanduser(), code_for, changes, device)
    model.threshold = float(threshold or model.threshold)
    return model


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
    return f"'{cell}" if cell.startswith(FORMULA_STARTS) else cell


def write_predictions(
    model: SavedModel, key: str, rows: Iterable[Row], file: IO[str], explain: bool, bar: bool
) -> None:
    writer, most = (
        csv.writer(file, lineterminator="\n"),
        model.cores * TEXTS_FOR_A_THREAD[-1] // (16 if explain else 1),
    )
    writer.writerow(
        [key, "probability", "prediction", *["explanation"] * explain, model.recipe.run.text_column]
    )
    with tqdm(
        unit=" rows", unit_scale=True, leave=False, smoothing=0, disable=None if bar else True
    ) as progress:
        for batch in as_they_arrive(rows, most):
            ids, texts = [one for one, _ in batch], [text for _, text in batch]
            probabilities = model.predict_proba(texts)[:, 1]
            columns = [
                ids,
                [f"{one:.6f}" for one in probabilities],
                (1 * (probabilities > model.threshold)).tolist(),
            ]
            if explain:
                shown = (pairs[:WORDS_SHOWN] for pairs in model.explanations(texts))
                columns.append(
                    [
                        "; ".join(f"{word} {change:+.3f}" for word, change in pairs)
                        for pairs in shown
                    ]
                )
            writer.writerows(zip(*columns, map(as_text, texts), strict=True))
            file.flush()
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
    model: SavedModel,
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
