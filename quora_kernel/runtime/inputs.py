"""Where the competition's files are."""

from collections.abc import Sequence
from pathlib import Path

from quora_kernel.runtime.errors import KernelError

KAGGLE_MOUNTS = ("../input", "/kaggle/input")
# One name of each group must be there.
QUORA_FILES = (
    ("train.csv", "train.csv.gz", "train.csv.zip"),
    ("test.csv", "test.csv.gz", "test.csv.zip"),
    ("embeddings", "embeddings.zip"),
)


def missing_files(folder: Path, needed: Sequence[Sequence[str]]) -> list[str]:
    return [names[0] for names in needed if not any(path.exists() for name in names for path in folder.glob(name))]


def input_folders(given: str) -> list[Path]:
    """`given`, or else Kaggle's mounts, and the data sets there."""
    searched = [given] if given else KAGGLE_MOUNTS
    roots = [root for name in searched if (root := Path(name).expanduser()).is_dir()]
    if not roots:
        raise KernelError(f"there is no folder {' or '.join(searched)}; attach the data, or name it with --input")
    below = [path for root in roots for path in (root, *root.glob("*"), *root.glob("competitions/*"))]
    return sorted({path.resolve() for path in below if path.is_dir()})


def find_input(given: str, needed: Sequence[Sequence[str]] = QUORA_FILES, last_choice: Sequence[Path] = ()) -> Path:
    """The one input folder that has the needed files."""
    folders = input_folders(given)
    if given and len(missing_files(Path(given).expanduser(), needed)) < len(needed):
        folders = [Path(given).expanduser()]  # it has some of them, so it is the one that was meant
    fitting = [folder for folder in folders if not missing_files(folder, needed)]
    fitting = [folder for folder in fitting if folder not in last_choice] or fitting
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


def find_model(name: str, given_input: str) -> str:
    """The folder `name`; or else a folder of the input that is called as the model is; or else the name."""
    if Path(name).expanduser().is_dir():
        return str(Path(name).expanduser().resolve())
    called = Path(name).name
    attached = (path for folder in input_folders(given_input) for path in (folder, folder / called))
    return next((str(path) for path in attached if path.name == called and (path / "config.json").exists()), name)
