"""Tables and vector files that are not the competition's."""

from pathlib import Path

from quora_kernel.runtime.errors import KernelError
from quora_kernel.runtime.tables import LABEL_SPELLINGS, header_names, parse_number, read_rows
from quora_kernel.settings import RunSettings


def named_label(cell: str, path: Path, line: int, positive: str) -> int:
    """1 for the positive label, in any case, and 0 for every other."""
    word, wanted = cell.strip().lower(), positive.strip().lower()
    if not word:
        raise KernelError(f"{path}, line {line}: the label is empty")
    numbers = [LABEL_SPELLINGS.get(one, parse_number(one)) for one in (word, wanted)]
    return int(word == wanted or numbers[0] == numbers[1])


def lacks_ids(path: Path, run: RunSettings) -> bool:
    """A column that the user has named must be there, and so must the qids of Quora's own tables."""
    may_lack = run.id_column == RunSettings.id_column and run.text_column != RunSettings.text_column
    return not run.id_column or (may_lack and run.id_column not in header_names(path))


def numbered_rows(path: Path, key: str, *columns: str) -> dict[str, tuple[int, list[str]]]:
    """As `read_by_key`, with the rows' numbers for keys."""
    return {str(number): row for number, row in enumerate(read_rows(path, columns, empty=True))}


def is_table(given_input: str | Path) -> bool:
    return Path(given_input).expanduser().is_file()


def own_vector_path(folder: Path, name: str) -> Path:
    """From here, or else from the folder of the vectors."""
    return path if (path := Path(name).expanduser()).exists() else folder / path
