"""Turns a folder of Jupyter notebooks into the files of the cell-order competition."""

import gzip
import hashlib
import json
import random
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import nbformat

from quora_kernel.extras.cell_order.notebooks import Notebook, write_orders
from quora_kernel.runtime.errors import KernelError
from quora_kernel.runtime.output import write_csv

MOST_NAMED = 20  # of the held-out projects


@dataclass
class Conversion:
    train: list[Notebook] = field(default_factory=list)
    test: list[Notebook] = field(default_factory=list)
    test_projects: list[str] = field(default_factory=list)
    empty: int = 0
    copies: int = 0
    malformed: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        split = f"{len(self.train):,} notebooks are in train/, and {len(self.test):,} in test/"
        if 0 < len(self.test_projects) <= MOST_NAMED:
            split += f", from {', '.join(self.test_projects)}"
        left_out = (
            f"Left out: {self.copies:,} copies, {self.empty:,} empty "
            f"and {len(self.malformed):,} malformed."
        )
        skipped = [f"Skipped {message}" for message in self.malformed]
        return "\n".join([*skipped, f"{split}.", left_out])


def read_jupyter(path: Path) -> list[dict[str, Any]]:
    """Its cells, in format 4. That is read as it is, which spares validating its outputs."""
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    with opener(path, "rb") as file:
        content = json.load(file)
    if "worksheets" in content:  # formats 2 and 3
        major, minor = nbformat.reader.get_version(content)
        old = nbformat.versions[major].to_notebook_json(content, minor=minor)
        content = nbformat.convert(old, 4)
    if content.get("nbformat_minor", 0) <= nbformat.v4.nbformat_minor:
        return list(content["cells"])
    # A later minor version may add kinds of cell, which need have no source.
    return [cell for cell in content["cells"] if cell["cell_type"] in ("code", "markdown", "raw")]


def read_cells(path: Path) -> list[tuple[bool, str]]:
    """Whether each cell is code, and its text. Blank cells are dropped, as in the competition."""
    try:
        cells = [(one["cell_type"] == "code", "".join(one["source"])) for one in read_jupyter(path)]
    except Exception as error:  # nbformat raises whatever a missing or mistyped part leads to
        first_line = str(error).partition("\n")[0][:200]
        cause = f"it has no {error}" if isinstance(error, KeyError) else first_line
        raise KernelError(f"{path}: not a valid Jupyter notebook: {cause}") from None
    return [(is_code, text.replace("\r\n", "\n")) for is_code, text in cells if text.strip()]


def shuffled(cells: Sequence[tuple[bool, str]]) -> Notebook:
    """Its id and its shuffle follow from its content, so that a copy is known in any folder."""
    name = hashlib.sha256(json.dumps(cells).encode()).hexdigest()[:14]
    numbers = random.Random(name).sample(range(2**32), len(cells))
    by_id = {f"{number:08x}": cell for number, cell in zip(numbers, cells, strict=True)}
    code = {cell: text for cell, (is_code, text) in by_id.items() if is_code}
    markdown = {cell: by_id[cell][1] for cell in sorted(by_id) if cell not in code}
    return Notebook(name, code, markdown, tuple(by_id))


def jupyter_files(folder: Path, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    """Through links, but not in a circle. Hidden ones, such as checkpoints, are left out."""
    above += (folder.resolve(),)
    for path in sorted(path for path in folder.iterdir() if not path.name.startswith(".")):
        if not path.is_dir():
            if path.name.lower().endswith((".ipynb", ".ipynb.gz")):
                yield path
        elif path.resolve() not in above:
            yield from jupyter_files(path, above)


def held_out_projects(sizes: Counter[str], share: float, seed: int) -> set[str]:
    """In a random order, each project that still fits in the share; if none does, the smallest."""
    if 0 < share < 1 and len(sizes) == 1:
        raise KernelError(
            f"every notebook is in the project {min(sizes)}, and a project is never split; "
            "give the folder that holds the projects, or a test share of 0"
        )
    chosen = set()
    room = share * sizes.total()
    for project in random.Random(seed).sample(sorted(sizes), len(sizes)):
        if sizes[project] <= room:
            chosen.add(project)
            room -= sizes[project]
    return chosen if chosen or not share else {min(sizes, key=sizes.__getitem__)}


def write_notebooks(folder: Path, part: str, notebooks: Sequence[Notebook], orders: Path) -> None:
    (folder / part).mkdir()
    for one in notebooks:
        kinds = dict.fromkeys(one.code, "code") | dict.fromkeys(one.markdown, "markdown")
        content = json.dumps({"cell_type": kinds, "source": one.code | one.markdown})
        (folder / part / f"{one.id}.json").write_text(content, "ascii")
    write_orders(orders, {one.id: one.order for one in notebooks})


def write_competition(output: Path, result: Conversion, sources: dict[str, Path]) -> None:
    """`sources` has each notebook's file. A failure leaves `output` empty."""
    output.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=output, prefix=".") as scratch:
        draft = Path(scratch)
        for part, notebooks in (("train", result.train), ("test", result.test)):
            if notebooks:
                write_notebooks(draft, part, notebooks, draft / f"{part}_orders.csv")
        paths = [f"./{path.as_posix()}" for path in sources.values()]
        printable = [path.encode("utf-8", "replace").decode() for path in paths]
        write_csv(draft / "sources.csv", {"id": sources, "path": printable})
        for path in sorted(draft.iterdir()):
            path.rename(output / path.name)


def convert_notebooks(
    source: str | Path,
    output: str | Path,
    test_share: float = 0.2,
    seed: int = 0,
    skip_malformed: bool = False,
) -> Conversion:
    """Each top-level folder or file of `source` is a project, and goes whole to train/ or test/."""
    source = Path(source).expanduser()
    output = Path(output).expanduser().resolve()
    if not 0 <= test_share <= 1:
        raise KernelError(f"the test share must be from 0 to 1, not {test_share}")
    if not source.is_dir():
        raise KernelError(f"there is no folder {source}")
    if output.exists() and (output.is_file() or any(output.iterdir())):
        raise KernelError(f"{output} is not an empty folder; name a new one")

    result = Conversion()
    notebooks = []
    sources: dict[str, Path] = {}
    for path in jupyter_files(source):
        try:
            notebook = shuffled(read_cells(path))
        except KernelError as error:
            if not skip_malformed:
                raise
            result.malformed.append(str(error))
            continue
        if not notebook.order:
            result.empty += 1
        elif notebook.id in sources:
            result.copies += 1
        else:
            notebooks.append(notebook)
            sources[notebook.id] = path.relative_to(source)
    if not notebooks:
        raise KernelError(f"{source}: there is no readable .ipynb file with a cell in it")

    projects = {name: path.parts[0] for name, path in sources.items()}
    held_out = held_out_projects(Counter(projects.values()), test_share, seed)
    result.test_projects = sorted(held_out)
    result.train = [one for one in notebooks if projects[one.id] not in held_out]
    result.test = [one for one in notebooks if projects[one.id] in held_out]
    write_competition(output, result, sources)
    return result
