"""A validation run on disk. docs/validation.md describes the format."""

import io
import json
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import tomli_w

from quora_kernel import __version__
from quora_kernel.runtime.digests import digest
from quora_kernel.runtime.errors import KernelError
from quora_kernel.runtime.output import replacing, write_json
from quora_kernel.settings import Member, Method, Recipe
from quora_kernel.tasks.metrics import columns
from quora_kernel.tasks.questions import Questions
from quora_kernel.training.fit import Fit
from quora_kernel.training.kit import TASK_SETTINGS
from quora_kernel.training.results import oof_columns
from quora_kernel.workbench.catalogue import name_from
from quora_kernel.workbench.kits import has_changed
from quora_kernel.workbench.old_settings import current_settings
from quora_kernel.workbench.own_files import csv_bytes, write_own
from quora_kernel.workbench.validation.metric_study import MetricStudy
from quora_kernel.workbench.validation.out_of_fold import OutOfFold
from quora_kernel.workbench.validation.study import Study

Paths = Sequence[Iterable[Path]]  # for each fold, each model's saved fit
DAMAGE = (ValueError, KeyError, TypeError, AttributeError, FileNotFoundError)
RELATIVE_PATH_START = re.compile(rb'(?<=["+])(?![/\\]|\w:)(?=[^"+]*\.py["+])')  # in "a+b.py"
STUDY_FORMAT = 3
TEST_FILE = "test-probabilities.csv"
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
    run = recipe.run
    threshold = "rank:0.5" if run.metric == "f1" else "auto:rank:0.5"
    models = run.models // (run.folds or 1) if run.blend == "tuned" else run.models
    return recipe.changed({"folds": 0, "threshold": threshold, "models": max(models, 1)})


def npy_bytes(array: np.ndarray) -> bytes:
    buffer = io.BytesIO()
    np.save(buffer, array)
    return buffer.getvalue()


def fit_suffix(outputs: int) -> str:
    """A number for each class, row and epoch would be slow as text."""
    return ".csv" if outputs == 1 else ".npy"


def save_fit(path: Path, fit: Fit) -> None:
    epochs = [fit.probabilities("held_out", epoch + 1) for epoch in range(len(fit.epochs))]
    wanted = fit.probabilities("wanted")
    if path.suffix == ".npy":
        held_out, test = npy_bytes(np.array(epochs)), npy_bytes(wanted)
    else:
        by_epoch = {f"epoch_{number}": own for number, own in enumerate(epochs, 1)}
        held_out = csv_bytes(pd.DataFrame({"row": fit.held_out()} | by_epoch))
        test = csv_bytes(pd.DataFrame({"probability": wanted}))
    # `path` is written last, since it marks the fit as done.
    tables = {path.with_suffix(f".test{path.suffix}"): test, path: held_out}
    facts = {
        "train_seconds": round(sum(epoch.cpu_seconds for epoch in fit.epochs), 3),
        "digests": list(map(digest, tables.values())),
    }
    path.parent.mkdir(exist_ok=True)
    write_json(path.with_suffix(".json"), facts)
    for file, content in tables.items():
        with replacing(file) as draft:
            draft.write_bytes(content)


class SavedFit(NamedTuple):
    held_out: np.ndarray  # (epochs, rows) probabilities
    test: np.ndarray  # empty in format 1
    seconds: float  # of training


def read_fit(path: Path, rows: np.ndarray) -> SavedFit:
    facts = json.loads(path.with_suffix(".json").read_bytes())
    seconds = float(facts["train_seconds"])
    content = path.read_bytes()
    test_content = b"probability\n"
    is_whole = content.endswith(b"\n")
    if "digests" in facts:  # format 1 has none, and no test rows
        test_content = path.with_suffix(f".test{path.suffix}").read_bytes()
        is_whole = facts["digests"] == [digest(test_content), digest(content)]
    if not is_whole:
        raise ValueError("it is not as it was written")
    if path.suffix == ".npy":
        return SavedFit(np.load(io.BytesIO(content)), np.load(io.BytesIO(test_content)), seconds)
    table = pd.read_csv(io.BytesIO(content), index_col="row", dtype={"row": int})
    if not np.array_equal(table.index, rows):
        raise ValueError(f"it should have its fold's {len(rows):,} rows")
    test = pd.read_csv(io.BytesIO(test_content)).probability.to_numpy(np.float32)
    return SavedFit(table.to_numpy(np.float32).T, test, seconds)


