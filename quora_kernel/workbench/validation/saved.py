"""A validation run on disk. docs/validation.md describes the format."""

import io
import json
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import tomli_w

from quora_kernel import __version__
from quora_kernel.runtime.digests import digest
from quora_kernel.runtime.errors import KernelError
from quora_kernel.runtime.output import replacing, write_json
from quora_kernel.settings import Method, Recipe
from quora_kernel.tasks.binary import BinaryF1
from quora_kernel.tasks.questions import Questions
from quora_kernel.training.fit import Fit
from quora_kernel.training.results import oof_columns
from quora_kernel.workbench.catalogue import name_from
from quora_kernel.workbench.old_settings import current_settings
from quora_kernel.workbench.own_files import csv_bytes, write_own
from quora_kernel.workbench.validation.study import Study

STUDY_FORMAT = 2
STUDY_FILES = (
    "study.json",
    "rows.csv",
    "tuned.toml",
    "report.html",
    "oof.csv",
    "test-probabilities.csv",
)
# About the machine that validated, which a kernel for Kaggle must not inherit.
LOCAL_SETTINGS = (
    "holdout",
    "rehearse",
    "device",
    "engine",
    "precision",
    "cores",
    "gpus",
    "input",
    "output",
    "vectors",
    "cache",
    "load",
)


def one_fold_of(recipe: Recipe) -> Recipe:
    """The kernel's own `folds` play no part, nor does the threshold, which may need them."""
    return recipe.changed({"folds": 0, "threshold": "rank:0.5"})


def save_fit(path: Path, fit: Fit) -> None:
    epochs = {
        f"epoch_{number}": fit.probabilities("held_out", number)
        for number in range(1, len(fit.epochs) + 1)
    }
    tables = {
        path.with_suffix(".test.csv"): csv_bytes(
            pd.DataFrame({"probability": fit.probabilities("wanted")})
        ),
        path: csv_bytes(
            pd.DataFrame({"row": fit.held_out()} | epochs)
        ),  # last, since it marks the fit as done
    }
    path.parent.mkdir(exist_ok=True)
    seconds = round(sum(epoch.cpu_seconds for epoch in fit.epochs), 3)
    write_json(
        path.with_suffix(".json"),
        {"train_seconds": seconds, "digests": [*map(digest, tables.values())]},
    )
    for file, content in tables.items():
        with replacing(file) as draft:
            draft.write_bytes(content)


def load_fit(path: Path, rows: np.ndarray, epochs: int) -> tuple[np.ndarray, np.ndarray, float]:
    """(epochs, rows) probabilities; those of the test rows, which format 1 lacks; and the seconds of training."""
    try:
        facts, content = json.loads(path.with_suffix(".json").read_bytes()), path.read_bytes()
        test = (
            path.with_suffix(".test.csv").read_bytes() if "digests" in facts else b"probability\n"
        )
        if facts.get(
            "digests", digests := [digest(test), digest(content)]
        ) != digests or not content.endswith(b"\n"):
            raise ValueError("it is not as it was written")
        table = pd.read_csv(io.BytesIO(content), index_col="row", dtype={"row": int})
        probabilities = table.to_numpy(np.float32).T
        if not np.array_equal(table.index, rows) or len(probabilities) != epochs:
            raise ValueError(
                f"it should have {epochs} epochs for the {len(rows):,} rows of its fold"
            )
        if not ((probabilities >= 0) & (probabilities <= 1)).all():
            raise ValueError("it holds something that is no probability")
        return (
            probabilities,
            pd.read_csv(io.BytesIO(test)).probability.to_numpy(np.float32),
            float(facts["train_seconds"]),
        )
    except (ValueError, KeyError, TypeError, AttributeError, FileNotFoundError) as error:
        raise KernelError(
            f"{path}: damaged ({str(error).strip()}); delete it, and `cv` fits it again"
        ) from None


def load_study(
    recipe: Recipe,
    rule: str,
    labels: np.ndarray,
    fold_of: np.ndarray,
    paths: Sequence[Sequence[Path]],
    tune_weights: bool,
) -> Study:
    """`paths` has a list for each fold, with a file for each model. Folds count from 0."""
    loaded = [
        {
            member: load_fit(path, np.flatnonzero(fold_of == fold), member.method.epochs)
            for member, path in zip(one_fold_of(recipe).members(), own, strict=False)
        }
        for fold, own in enumerate(paths)
    ]
    predictions, tests = (
        [{member: fit[part] for member, fit in fits.items()} for fits in loaded] for part in (0, 1)
    )
    seconds = sum(fit[2] for fits in loaded for fit in fits.values())
    return Study(recipe, rule, labels, fold_of, predictions, seconds, tests, tune_weights)  # type: ignore[arg-type]


