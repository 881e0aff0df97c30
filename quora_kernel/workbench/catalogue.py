"""Recipes by name or by file, with their settings applied; and their competitions."""

import os
import pkgutil
import re
import tomllib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

from quora_kernel import recipes
from quora_kernel.runtime.errors import KernelError, nearest
from quora_kernel.runtime.options import KernelRecipe
from quora_kernel.settings import Recipe
from quora_kernel.workbench.competition import Competition
from quora_kernel.workbench.old_settings import current_parts, current_settings
from quora_kernel.workbench.user_files import code_of, file_of, load_file, modules_with_source

DEFAULT_RECIPE = "stats-gru"
# Each module defines COMPETITION. The name of any but the first is also that of its one recipe.
COMPETITIONS = {
    "text": "quora_kernel.workbench.quora",
    "pronouns": "quora_kernel.workbench.extras.pronouns",
    "cell-order": "quora_kernel.workbench.extras.cell_order",
}
EXTRA_RECIPES = list(COMPETITIONS)[1:]


def competition_named(name: str) -> Competition:
    competition: Competition = import_module(COMPETITIONS[name]).COMPETITION
    return competition


def competition_of(recipe: KernelRecipe) -> Competition:
    competition = competition_named(recipe.kind)
    return replace(competition, **competition.particulars(recipe))


def competitions() -> Iterator[Competition]:
    return map(competition_named, COMPETITIONS)


def recipe_names() -> list[str]:
    return [module.name.replace("_", "-") for module in pkgutil.iter_modules(recipes.__path__)]


def shipped_recipe(name: str) -> tuple[ModuleType, Recipe]:
    if name in EXTRA_RECIPES:
        raise KernelError(f"{name} is for another competition, so it can't be blended")
    known = recipe_names() + EXTRA_RECIPES
    if name not in known:
        choices = f"there are {', '.join(known)}, or a FILE.py"
        raise KernelError(f"there is no recipe {name!r} ({choices}){nearest(name, known)}")
    stem = name.replace("-", "_")
    module = import_module(f"{recipes.__name__}.{stem}")
    recipe = getattr(module, stem.upper(), None)
    if not isinstance(recipe, Recipe):
        raise KernelError(f"recipes/{stem}.py must define a Recipe named {stem.upper()}")
    return module, replace(recipe, name=name)


def blend_parts(name: object, folder: Path = Path()) -> list[str]:
    """Names, and full paths from `folder`. A plus sign within a path is no blend."""
    known = "|".join(recipe_names() + EXTRA_RECIPES)
    parts = re.findall(rf"({known}|.+?\.py|.*?)\+", f"{name}+")
    return [
        str((folder / Path(part).expanduser()).resolve()) if part.endswith(".py") else part
        for part in parts
    ]


def blend(parts: list[str]) -> Recipe:
    """It has the models of all its parts, and the rest of the first part's run settings."""
    loaded = [
        load_file(Path(part)) if part.endswith(".py") else shipped_recipe(part)[1] for part in parts
    ]
    name = "+".join(one.name for one in loaded)
    methods = [method for one in loaded for method in one.methods]
    if len({method.name for method in methods}) < len(methods):
        remedy = "rename one, or give it a larger `weight` instead"
        raise KernelError(f"{name} has a method's name twice; {remedy}")
    models = sum(one.run.models for one in loaded)
    return Recipe(name, methods, replace(loaded[0].run, models=models))


def origins(recipe: Recipe) -> list[tuple[ModuleType, Recipe]]:
    """The shipped recipes and users' files that it blends, or [] if it is no such blend."""
    names = recipe.name.split("+")
    known = [shipped_recipe(name) for name in names if name in recipe_names()]
    for module in modules_with_source():
        if type(vars(module).get("RECIPE")) is Recipe:
            known.append((module, module.RECIPE))
    known.sort(key=lambda pair: pair[1].name not in names)
    found = []
    left = code_of(recipe)
    while left:
        for module, one in known:
            if code_of(one) == left[: len(one.methods)]:
                found.append((module, one))
                del left[: len(one.methods)]
                break
        else:
            return []
    return found


def name_from(folder: Path, recipe: Recipe) -> str:
    """What a settings file in `folder` calls the recipe, or "" if no file defines it."""
    parts = []
    for module, one in origins(recipe):
        file = file_of(module)
        with suppress(ValueError):  # on Windows, it may be on another drive
            file = os.path.relpath(file, folder.resolve())
        parts.append(one.name if module.__package__ == recipes.__name__ else Path(file).as_posix())
    return "+".join(parts)


def read_config(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text("utf-8-sig"))
    except UnicodeDecodeError:
        raise KernelError(f"{path}: not UTF-8 text; save it as UTF-8") from None
    except ValueError as error:
        raise KernelError(f"{path}: not valid TOML: {error}") from None


def name_and_settings(
    name: str | Path | None, config: str | Path | None, default: str = DEFAULT_RECIPE
) -> tuple[str, dict[str, Any]]:
    """The name that is given or that the settings file has, with full paths; and its settings."""
    parts = blend_parts(name or default)
    if not config:
        return "+".join(parts), {}
    path = Path(config).expanduser()
    settings = read_config(path)
    saved = settings.pop("recipe", None)
    if saved == "" and not name:
        remedy = "put it in one, and name that with --recipe"
        raise KernelError(f"{config} is for a recipe that no file defined; {remedy}")
    given = current_parts(parts, settings)
    chosen = current_parts(blend_parts(saved, path.parent), settings) if saved else given
    if name and given != chosen:
        raise KernelError(f"{config} is for the recipe {saved}, not {name}")
    return "+".join(chosen), settings


def load_recipe(
    name: str | Path | None = None,
    config: str | Path | None = None,
    settings: Mapping[str, Any] | None = None,
    default: str = DEFAULT_RECIPE,
) -> KernelRecipe:
    """The recipe `name`, FILE.py or A+B, changed by the TOML file `config`, then `settings`."""
    name, saved = name_and_settings(name, config, default)
    recipe = competition_named(name).recipe if name in EXTRA_RECIPES else blend(blend_parts(name))
    return recipe.changed(current_settings(saved), current_settings(settings or {}))


def run_recipe(recipe: KernelRecipe, started: float | None = None) -> dict[str, Any]:
    """What the recipe's script does. Returns what run.json holds."""
    competition = competition_of(recipe)
    recipe = competition.checked(recipe)
    entry = pkgutil.resolve_name(competition.entry(recipe))
    record: dict[str, Any] = entry(recipe, started, **competition.handed(recipe))
    return record
