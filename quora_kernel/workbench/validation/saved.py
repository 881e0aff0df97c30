"""A validation run on disk. docs/validation.md describes the format."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from quora_kernel import __version__
from quora_kernel.runtime.errors import KernelError
from quora_kernel.runtime.output import replacing, write_csv, write_json
from quora_kernel.settings import Method, Recipe
from quora_kernel.workbench.validation.fits import load_fit
from quora_kernel.workbench.validation.study import Study

STUDY_FORMAT = 1
# About the machine that validated, which a kernel for Kaggle must not inherit.
LOCAL_SETTINGS = (
    "holdout", "rehearse", "device", "engine", "precision", "cores", "gpus", "reproducible", "input", "output", "cache",
)  # fmt: skip


def load_study(
    recipe: Recipe, rule: str, labels: np.ndarray, fold_of: np.ndarray, paths: Sequence[Sequence[Path]]
) -> Study:
    """`paths` has a list for each fold, with a file for each model."""
    loaded = [[load_fit(path, np.flatnonzero(fold_of == fold)) for path in own] for fold, own in enumerate(paths)]
    predictions: list[Mapping[Any, np.ndarray]] = [
        dict(zip(recipe.members(), (epochs for epochs, _ in fits), strict=True)) for fits in loaded
    ]
    return Study(recipe, rule, labels, fold_of, predictions, sum(seconds for fits in loaded for _, seconds in fits))


def save_study(study: Study, paths: Sequence[Sequence[Path]], folder: Path) -> None:
    write_csv(folder / "rows.csv", {"row": range(len(study.labels)), "fold": study.fold_of + 1, "target": study.labels})
    manifest = {
        "format": STUDY_FORMAT,
        "version": __version__,
        "recipe": study.recipe.name,
        "methods": [method.name for method in study.recipe.methods],
        "settings": study.recipe.settings(),
        "rule": study.rule,
        "fits": [[path.relative_to(folder).as_posix() for path in own] for own in paths],
    }
    write_json(folder / "study.json", manifest)


def no_network(*widths: int) -> None:
    raise KernelError("a saved study holds predictions, not networks; build from its tuned.toml")


def open_study(folder: str | Path) -> Study:
    """What `cross_validate` saved. It needs neither the input nor the recipe's code."""
    folder = Path(folder)
    manifest = json.loads((folder / "study.json").read_text())
    if manifest["format"] > STUDY_FORMAT:
        raise KernelError(f"{folder}: saved by quora-kernel {manifest['version']}, in a newer format; upgrade")
    recipe = Recipe(manifest["recipe"], tuple(Method(name, no_network) for name in manifest["methods"]))
    rows = pd.read_csv(folder / "rows.csv")
    paths = [[folder / name for name in own] for own in manifest["fits"]]
    labels, fold_of = rows.target.to_numpy(), rows.fold.to_numpy() - 1
    return load_study(recipe.changed(manifest["settings"]), manifest["rule"], labels, fold_of, paths)


def toml_lines(settings: Mapping[str, Any]) -> str:
    """Plain values come before tables, as in `Recipe.settings`. JSON spells ours as TOML does."""
    return "".join(
        f"\n[{json.dumps(key)}]\n{toml_lines(value)}" if isinstance(value, dict) else f"{key} = {json.dumps(value)}\n"
        for key, value in settings.items()
    )


def write_tuned(study: Study, path: Path) -> None:
    """The threshold, with the settings that it was tuned for."""
    settings = {key: value for key, value in study.tuned().settings().items() if key not in LOCAL_SETTINGS}
    first = {"recipe": study.recipe.name, "threshold": study.threshold}
    with replacing(path) as draft:
        usage = "# Build with: quora-kernel build --config tuned.toml"
        draft.write_text(f"# {study.headline()}\n{usage}\n{toml_lines(first | settings)}", "utf-8")
