"""GAP's rows: a text, a pronoun, and two names that it may refer to."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

from quora_kernel.runtime.errors import KernelError
from quora_kernel.runtime.inputs import find_input, input_folders
from quora_kernel.runtime.tables import (
    TITLE_LINES,
    open_table,
    parse_label,
    parse_number,
    plain_name,
    read_by_key,
    read_rows,
)

CLASSES = ("A", "B", "NEITHER")
MENTIONS = ("pronoun", "a", "b")
PASSAGE_COLUMNS = (
    "id",
    "text",
    "pronoun",
    "pronoun-offset",
    "a",
    "a-offset",
    "b",
    "b-offset",
    "url",
)
LABEL_COLUMNS = ("a-coref", "b-coref")
TEST_FILES = ("test_stage_2.tsv", "test_stage_1.tsv")
TRAINING_FILES = "gap-*.tsv"
FEMININE = ("she", "her", "hers", "herself")

Span = tuple[int, int]


@dataclass(frozen=True)
class Passage:
    id: str
    text: str
    spans: tuple[Span, ...]  # of the pronoun, A and B
    url: str = ""
    label: int = -1  # an index into CLASSES, where it is known

    def mentions(self) -> list[str]:
        return [self.text[start:end] for start, end in self.spans]

    def feminine(self) -> bool:
        return self.mentions()[0].lower() in FEMININE


def unquoted(cell: str) -> str:
    """GAP has no quoting, but a spreadsheet adds it when it saves the file."""
    is_quoted = len(cell) > 1 and cell[0] == cell[-1] == '"'
    return cell[1:-1].replace('""', '"') if is_quoted else cell


def parse_corefs(cells: Sequence[str], path: Path, line: int) -> int:
    is_a, is_b = (parse_label(unquoted(cell), path, line) for cell in cells)
    if is_a and is_b:
        raise KernelError(f"{path}, line {line}: the pronoun can't refer to both A and B")
    return 0 if is_a else 1 if is_b else 2


def parse_passage(cells: Mapping[str, str], path: Path, line: int) -> Passage:
    starts = []
    for column in (f"{mention}-offset" for mention in MENTIONS):
        offset = parse_number(unquoted(cells[column]))
        if not (offset.is_integer() and offset >= 0):
            raise KernelError(
                f"{path}, line {line}: {column} {cells[column][:40]!r} is not an offset"
            )
        starts.append(int(offset))
    words = [unquoted(cells[mention]).strip() for mention in MENTIONS]

    def misses(text: str) -> list[int]:
        return [
            index
            for index, word in enumerate(words)
            if not (word and text.startswith(word, starts[index]))
        ]

    # The offsets tell whether quotes around the text are its own.
    text = min(unquoted(cells["text"]), cells["text"], key=lambda text: len(misses(text)))
    spans = tuple((start, start + len(word)) for start, word in zip(starts, words, strict=True))
    for wrong in misses(text):
        start, end = spans[wrong]
        raise KernelError(
            f"{path}, line {line}: {MENTIONS[wrong]}-offset {start} "
            f"points at {text[start:end]!r}, not at {words[wrong]!r}"
        )
    passage = Passage(unquoted(cells["id"]).strip(), text, spans, unquoted(cells["url"]))
    if LABEL_COLUMNS[0] not in cells:
        return passage
    corefs = [cells[column] for column in LABEL_COLUMNS]
    return replace(passage, label=parse_corefs(corefs, path, line))


def read_passages(paths: Sequence[Path], labelled: bool) -> list[Passage]:
    columns = PASSAGE_COLUMNS + LABEL_COLUMNS if labelled else PASSAGE_COLUMNS
    passages: list[Passage] = []
    places: dict[str, tuple[Path, int]] = {}
    for path in paths:
        before = len(passages)
        for line, cells in read_rows(path, columns, quoted_tabs=False):
            passage = parse_passage(dict(zip(columns, cells, strict=True)), path, line)
            passages.append(passage)
            first_path, first_line = places.setdefault(passage.id, (path, line))
            if (first_path, first_line) != (path, line):
                both = f"in {first_path}, line {first_line} and in {path}, line {line}"
                hint = "; if one file corrects the other, name it in the setting `corrections`"
                message = f"the ID {passage.id!r} is both {both}"
                raise KernelError(message if first_path == path else message + hint)
        if len(passages) == before:
            raise KernelError(f"{path}: there are no rows under the header")
    return passages


def correction_rows(path: Path) -> Iterator[tuple[int, str, int]]:
    """Each row's line, ID and label, from a file in GAP's format or a table of ID and label."""
    with open_table(path) as file:
        in_gap_format = any("a_coref" in plain_name(line) for line in islice(file, TITLE_LINES))
    if in_gap_format:
        for line, (key, *corefs) in read_rows(path, ("id", *LABEL_COLUMNS), quoted_tabs=False):
            yield line, unquoted(key).strip(), parse_corefs(corefs, path, line)
        return
    for key, (line, (label,)) in read_by_key(path, "id", "label").items():
        if label.strip().upper() not in CLASSES:
            raise KernelError(
                f"{path}, line {line}: the label {label[:40]!r} is not A, B or NEITHER"
            )
        yield line, key, CLASSES.index(label.strip().upper())


def corrected(passages: Sequence[Passage], paths: Sequence[Path]) -> list[Passage]:
    """With the labels that the files give. They may list rows that are not here."""
    labels: dict[str, int] = {}
    places: dict[str, str] = {}
    for path in paths:
        for line, key, label in correction_rows(path):
            place = places.setdefault(key, f"{path}, line {line}")
            if labels.setdefault(key, label) != label:
                raise KernelError(
                    f"the ID {key!r} has one label in {place} and another in {path}, line {line}"
                )
    if paths and not any(passage.id in labels for passage in passages):
        raise KernelError(f"{' and '.join(map(str, paths))}: no ID there is that of a labelled row")
    return [replace(passage, label=labels.get(passage.id, passage.label)) for passage in passages]


def find_corrections(name: str, given_input: str) -> Path:
    """A path, or the name of a file in the input, whose place on Kaggle is hard to foresee."""
    places = [Path(name).expanduser(), *(folder / name for folder in input_folders(given_input))]
    for path in filter(Path.is_file, places):
        return path.resolve()
    raise KernelError(f"corrections names {name}, but there is no such file, here or in the input")


def find_training_files(
    given_input: str, test_folder: Path, corrections: Sequence[Path]
) -> list[Path]:
    """Those beside the test file, or else all in the input: on Kaggle they are other data sets."""
    for folders in ([test_folder], input_folders(given_input)):
        found = [path for folder in folders for path in sorted(folder.glob(TRAINING_FILES))]
        if paths := [path for path in found if path.resolve() not in corrections]:
            return paths
    besides = ", besides the corrections" if found else ""
    raise KernelError(
        f"the input has no {TRAINING_FILES} to train on{besides}; "
        "attach a data set with GAP's files"
    )


def read_gap(
    given_input: str, corrections: Sequence[str] = ()
) -> tuple[list[Passage], list[Passage]]:
    """The training rows, less any that are to be predicted, and the test rows."""
    folder = find_input(given_input, [TEST_FILES])
    test_file = next(folder / name for name in TEST_FILES if (folder / name).exists())
    test = read_passages([test_file], labelled=False)
    fixes = [find_corrections(name, given_input) for name in corrections if name]
    training_files = find_training_files(given_input, folder, fixes)
    labelled = corrected(read_passages(training_files, labelled=True), fixes)
    to_predict = {passage.id for passage in test}
    kept = [passage for passage in labelled if passage.id not in to_predict]
    if left_out := len(labelled) - len(kept):
        print(
            f"{left_out:,} labelled rows are left out of training, "
            "as their IDs are to be predicted."
        )
    return kept, test
