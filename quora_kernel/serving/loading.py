"""From a folder and the caller's code to a model. The folder only ever chooses among that code."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from quora_kernel.runtime.errors import KernelError
from quora_kernel.serving.folder import open_folder
from quora_kernel.serving.model import SavedModel
from quora_kernel.serving.probes import differing_code, first_members, hooks_of
from quora_kernel.settings import Method, Recipe, RunSettings

# The settings that the caller may choose. The rest are as they were in training.
MACHINE_SETTINGS = {
    key: getattr(RunSettings, key) for key in ("device", "engine", "precision", "cores")
}
COLUMN_SETTINGS = ("text_column", "id_column")


def load_saved(
    path: Path,
    code_for: Callable[[str, str], Method | None],
    settings: Mapping[str, Any],
    device: str,
) -> SavedModel:
    """`code_for` takes the names of a method and of its network."""
    folder, methods = open_folder(path), []
    remedy = f"it is of the recipe {folder.facts['recipe']}, so give --recipe that, or the FILE.py that defines it"
    for name, saved in folder.facts["methods"].items():
        code = code_for(name, saved["network"])
        if not code or saved["hooks"] != hooks_of(code):
            needed = ", ".join([saved["network"], *saved["hooks"]])
            raise KernelError(
                f"{path}: no method called {name} has the code that trained ({needed}); {remedy}"
            )
        methods.append(Method(name, code.network, clean=code.clean, features=code.features))
    only_for_training = {"save": False, "synonym_rate": 0, "easy_below": 0, "base_rate_bias": False}
    recipe = Recipe(folder.facts["recipe"], methods)
    recipe = recipe.changed(
        folder.facts["settings"], only_for_training | MACHINE_SETTINGS, settings
    )
    if recipe.run.engine == "stacked" or device != "cpu":
        recipe = replace(recipe, run=replace(recipe.run, engine="padded"))
    try:
        model = SavedModel(
            folder, recipe
        )  # on the CPU, as a GPU's fp32 may be too coarse for the check
        changed = [
            f"the {part} of {one.method.name}"
            for one in first_members(model)
            if (part := differing_code(model, one))
        ]
    except (
        Exception
    ) as error:  # of the caller's code, on weights or inputs that it was not written for
        cause = " ".join(f"{type(error).__name__}: {error}".split())[:200]
        raise KernelError(
            f"{path}: this code does not fit the saved models ({cause}); {remedy}"
        ) from None
    if changed:
        raise KernelError(f"{path}: {changed[0]} is not the one that trained; {remedy}")
    return model if device == "cpu" else SavedModel(folder, recipe, device)
