"""Runs a file of the user's that defines a recipe, and finds out where a piece of code is defined."""

import sys
import traceback
from functools import partial
from importlib import invalidate_caches
from pathlib import Path
from types import ModuleType
from typing import Any

from quora_kernel.bundler.symbols import PACKAGE
from quora_kernel.runtime.errors import KernelError, is_library
from quora_kernel.settings import Method, Recipe

CODE_FIELDS = ("network", "clean", "features", "loss")
LOADED: list[ModuleType] = []


def file_of(module: object) -> str:
    return str(vars(module).get("__file__") or "") if isinstance(module, ModuleType) else ""


def is_beside(file: str, path: Path) -> bool:
    """Whether it is the user's, and in the folder of `path` or below."""
    return (
        Path(file).is_relative_to(path.parent)
        and not is_library(file)
        and not Path(file).is_relative_to(PACKAGE)
    )


def load_file(path: Path) -> Recipe:
    """The file and the modules beside it are read anew each time, and are kept out of `sys.modules`.

    So an edit takes effect in a notebook, two folders may each have their own helpers.py, and the
    code goes to workers by value, where the folder need not exist.
    """
    if not path.is_file():
        raise KernelError(f"there is no file {path}")
    path, before, caching = path.resolve(), dict(sys.modules), sys.dont_write_bytecode
    module = ModuleType(path.stem.replace(".", "_") + "_" * (path.stem in before))
    module.__file__, sys.modules[module.__name__] = str(path), module
    sys.path.insert(0, str(path.parent))
    sys.dont_write_bytecode = True  # compiled files go by the second, and would hide a quick edit
    invalidate_caches()
    loaded = {module.__name__}
    try:
        exec(compile(path.read_bytes(), str(path), "exec"), vars(module))
    except SyntaxError as error:
        raise KernelError(f"{error.filename or path}:{error.lineno}: {error.msg}") from None
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        frame = next(
            one
            for one in reversed(frames)
            if one.filename == str(path) or is_beside(one.filename, path)
        )
        cause = str(error) if isinstance(error, KernelError) else f"{type(error).__name__}: {error}"
        raise KernelError(f"{frame.filename}:{frame.lineno}: {cause}\n    {frame.line}") from None
    finally:
        sys.dont_write_bytecode = caching
        sys.path.append(
            sys.path.pop(sys.path.index(str(path.parent)))
        )  # for imports inside functions
        for name in set(sys.modules) - set(before):
            folders = getattr(sys.modules[name], "__dict__", {}).get(
                "__path__", []
            )  # a namespace package has no file
            if any(is_beside(home, path) for home in [file_of(sys.modules[name]), *[*folders][:1]]):
                loaded.add(name)
        LOADED.extend(
            sys.modules.pop(name)
            for name in sorted(loaded, key=lambda name: (name == module.__name__, name))
        )
    if not isinstance(recipe := vars(module).get("RECIPE"), Recipe):
        raise KernelError(
            f'{path} must define RECIPE, as in RECIPE = Recipe("mine", [Method("mine", MyNetwork)])'
        )
    for loss in (method.loss for method in recipe.methods if isinstance(method.loss, type)):
        raise KernelError(
            f"{path}: a loss is called with (logits, labels), so write {loss.__name__}(), with its brackets"
        )
    return recipe


def modules_with_source() -> list[ModuleType]:
    """Ours and the user's, with those that were loaded last in front. A notebook has no source."""
    modules = [*reversed(LOADED), *list(sys.modules.values())]
    is_cell = [sys.modules["__main__"]] if "get_ipython" in vars(sys.modules["__main__"]) else []
    return [
        one
        for one in modules
        if file_of(one).endswith(".py") and not is_library(file_of(one)) and one not in is_cell
    ]


def code_of(method: Method) -> list[Any]:
    return [method.name, *(id(getattr(method, name)) for name in CODE_FIELDS)]


def find_definition(value: object) -> tuple[ModuleType, str, str] | None:
    """A module, a top-level name in it, and what must follow that name to give `value`."""
    modules = sorted(
        modules_with_source(), key=lambda one: one.__name__ != getattr(value, "__module__", None)
    )
    named = [
        (module, name, held) for module in modules for name, held in list(vars(module).items())
    ]
    for module, name, held in named:
        if held is value:
            return module, name, ""
    for module, name, held in named if not is_plain_partial(value) else ():
        methods = (
            {f".methods[{place}]": one for place, one in enumerate(held.methods)}
            if type(held) is Recipe
            else {"": held}
        )
        for route, method in methods.items():
            for field in CODE_FIELDS if type(method) is Method else ():
                if getattr(method, field) is value:
                    return module, name, f"{route}.{field}"
    return None


def is_plain_partial(value: object) -> bool:
    """Whether it can be written out: a named function, with numbers and text for its arguments."""
    return (
        isinstance(value, partial)
        and all(
            type(one) in (bool, int, str) or (type(one) is float and abs(one) < 1e300)
            for one in (*value.args, *value.keywords.values())
        )
        and find_definition(value.func) is not None
    )
