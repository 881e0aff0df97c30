"""Recipes by name, with a settings file and `--set` words applied."""

import pkgutil
import tomllib
from collections.abc import Mapping
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import Any

from quora_kernel import recipes
from quora_kernel.errors import KernelError, nearest
from quora_kernel.settings import Recipe

DEFAULT_RECIPE = "stats-gru"


def recipe_names() -> list[str]:
    return [module.name.replace("_", "-") for module in pkgutil.iter_modules(recipes.__path__)]


def named_recipe(name: str) -> Recipe:
    """`a+b` blends two recipes: it has the models of both, and the rest of a's run settings."""
    parts = []
    for part in name.split("+"):
        if part not in recipe_names():
            raise KernelError(
                f"there is no recipe {part!r}; {nearest(part, recipe_names())} (of {', '.join(recipe_names())})"
            )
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
    name: str | None = None, config: str | Path | None = None, settings: Mapping[str, Any] | None = None
) -> Recipe:
    """The recipe `name`, changed by the TOML file `config`, and then by `settings`."""
    saved = read_config(config) if config else {}
    saved_name = str(saved.pop("recipe", name or DEFAULT_RECIPE))
    if name and name != saved_name:
        raise KernelError(f"{config} is for the recipe {saved_name}, not {name}")
    return named_recipe(saved_name).changed(saved, settings or {})
