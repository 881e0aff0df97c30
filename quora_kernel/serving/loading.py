"""From a folder and the caller's code to a model. The folder only ever chooses among that code."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from quora_kernel.runtime.errors import KernelError
from quora_kernel.serving.folder import read_folder
from quora_kernel.serving.model import SavedModel
from quora_kernel.serving.probes import differing_code, hooks_of
from quora_kernel.settings import Method, Recipe
from quora_kernel.training.kit import Kit

# What the caller may choose. The other settings are as they were in training.
CHOOSABLE_SETTINGS = (
    "device",
    "engine",
    "precision",
    "cores",
    "text_column",
    "id_column",
    "encoding",
)
ANY_MACHINE = {"device": "auto", "engine": "auto", "precision": "auto", "cores": 0}


def load_saved(
    path: Path,
    code_for: Callable[[str, str], Method | None],
    settings: Mapping[str, Any],
    kit: Kit,
    device: str,
) -> SavedModel:
    """`code_for` takes the names of a method and of its network."""
    stored = read_folder(path)
    name = stored.facts["recipe"]
    remedy = f"it is of the recipe {name}, so give --recipe that, or the FILE.py that defines it"
    methods = []
    for method, saved in stored.facts["methods"].items():
        code = code_for(method, saved["network"])
        if not code or saved["hooks"] != hooks_of(code):
            needed = ", ".join([saved["network"], *saved["hooks"]])
            fault = f"no method called {method} has the code that trained ({needed})"
            raise KernelError(f"{path}: {fault}; {remedy}")
        methods.append(Method(method, code.network, clean=code.clean, features=code.features))
    recipe = Recipe(name, methods).changed(stored.facts["settings"], ANY_MACHINE, settings)
    try:
        model = SavedModel(stored, recipe, kit)  # a GPU's fp32 may be too coarse for the probes
        changed = differing_code(model)
    except Exception as error:  # of the caller's code, on weights that it was not written for
        cause = " ".join(f"{type(error).__name__}: {error}".split())[:200]
        fault = f"this code does not fit the saved models ({cause})"
        raise KernelError(f"{path}: {fault}; {remedy}") from None
    if changed:
        raise KernelError(f"{path}: {changed} is not the one that trained; {remedy}")
    return model if device == "cpu" else SavedModel(stored, recipe, kit, device)
