"""Where the competition's files are, and the data sets and models attached beside them."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path

from quora_kernel.runtime.errors import KernelError

KAGGLE_MOUNTS = ("../input", "/kaggle/input")
DEEPEST_FOLDER = 7  # models/OWNER/MODEL/FRAMEWORK/VARIATION/VERSION, and one more
MOST_ENTRIES = 200  # a folder with more holds data, such as 139,000 notebooks, and is not searched
MOST_BRANCHES = 5000


def missing_files(folder: Path, needed: Sequence[Sequence[str]]) -> list[str]:
    return [
        names[0]
        for names in needed
        if not any(path.exists() for name in names for path in folder.glob(name))
    ]


def walk_input(
    folder: Path, route: tuple[str, ...], branches: int
) -> Iterator[tuple[Path, tuple[str, ...]]]:
    """Subfolders share `branches` evenly, so that a bushy data set can't use up the search."""
    with suppress(PermissionError), os.scandir(folder) as listing:
        entries = list(islice(listing, MOST_ENTRIES + 1 if route else None))
        if route and len(entries) > MOST_ENTRIES:
            return
        yield folder.resolve(), route
        names = [one.name for one in entries if os.path.isdir(one) and not one.name.startswith(".")]
        if len(route) < DEEPEST_FOLDER and len(names) <= branches:
            for name in names:
                yield from walk_input(folder / name, (*route, name), branches // len(names))


def input_folders(given: str) -> dict[Path, tuple[str, ...]]:
    """`given` or else Kaggle's mounts, and the folders below, the nearest first.

    Each has the names that lead to it.
    """
    searched = [given] if given else KAGGLE_MOUNTS
    roots = {Path(name).expanduser().resolve() for name in searched}
    found = [one for root in roots if root.is_dir() for one in walk_input(root, (), MOST_BRANCHES)]
    if not found:
        remedy = "attach the data, or name it with --input"
        raise KernelError(f"there is no folder {' or '.join(searched)}; {remedy}")
    folders: dict[Path, tuple[str, ...]] = {}
    for folder, route in sorted(found, key=lambda pair: (len(pair[1]), pair[1])):
        folders.setdefault(folder, route)  # links may lead to it again
    return folders


def find_input(
    given: str, needed: Sequence[Sequence[str]], last_choice: Sequence[Path] = ()
) -> Path:
    """The folder with the needed files: a competition's before a data set's, and then the nearest.

    `needed` has groups of names or patterns, and one of each group must be there.
    """
    meant = Path(given).expanduser()
    has_some = given and len(missing_files(meant, needed)) < len(needed)
    folders = {meant: ()} if has_some else input_folders(given)  # then none below takes its place
    missing = {folder: missing_files(folder, needed) for folder in folders}
    closest = min(missing, key=lambda folder: len(missing[folder]))
    if missing[closest]:
        raise KernelError(f"{closest}: missing {', '.join(missing[closest])}")
    (rank, best), *others = sorted(
        ((folder in last_choice, route[:1] != ("competitions",), len(route)), folder)
        for folder, route in folders.items()
        if not missing[folder]
    )
    if others and others[0][0] == rank:
        remedy = "choose with --input or the setting `input`"
        raise KernelError(f"both {best} and {others[0][1]} fit; {remedy}")
    return best


def table_names(stem: str) -> list[str]:
    return [f"{stem}.csv{packing}" for packing in ("", ".gz", ".zip")]


def find_table(folder: Path, stem: str) -> Path:
    """The plain file if it is there, else a packed one."""
    paths = [folder / name for name in table_names(stem)]
    return next(filter(Path.exists, paths), paths[0])


def model_folders(given_input: str) -> dict[Path, tuple[str, ...]]:
    return {
        folder: route
        for folder, route in input_folders(given_input).items()
        if (folder / "config.json").exists()
    }


def find_model(name: str, given_input: str) -> str:
    """The folder `name`; or the latest version of an input's model of that name; or the name."""
    if Path(name).expanduser().is_dir():
        return str(Path(name).expanduser().resolve())

    def letters(text: str) -> str:
        return re.sub(r"[\W_]", "", text.lower())  # Kaggle's slugs change or drop the punctuation

    wanted = {letters(name), letters(Path(name).name)}
    found = []
    for folder, route in model_folders(given_input).items():
        version = int(folder.name) if folder.name.isdecimal() else 0
        for place, part in enumerate(route):
            variation = "".join(route[place + 2 : place + 3])  # bert/pytorch/large-cased
            if wanted & {letters(part), letters(part + variation)}:
                found.append((len(route) - place, -version, str(folder)))
    return min(found)[-1] if found else name