def load_fit(path: Path, rows: np.ndarray, member: Member) -> SavedFit:
    epochs = member.method.epochs
    try:
        fit = read_fit(path, rows)
        if fit.held_out.shape[:2] != (epochs, len(rows)):
            raise ValueError(f"it should have {epochs} epochs for its fold's {len(rows):,} rows")
        if not ((fit.held_out >= 0) & (fit.held_out <= 1)).all():
            raise ValueError("it holds something that is no probability")
    except DAMAGE as error:
        cause = str(error).strip()
        raise KernelError(f"{path}: damaged ({cause}); delete it, and `cv` fits it again") from None
    return fit


def load_study(
    recipe: Recipe,
    rule: str,
    labels: np.ndarray,
    fold_of: np.ndarray,
    paths: Paths,
    tune_weights: bool,
    classes: Sequence[Any],
) -> Study | MetricStudy:
    """Folds count from 0."""
    members = one_fold_of(recipe).members()
    predictions, tests = [], []
    seconds = 0.0
    for fold, own in enumerate(paths):
        rows = np.flatnonzero(fold_of == fold)
        fits = {one: load_fit(path, rows, one) for one, path in zip(members, own, strict=True)}
        predictions.append({member: fit.held_out for member, fit in fits.items()})
        tests.append({member: fit.test for member, fit in fits.items()})
        seconds += sum(fit.seconds for fit in fits.values())
    found = recipe, labels, fold_of, predictions, tests, seconds, tune_weights, classes
    return Study(*found, rule) if recipe.run.metric == "f1" else MetricStudy(*found)


def settings_file(study: OutOfFold, folder: Path) -> bytes:
    """For `build --config`, from `folder`."""
    recipe = study.tuned()
    first = {"recipe": name_from(folder, recipe), "threshold": recipe.run.threshold}
    idle = [key for key in TASK_SETTINGS.split() if not has_changed(recipe.run, [key])]
    left_out = {*LOCAL_SETTINGS, *idle}
    settings = {key: value for key, value in recipe.settings().items() if key not in left_out}
    headline = " ".join(study.headline().split())
    usage = "Build with: quora-kernel build --config THIS_FILE"
    if not first["recipe"]:
        usage += " --recipe YOUR_FILE.py"
    return f"# {headline}\n# {usage}\n{tomli_w.dumps(first | settings)}".encode()


def target_columns(recipe: Recipe) -> list[str]:
    """Of rows.csv."""
    count = len(recipe.run.label_columns())
    return [f"target_{number + 1}" for number in range(count)] if count > 1 else ["target"]


def save_study(
    study: OutOfFold, paths: Paths, questions: Questions, page: str, folder: Path
) -> None:
    manifest = {
        "format": STUDY_FORMAT,
        "version": __version__,
        "recipe": study.recipe.name,
        "methods": [method.name for method in study.recipe.methods],
        "settings": study.recipe.settings(),
        "classes": study.classes,
        "rule": getattr(study, "rule", ""),
        "tune_weights": study.tune_weights,
        "fits": [[f"fits/{path.name}" for path in own] for own in paths],
    }
    rows = np.arange(len(study.labels))
    scored = study.task.oof_columns(study.labels, study.probabilities)
    targets = dict(zip(target_columns(study.recipe), columns(study.labels), strict=True))
    oof = pd.DataFrame(oof_columns(questions, study.fold_of + 1, rows) | scored)
    files = {
        "rows.csv": csv_bytes(oof[["row", "fold"]].assign(**targets)),
        "oof.csv": csv_bytes(oof),
        "tuned.toml": settings_file(study, folder),
        "report.html": page.encode(),
        "study.json": f"{json.dumps(manifest, indent=2)}\n".encode(),
    }
    if questions.test_qids:
        test = study.task.probability_columns(study.test_probabilities)
        files[TEST_FILE] = csv_bytes(
            pd.DataFrame({questions.id_column: questions.test_qids} | test)
        )
    write_result(folder, files, "study.json", [*files, TEST_FILE])


