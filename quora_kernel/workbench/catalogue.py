"""Recipes by name, with a settings file and `--set` words applied."""

import pkgutil
import tomllib
from collections.abc import Mapping
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import Any

from quora_kernel import recipes
from quora_kernel.extras.cell_order.settings import CellOrder
from quora_kernel.extras.pronouns.settings import Pronouns
from quora_kernel.extras.recipe import ExtraRecipe
from quora_kernel.runtime.errors import KernelError, nearest
from quora_kernel.settings import Recipe
from quora_kernel.workbench.competition import Competition

DEFAULT_RECIPE = "stats-gru"
EXTRA_RECIPES: dict[str, ExtraRecipe] = {recipe.name: recipe for recipe in (Pronouns(), CellOrder())}


def recipe_names() -> list[str]:
    return [module.name.replace("_", "-") for module in pkgutil.iter_modules(recipes.__path__)]


def named_recipe(name: str) -> Recipe:
    """`a+b` blends two recipes: it has the models of both, and the rest of a's run settings."""
    parts = []
    for part in name.split("+"):
        if part in EXTRA_RECIPES:
            raise KernelError(f"{part} is for another competition, so it can't be blended")
        if part not in recipe_names():
            known = [*recipe_names(), *EXTRA_RECIPES]
            raise KernelError(f"there is no recipe {part!r}; {nearest(part, known)} (of {', '.join(known)})")
        module = part.replace("-", "_")
        recipe = getattr(import_module(f"{recipes.__name__}.{module}"), module.upper(), None)
        if not isinstance(recipe, Recipe):
            raise KernelError(f"recipes/{module}.py must define a Recipe named {module.upper()}")
        parts.append(recipe)
    methods = tuple(method for recipe in parts for method in recipe.methods)
    if len({method.name for method in methods}) < len(methods):
        raise KernelError(f"{name} has a method twice; give that one a larger `weight` instead")
    return Recipe(name, methods, replace(parts[0].run, models=sum(recipe.run.models for recipe in parts)))


def read_config(path: str | Path) -> dict[str, Any]:
    try:
        return tomllib.loads(Path(path).read_text("utf-8-sig"))
    except UnicodeDecodeError:
        raise KernelError(f"{path}: not UTF-8 text; save it as UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        raise KernelError(f"{path}: not valid TOML: {error}") from None


def load_recipe(
    name: str | None = None,
    config: str | Path | None = None,
    settings: Mapping[str, Any] | None = None,
    default: str = DEFAULT_RECIPE,
) -> Any:
    """The `Recipe` or `ExtraRecipe` called `name`, changed by the TOML file `config` and then by `settings`."""
    saved = read_config(config) if config else {}
    saved_name = str(saved.pop("recipe", name or default))
    if name and name != saved_name:
        raise KernelError(f"{config} is for the recipe {saved_name}, not {name}")
    return (EXTRA_RECIPES.get(saved_name) or named_recipe(saved_name)).changed(saved, settings or {})


def competition_of(recipe_name: str) -> Competition:
    module = (
        f"extras.{recipe_name.replace('-', '_')}.competition" if recipe_name in EXTRA_RECIPES else "workbench.quora"
    )
    competition: Competition = import_module(f"quora_kernel.{module}").COMPETITION
    return competition


def run_recipe(recipe: Recipe | ExtraRecipe, started: float | None = None) -> dict[str, Any]:
    """What the recipe's script does. Returns what run.json holds."""
    record: dict[str, Any] = pkgutil.resolve_name(competition_of(recipe.name).entry)(recipe, started)
    return record
