"""Where the competition's files are."""

from collections.abc import Sequence
from pathlib import Path

from quora_kernel.errors import KernelError

KAGGLE_MOUNTS = ("../input", "/kaggle/input")
# One name of each group must be there.
QUORA_FILES = (
    ("train.csv", "train.csv.gz", "train.csv.zip"),
    ("test.csv", "test.csv.gz", "test.csv.zip"),
    ("embeddings", "embeddings.zip"),
)


def missing_files(folder: Path, needed: Sequence[Sequence[str]]) -> list[str]:
    return [names[0] for names in needed if not any((folder / name).exists() for name in names)]


def find_input(given: str, needed: Sequence[Sequence[str]] = QUORA_FILES) -> Path:
    """The one folder, at or below `given` or else Kaggle's mounts, that has the needed files."""
    searched = [given] if given else KAGGLE_MOUNTS
    roots = [root for name in searched if (root := Path(name).expanduser()).is_dir()]
    if not roots:
        raise KernelError(f"there is no folder {' or '.join(searched)}; attach the data, or name it with --input")
    if given and not missing_files(roots[0], needed):
        return roots[0]
    below = [path for root in roots for path in (root, *root.glob("*"), *root.glob("competitions/*"))]
    folders = sorted({path.resolve() for path in below if path.is_dir()})
    fitting = [folder for folder in folders if not missing_files(folder, needed)]
    if len(fitting) > 1:
        raise KernelError(f"both {fitting[0]} and {fitting[1]} fit; choose with --input or the setting `input`")
    if not fitting:
        closest = min(folders, key=lambda folder: len(missing_files(folder, needed)))
        raise KernelError(f"{closest}: missing {', '.join(missing_files(closest, needed))}")
    return fitting[0]


def find_table(folder: Path, stem: str) -> Path:
    """The plain file if it is there, else a packed one."""
    paths = [folder / f"{stem}.csv{packing}" for packing in ("", ".gz", ".zip")]
    return next((path for path in paths if path.exists()), paths[0])
