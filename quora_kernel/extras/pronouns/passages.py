"""GAP's rows: a text, a pronoun, and two names that it may refer to."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from quora_kernel.runtime.errors import KernelError
from quora_kernel.runtime.inputs import find_input
from quora_kernel.runtime.tables import parse_label, parse_number, read_by_key, read_rows

CLASSES = ("A", "B", "NEITHER")
MENTIONS = ("pronoun", "a", "b")
PASSAGE_COLUMNS = ("id", "text", "pronoun", "pronoun-offset", "a", "a-offset", "b", "b-offset", "url")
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
    return cell[1:-1].replace('""', '"') if len(cell) > 1 and cell[0] == cell[-1] == '"' else cell


def parse_passage(cells: Mapping[str, str], path: Path, line: int) -> Passage:
    starts = []
    for column in (f"{mention}-offset" for mention in MENTIONS):
        offset = parse_number(unquoted(cells[column]))
        if not (offset.is_integer() and offset >= 0):
            raise KernelError(f"{path}, line {line}: {column} {cells[column][:40]!r} is not an offset")
        starts.append(int(offset))
    words = [unquoted(cells[mention]).strip() for mention in MENTIONS]

    def misses(text: str) -> list[int]:
        return [index for index, word in enumerate(words) if not (word and text.startswith(word, starts[index]))]

    text = min(unquoted(cells["text"]), cells["text"], key=lambda text: len(misses(text)))  # whose the quotes are
    for wrong in misses(text):
        column, found = f"{MENTIONS[wrong]}-offset", text[starts[wrong] :][: len(words[wrong])]
        raise KernelError(f"{path}, line {line}: {column} {starts[wrong]} points at {found!r}, not at {words[wrong]!r}")
    spans = tuple((start, start + len(word)) for start, word in zip(starts, words, strict=True))
    passage = Passage(unquoted(cells["id"]), text, spans, unquoted(cells["url"]))
    if LABEL_COLUMNS[0] not in cells:
        return passage
    is_a, is_b = (parse_label(unquoted(cells[column]), path, line) for column in LABEL_COLUMNS)
    if is_a and is_b:
        raise KernelError(f"{path}, line {line}: the pronoun can't refer to both A and B")
    return replace(passage, label=0 if is_a else 1 if is_b else 2)


def read_passages(paths: list[Path], labelled: bool) -> list[Passage]:
    columns = PASSAGE_COLUMNS + LABEL_COLUMNS * labelled
    passages: dict[str, Passage] = {}
    for path in paths:
        before = len(passages)
        for line, cells in read_rows(path, columns, quoted_tabs=False):
            passage = parse_passage(dict(zip(columns, cells, strict=True)), path, line)
            if passages.setdefault(passage.id, passage) is not passage:
                raise KernelError(f"{path}, line {line}: the ID {passage.id!r} is repeated")
        if len(passages) == before:
            raise KernelError(f"{path}: there are no rows under the header")
    return list(passages.values())


def corrected(passages: list[Passage], path: Path) -> Iterator[Passage]:
    """With the labels that the table at `path` gives. It may list rows that are not here."""
    labels = {}
    for key, (line, (label,)) in read_by_key(path, "id", "label").items():
        if label.strip().upper() not in CLASSES:
            raise KernelError(f"{path}, line {line}: the label {label[:40]!r} is not A, B or NEITHER")
        labels[key] = CLASSES.index(label.strip().upper())
    if not any(passage.id in labels for passage in passages):
        raise KernelError(f"{path}: none of its IDs is that of a training row")
    return (replace(passage, label=labels.get(passage.id, passage.label)) for passage in passages)


def read_gap(given_input: str) -> tuple[list[Passage], list[Passage]]:
    """The training rows, less any that are to be predicted, and the test rows."""
    folder = find_input(given_input, [TEST_FILES])
    test = read_passages([next(folder / name for name in TEST_FILES if (folder / name).exists())], labelled=False)
    if not any(folder.glob(TRAINING_FILES)):  # on Kaggle they are a data set of their own
        folder = find_input(given_input, [[TRAINING_FILES]])
    to_predict = {passage.id for passage in test}
    training = read_passages(sorted(folder.glob(TRAINING_FILES)), labelled=True)
    kept = [passage for passage in training if passage.id not in to_predict]
    if len(kept) < len(training):
        print(
            f"{len(training) - len(kept):,} labelled rows are left out of training, as their IDs are to be predicted."
        )
    return kept, test
