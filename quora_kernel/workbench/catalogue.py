"""Recipes by name or by file, with their settings applied; and the competitions that they are for."""

import os
import pkgutil
import tomllib
from collections.abc import Iterator, Mapping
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
# Each module defines COMPETITION. The name of any but Quora is also that of its one recipe.
COMPETITIONS = {
    "quora": "quora_kernel.workbench.quora",
    "pronouns": "quora_kernel.workbench.extras.pronouns",
    "cell-order": "quora_kernel.workbench.extras.cell_order",
}
EXTRA_RECIPES = list(COMPETITIONS)[1:]


def competition_named(name: str) -> Competition:
    competition: Competition = import_module(COMPETITIONS[name]).COMPETITION
    return competition


def competitions() -> Iterator[Competition]:
    return map(competition_named, COMPETITIONS)


def recipe_names() -> list[str]:
    return [module.name.replace("_", "-") for module in pkgutil.iter_modules(recipes.__path__)]


def shipped_recipe(name: str) -> tuple[ModuleType, Recipe]:
    if name in EXTRA_RECIPES:
        raise KernelError(f"{name} is for another competition, so it can't be blended")
    if name not in recipe_names():
        known = [*recipe_names(), *EXTRA_RECIPES]
        raise KernelError(
            f"there is no recipe {name!r} (there are {', '.join(known)}, or a FILE.py){nearest(name, known)}"
        )
    module = import_module(f"{recipes.__name__}.{(stem := name.replace('-', '_'))}")
    if not isinstance(recipe := getattr(module, stem.upper(), None), Recipe):
        raise KernelError(f"recipes/{stem}.py must define a Recipe named {stem.upper()}")
    return module, replace(recipe, name=name)


def blend_parts(name: str, folder: Path) -> list[str | Path]:
    """Names, and paths from `folder`. A plus sign in a path is no blend."""
    parts: list[str] = []
    for piece in name.split("+"):
        within_path = (
            parts
            and not parts[-1].endswith(".py")
            and parts[-1] not in (*recipe_names(), *EXTRA_RECIPES)
        )
        parts.append(f"{parts.pop()}+{piece}" if within_path and ".py" in name else piece)
    return [
        (folder / Path(part).expanduser()).resolve() if part.endswith(".py") else part
        for part in parts
    ]


def blend(parts: list[str | Path]) -> Recipe:
    """It has the models of all its parts, and the rest of the first part's run settings."""
    loaded = [
        load_file(part) if isinstance(part, Path) else shipped_recipe(part)[1] for part in parts
    ]
    name, methods = (
        "+".join(one.name for one in loaded),
        [method for one in loaded for method in one.methods],
    )
    if len({method.name for method in methods}) < len(methods):
        raise KernelError(
            f"{name} has a method's name twice; rename one, or give it a larger `weight` instead"
        )
    return Recipe(
        name, methods, replace(loaded[0].run, models=sum(one.run.models for one in loaded))
    )


def origins(recipe: Recipe) -> list[tuple[ModuleType, Recipe]]:
    """The shipped recipes and users' files that it blends, with their modules; or [] if it is no such blend."""
    known: list[tuple[ModuleType, Any]] = [
        shipped_recipe(one) for one in recipe.name.split("+") if one in recipe_names()
    ]
    known += [(module, vars(module).get("RECIPE")) for module in modules_with_source()]
    found, left = [], list(map(code_of, recipe.methods))
    while left:
        fitting = [
            (module, one)
            for module, one in known
            if type(one) is Recipe and list(map(code_of, one.methods)) == left[: len(one.methods)]
        ]
        if not fitting:
            return []
        found.append(max(fitting, key=lambda pair: pair[1].name in recipe.name.split("+")))
        left = left[len(found[-1][1].methods) :]
    return found


def name_from(folder: Path, recipe: Recipe) -> str:
    """What a settings file in `folder` calls the recipe, or "" if no file defines it."""

    def path_to(module: ModuleType) -> str:
        file = Path(file_of(module))
        return Path(
            os.path.relpath(file, folder.resolve())
            if file.drive == folder.resolve().drive
            else file
        ).as_posix()

    return "+".join(
        one.name if module.__package__ == recipes.__name__ else path_to(module)
        for module, one in origins(recipe)
    )


def read_config(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text("utf-8-sig"))
    except UnicodeDecodeError:
        raise KernelError(f"{path}: not UTF-8 text; save it as UTF-8") from None
    except ValueError as error:
        raise KernelError(f"{path}: not valid TOML: {error}") from None


def recipe_name(
    name: str | Path | None, config: str | Path | None, default: str = DEFAULT_RECIPE
) -> str:
    """The name that is given, or that the settings file gives, with its files' paths in full."""
    return name_and_settings(name, config, default)[0]


def name_and_settings(
    name: str | Path | None, config: str | Path | None, default: str
) -> tuple[str, dict[str, Any]]:
    settings = read_config(Path(config).expanduser()) if config else {}
    saved = settings.pop("recipe", None)

    def in_full(name: object, folder: Path) -> str:
        return "+".join(map(str, current_parts(blend_parts(str(name), folder), settings)))

    if saved == "" and not name:
        raise KernelError(
            f"{config} is for a recipe that no file defined; put it in one, and name that with --recipe"
        )
    chosen = (
        in_full(saved, Path(config).expanduser().parent)
        if config and saved
        else in_full(name or default, Path())
    )
    if name and in_full(name, Path()) != chosen:
        raise KernelError(f"{config} is for the recipe {saved}, not {name}")
    return chosen, settings


def load_recipe(
    name: str | Path | None = None,
    config: str | Path | None = None,
    settings: Mapping[str, Any] | None = None,
    default: str = DEFAULT_RECIPE,
) -> KernelRecipe:
    """The recipe `name`, changed by the TOML file `config` and then by `settings`. It may be a file, or A+B."""
    name, saved = name_and_settings(name, config, default)
    recipe = (
        competition_named(name).recipe
        if name in EXTRA_RECIPES
        else blend(blend_parts(name, Path()))
    )
    return recipe.changed(current_settings(saved), current_settings(settings or {}))


def run_recipe(recipe: KernelRecipe, started: float | None = None) -> dict[str, Any]:
    """What the recipe's script does. Returns what run.json holds."""
    competition = competition_named(recipe.competition)
    recipe = competition.checked(recipe)
    entry = pkgutil.resolve_name(competition.entry(recipe))
    record: dict[str, Any] = entry(recipe, started, **competition.handed(recipe))
    return record
