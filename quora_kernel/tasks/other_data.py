"""The files of any competition but Quora's, or one labelled table."""

import atexit
import shutil
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import mkdtemp

import numpy as np

from quora_kernel.runtime.errors import KernelError
from quora_kernel.runtime.inputs import find_input, input_folders
from quora_kernel.runtime.tables import DELIMITERS, read_by_key
from quora_kernel.settings import ENCODER_PREFIX, VECTOR_FILES, Recipe, RunSettings
from quora_kernel.tasks.any_table import form_of, has_column, open_text, records_of, table_rows
from quora_kernel.tasks.classification import Classification
from quora_kernel.tasks.labels import read_classes, read_several
from quora_kernel.tasks.questions import Questions, check_not_empty, checked_question

STEMS = {"train": ["train"], "test": ["test"], "sample": ["sample_submission", "sampleSubmission"]}
ENDINGS = [
    form + packing
    for form in (".csv", ".tsv", ".jsonl", ".parquet", "")
    for packing in ("", ".gz", ".zip")
]


def names_of(table: str, run: RunSettings) -> list[str]:
    """What the "train", "test" or "sample" table may be called. Kaggle may have unpacked it."""
    if name := getattr(run, f"{table}_file"):
        return [name, name.removesuffix(".zip").removesuffix(".gz")]
    return [stem + ending for stem in STEMS[table] for ending in ENDINGS]


def table_in(folder: Path, table: str, run: RunSettings) -> Path | None:
    found = next((folder / one for one in names_of(table, run) if (folder / one).is_file()), None)
    if not found and getattr(run, f"{table}_file") and folder.is_dir():
        raise KernelError(f"{folder}: missing {names_of(table, run)[0]}")
    return found


def find_data(run: RunSettings, tables: Sequence[str]) -> Path:
    """The competition's own mount comes before any other folder that has such tables."""
    given = run.input
    if Path(given).expanduser().is_file():
        return Path(given).expanduser()
    if run.competition:
        mounts = [one for one, route in input_folders(given).items() if run.competition in route]
        given = str(mounts[0]) if mounts else given
    return find_input(given, [names_of(table, run) for table in tables])


def read_header(path: Path, run: RunSettings) -> list[str]:
    """Of a table of answers."""
    if form_of(path) != "delimited":
        return next((list(record) for _, record in records_of(path, run)), [""])
    with open_text(run, path) as file:
        line = file.readline().rstrip(f"{DELIMITERS} \r\n")
    header = [name.strip('" ') for name in line.split(max(DELIMITERS, key=line.count))]
    if len(header) < 2 or not all(header):
        raise KernelError(f"{path}: expected an id and answers in the header, not {line[:80]!r}")
    return header


def read_sample(path: Path, run: RunSettings) -> tuple[list[str], list[str]]:
    """The sample submission's header, and its ids in order."""
    header = read_header(path, run)
    if form_of(path) != "delimited":
        return header, [cells[0].strip() for _, cells in table_rows(path, run, header[:1])]
    return header, list(read_by_key(path, header[0], opener=partial(open_text, run)))


def read_test_rows(path: Path, sample: Path | None, run: RunSettings) -> Questions:
    """In the order of the sample submission, if there is one. They have no labels."""
    key = run.id_column
    is_default = key == RunSettings.id_column and run.text_column != RunSettings.text_column
    if is_default and not has_column(path, run, key):
        key = ""
    header, wanted = read_sample(sample, run) if sample else ([], [])
    if header and not key and has_column(path, run, header[0]):
        key = header[0]
    texts: dict[str, str] = {}
    lines: dict[str, int] = {}
    columns = [run.text_column, key] if key else [run.text_column]
    for line, (text, *ids) in table_rows(path, run, columns, empty=not key):
        name = ids[0].strip().strip("" if run.quoted else '"') if key else str(len(texts))
        if not name or name in lines:
            fault = f"{name[:40]!r} repeats line {lines[name]}" if name else "is empty"
            raise KernelError(f"{path}, line {line}: the {key} {fault}")
        lines[name] = line
        texts[name] = checked_question(text, path, line)
    check_not_empty(list(texts.values()), path)
    if wanted and not key and len(wanted) == len(texts):
        texts = dict(zip(wanted, texts.values(), strict=True))
    if wanted and (odd := texts.keys() ^ wanted):
        raise KernelError(
            f"{sample} and {path.name} must have the same ids; one lacks {min(odd)!r}"
        )
    ids = wanted or list(texts)
    id_column, *answers = header or [key or "row"]
    ordered = [texts[one] for one in ids]
    return Questions(ordered, np.zeros(0), [], ids, id_column, [], path.parent, answers)


def read_questions(folder: str | Path, run: RunSettings | None = None) -> Questions:
    """From a folder, with or without test rows, or from one labelled table."""
    run = run or RunSettings()
    source = Path(folder).expanduser()
    train = source if source.is_file() else table_in(source, "train", run)
    questions = Questions([], np.zeros(0), [], [], "", [], source)
    if test := table_in(source, "test", run):
        questions = read_test_rows(test, table_in(source, "sample", run), run)
    if not train:
        raise KernelError(f"{source}: missing train.csv")

    label_columns = run.label_columns()
    columns = [run.text_column, *label_columns, *filter(None, [run.group_column])]
    rows = list(table_rows(train, run, columns, [run.id_column]))
    lines = [line for line, _ in rows]
    texts = [checked_question(cells[0], train, line) for line, cells in rows]
    check_not_empty(texts, train)
    if len(label_columns) > 1:
        several = [cells[1 : 1 + len(label_columns)] for _, cells in rows]
        labels, classes = read_several(several, lines, train), list(label_columns)
    else:
        labels, classes = read_classes([cells[1] for _, cells in rows], lines, run, train)
    return replace(
        questions,
        texts=texts + questions.texts,
        labels=labels,
        classes=classes,
        folder=train.parent,
        train_qids=[cells[-1].strip() for _, cells in rows],
        groups=[cells[-2].strip() for _, cells in rows] if run.group_column else [],
    )


def with_attached_vectors(recipe: Recipe, folder: Path) -> Path:
    """The folder; or if vector files are elsewhere in the input, one with links to them."""
    files = {file for method in recipe.methods for file in method.files}
    files = {file for file in files if not file.startswith(ENCODER_PREFIX)}
    if not files:
        return folder
    searched = [folder]
    with suppress(KernelError):  # the input is one table
        searched += input_folders(recipe.run.input)
    found = {}
    for file in files:
        name = Path(VECTOR_FILES.get(file, file)).name
        paths = (one / place for one in searched for place in (file, name, f"{name}.gz"))
        if path := next(filter(Path.is_file, paths), None):
            found[path.name if file in VECTOR_FILES else file] = path
    if all(path.is_relative_to(folder) for path in found.values()):
        return folder
    links = Path(mkdtemp(prefix="vectors-"))
    atexit.register(shutil.rmtree, links, ignore_errors=True)
    for name, path in found.items():
        if not Path(name).is_absolute() and ".." not in Path(name).parts:
            (links / name).parent.mkdir(parents=True, exist_ok=True)
            (links / name).symlink_to(path.resolve())
    return links


def read_other_data(recipe: Recipe, needs_test: bool) -> Questions:
    run = recipe.run
    source = find_data(run, ["train", "test"] if needs_test else ["train"])
    if needs_test and source.is_file():
        raise KernelError(f"{source} has no test rows; give their folder, or build with save=true")
    questions = read_questions(source, run)
    Classification(run, questions.classes).check(recipe.methods, questions)
    return replace(questions, folder=with_attached_vectors(recipe, questions.folder))