def settings_file(recipe: Recipe, folder: Path, headline: str) -> bytes:
    """For `build --config`, from `folder`."""
    settings = {key: value for key, value in recipe.settings().items() if key not in LOCAL_SETTINGS}
    first = {"recipe": name_from(folder, recipe), "threshold": recipe.run.threshold}
    usage = "Build with: quora-kernel build --config THIS_FILE" + " --recipe YOUR_FILE.py" * (
        not first["recipe"]
    )
    return f"# {' '.join(headline.split())}\n# {usage}\n{tomli_w.dumps(first | settings)}".encode()


def save_study(
    study: Study, paths: Sequence[Sequence[Path]], questions: Questions, page: str, folder: Path
) -> None:
    """Another study in the folder is set aside whole."""
    rows = np.arange(len(study.labels))
    manifest = {
        "format": STUDY_FORMAT,
        "version": __version__,
        "recipe": study.recipe.name,
        "methods": [method.name for method in study.recipe.methods],
        "settings": study.recipe.settings(),
        "rule": study.rule,
        "tune_weights": study.tune_weights,
        "fits": [[path.relative_to(folder).as_posix() for path in own] for own in paths],
    }
    scored = BinaryF1().oof_columns(questions, rows, study.probabilities)
    files = {
        "rows.csv": csv_bytes(
            pd.DataFrame({"row": rows, "fold": study.fold_of + 1, "target": study.labels})
        ),
        "oof.csv": csv_bytes(
            pd.DataFrame(oof_columns(questions, study.fold_of + 1, rows) | scored)
        ),
        "tuned.toml": settings_file(study.tuned(), folder, study.headline()),
        "report.html": page.encode(),
        "study.json": (json.dumps(manifest, indent=2) + "\n").encode(),
    }
    if questions.test_qids:
        files["test-probabilities.csv"] = csv_bytes(
            pd.DataFrame(
                {questions.id_column: questions.test_qids, "probability": study.test_probabilities}
            )
        )
    earlier = folder / "study.json"
    if aside := write_own(
        folder,
        files,
        STUDY_FILES if earlier.exists() and earlier.read_bytes() != files["study.json"] else (),
    ):
        repoint(aside)


def repoint(aside: Path) -> None:
    """Files that were moved two folders down must still find their fits and their recipe's file."""
    with suppress(
        FileNotFoundError, ValueError, KeyError, TypeError
    ):  # a damaged one is kept as it is
        manifest = json.loads((aside / "study.json").read_bytes())
        write_json(
            aside / "study.json",
            manifest | {"fits": [[f"../../{name}" for name in own] for own in manifest["fits"]]},
        )
    for path in aside.glob("*.toml"):
        lines = path.read_bytes().splitlines(keepends=True)
        moved = [
            re.sub(rb'(?<=["+])(?![/\\]|\w:)(?=[^"+]*\.py["+])', b"../../", one)
            if one.startswith(b"recipe =")
            else one
            for one in lines
        ]
        path.write_bytes(b"".join(moved))


def no_network(*widths: int) -> None:
    raise KernelError("a saved study holds predictions, not networks; build from its tuned.toml")


class NoClassifier:
    fit = no_network


def stand_in(name: str, settings: dict[str, Any]) -> Method:
    """A classifier shows by having no embedding."""
    own = settings if "files" in settings else settings.get(name, {})
    return Method(
        name, NoClassifier if own.get("files") == [] and not own["fasttext_width"] else no_network
    )


def open_study(folder: str | Path) -> Study:
    """What `cross_validate` saved. It needs neither the input nor the recipe's code."""
    folder = Path(folder).expanduser()
    try:
        manifest = json.loads((folder / "study.json").read_bytes())
        if manifest["format"] > STUDY_FORMAT:
            raise KernelError(
                f"{folder}: saved by quora-kernel {manifest['version']}, in a newer format; upgrade"
            )
        recipe = Recipe(
            manifest["recipe"],
            [stand_in(name, manifest["settings"]) for name in manifest["methods"]],
        )
        rows = pd.read_csv(folder / "rows.csv", dtype=int)
        paths = [[folder / name for name in own] for own in manifest["fits"]]
        labels, fold_of = rows["target"].to_numpy(), rows["fold"].to_numpy() - 1
        if set(labels) != {0, 1} or set(fold_of) != set(range(len(paths))):
            raise ValueError("rows.csv does not fit study.json")
        return load_study(
            recipe.changed(current_settings(manifest["settings"])),
            manifest["rule"],
            labels,
            fold_of,
            paths,
            manifest.get("tune_weights", False),
        )
    except (ValueError, KeyError, TypeError, FileNotFoundError) as error:
        raise KernelError(
            f"{folder}: not a whole study ({type(error).__name__}: {str(error).strip()})"
        ) from None
