"""Runs a user's file that defines a recipe, and finds out where a piece of code is defined."""

import math
import sys
import traceback
from collections.abc import Iterator
from functools import partial
from importlib import invalidate_caches
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import module_from_spec
from itertools import chain
from pathlib import Path
from types import ModuleType
from typing import Any

from quora_kernel.bundler.symbols import PACKAGE
from quora_kernel.runtime.errors import KernelError, is_library
from quora_kernel.settings import Method, Recipe

CODE_FIELDS = ("network", "clean", "features", "loss")
LOADED: list[ModuleType] = []  # the latest first


def file_of(module: object) -> str:
    """Without `getattr`, which would make some libraries' modules import more."""
    return str(vars(module).get("__file__") or "") if isinstance(module, ModuleType) else ""


def namespace_of(module: object) -> str:
    """The folder of a package that has no __init__.py."""
    return next(iter(getattr(module, "__dict__", {}).get("__path__", ())), "")


def is_beside(file: str, path: Path) -> bool:
    """Whether it is `path`, or the user's and in that folder or below."""
    is_users = not is_library(file) and not Path(file).is_relative_to(PACKAGE)
    return file == str(path) or (is_users and Path(file).is_relative_to(path.parent))


def run_file(path: Path, module: ModuleType) -> None:
    """An error is shown at the last line of the user's that it passed through."""
    try:
        exec(compile(path.read_bytes(), path, "exec"), vars(module))
    except SyntaxError as error:
        raise KernelError(f"{error.filename or path}:{error.lineno}: {error.msg}") from None
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        *_, frame = (one for one in frames if is_beside(one.filename, path))
        cause = error if isinstance(error, KernelError) else f"{type(error).__name__}: {error}"
        raise KernelError(f"{frame.filename}:{frame.lineno}: {cause}\n    {frame.line}") from None


def load_file(path: Path) -> Recipe:
    """The file and the modules beside it are read anew each time, and kept out of `sys.modules`.

    So an edit takes effect in a notebook, two folders may each have their own helpers.py, and the
    code goes to workers by value, where the folder need not exist. `path` is a resolved one.
    """
    if not path.is_file():
        raise KernelError(f"there is no file {path}")
    before = {*sys.modules, "__mp_main__"}  # an alias of the caller, which importing torch adds
    name = path.stem.replace(".", "_")
    if name in before:
        name += "_"
    module = module_from_spec(ModuleSpec(name, SourceFileLoader(name, str(path))))
    module.__file__ = str(path)
    sys.modules[name] = module
    folder = str(path.parent)
    sys.path.insert(0, folder)
    caching = sys.dont_write_bytecode
    sys.dont_write_bytecode = True  # compiled files go by the second, and would hide a quick edit
    invalidate_caches()
    try:
        run_file(path, module)
    finally:
        sys.dont_write_bytecode = caching
        sys.path.remove(folder)
        sys.path.append(folder)  # for imports inside functions
        own = [
            name
            for name, one in list(sys.modules.items())
            if name not in before and is_beside(file_of(one) or namespace_of(one), path)
        ]
        LOADED[:0] = map(sys.modules.pop, own)
    recipe = vars(module).get("RECIPE")
    if not isinstance(recipe, Recipe):
        example = 'RECIPE = Recipe("mine", [Method("mine", MyNetwork)])'
        raise KernelError(f"{path} must define RECIPE, as in {example}")
    for method in recipe.methods:
        if isinstance(method.loss, type):
            remedy = f"write {method.loss.__name__}(), with its brackets"
            raise KernelError(f"{path}: a loss is called with (logits, labels), so {remedy}")
    return recipe


def modules_with_source() -> list[ModuleType]:
    """Ours and the user's, with those that were loaded last in front. A notebook has no source."""
    main = sys.modules["__main__"]
    notebook = main if hasattr(main, "get_ipython") else None
    return [
        one
        for one in [*LOADED, *sys.modules.values()]
        if file_of(one).endswith(".py") and not is_library(file_of(one)) and one is not notebook
    ]


def code_of(recipe: Recipe) -> list[Any]:
    """What tells each of its methods from any other, whatever their settings."""
    return [[one.name, *(id(getattr(one, key)) for key in CODE_FIELDS)] for one in recipe.methods]


def code_within(held: object, route: str) -> Iterator[tuple[str, object]]:
    if type(held) is Recipe:
        for place, method in enumerate(held.methods):
            yield from code_within(method, f"{route}.methods[{place}]")
    elif type(held) is Method:
        for key in CODE_FIELDS:
            yield f"{route}.{key}", getattr(held, key)


def find_definition(value: object) -> tuple[ModuleType, str] | None:
    """A module, and an expression that gives `value` there: a name, or else a way from one."""
    home = getattr(value, "__module__", None)
    modules = sorted(modules_with_source(), key=lambda one: one.__name__ != home)
    named = [(module, name, held) for module in modules for name, held in vars(module).items()]
    within = ((module, *pair) for module, name, held in named for pair in code_within(held, name))
    for module, expression, held in named if is_plain_partial(value) else chain(named, within):
        if held is value:
            return module, expression
    return None


def is_plain_partial(value: object) -> bool:
    """Whether it can be written out: a named function, with numbers and text for its arguments."""
    if not isinstance(value, partial) or not find_definition(value.func):
        return False
    return all(
        type(one) in (bool, int, str) or (type(one) is float and math.isfinite(one))
        for one in (*value.args, *value.keywords.values())
    )