def write_result(folder: Path, files: dict[str, bytes], main: str, old: Iterable[str]) -> None:
    """If the file `main` changes, the folder holds another result, whose `old` files move aside."""
    earlier = folder / main
    is_another = earlier.exists() and earlier.read_bytes() != files[main]
    if aside := write_own(folder, files, old if is_another else ()):
        repoint(aside)


def repoint(aside: Path) -> None:
    """Files that were moved two folders down must still find their fits and their recipe's file."""
    with suppress(*DAMAGE):  # a damaged one is kept as it is
        manifest = json.loads((aside / "study.json").read_bytes())
        manifest["fits"] = [[f"../../{name}" for name in own] for own in manifest["fits"]]
        write_json(aside / "study.json", manifest)
    for path in aside.glob("*.toml"):
        lines = [
            RELATIVE_PATH_START.sub(b"../../", line) if line.startswith(b"recipe =") else line
            for line in path.read_bytes().splitlines(keepends=True)
        ]
        path.write_bytes(b"".join(lines))


def no_network(*widths: int) -> None:
    raise KernelError("a saved study holds predictions, not networks; build from its tuned.toml")


class NoClassifier:
    fit = no_network


def stand_in(name: str, settings: dict[str, Any]) -> Method:
    """A classifier shows by having no embedding."""
    own = settings if "files" in settings else settings.get(name, {})
    is_classifier = own.get("files") == [] and not own["fasttext_width"]
    return Method(name, NoClassifier if is_classifier else no_network)


def stored_recipe(manifest: dict[str, Any]) -> Recipe:
    settings = current_settings(manifest["settings"])
    methods = [stand_in(name, settings) for name in manifest["methods"]]
    recipe = Recipe(manifest["recipe"], methods).changed(settings)
    # Earlier releases gave the last parts no model, if there were too few for all.
    return replace(recipe, methods=recipe.methods[: len(manifest["fits"][0])])


def open_study(folder: str | Path) -> Study | MetricStudy:
    """What `cross_validate` saved. It needs neither the input nor the recipe's code."""
    folder = Path(folder).expanduser()
    try:
        manifest = json.loads((folder / "study.json").read_bytes())
        if manifest["format"] > STUDY_FORMAT:
            saver = f"quora-kernel {manifest['version']}"
            raise KernelError(f"{folder}: saved by {saver}, in a newer format; upgrade")
        rows = pd.read_csv(folder / "rows.csv", dtype=int)
        recipe = stored_recipe(manifest)
        labels = rows[target_columns(recipe)].squeeze(axis=1).to_numpy()
        classes = manifest.get("classes", [0, 1])
        fold_of = rows["fold"].to_numpy() - 1
        paths = [[folder / name for name in own] for own in manifest["fits"]]
        is_known = (
            set(labels) == set(range(len(classes)))
            if labels.ndim == 1
            else np.isin(labels, (0, 1)).all()
        )
        if not is_known or set(fold_of) != set(range(len(paths))):
            raise ValueError("rows.csv does not fit study.json")
        tune_weights = manifest.get("tune_weights", False)
        return load_study(recipe, manifest["rule"], labels, fold_of, paths, tune_weights, classes)
    except DAMAGE as error:
        cause = f"{type(error).__name__}: {str(error).strip()}"
        raise KernelError(f"{folder}: not a whole study ({cause})") from None
