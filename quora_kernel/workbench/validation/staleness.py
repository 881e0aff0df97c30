"""A digest of the source that a user's code reaches, and of the values that it reads.

Libraries count by their names, and this package's training code by its files.
"""

import ast
import copyreg
import linecache
import os
import secrets
import sys
import threading
from collections.abc import Callable, Iterator
from importlib.util import find_spec
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import psutil
import torch

from quora_kernel.bundler.source_files import PACKAGE
from quora_kernel.runtime.digests import digest
from quora_kernel.runtime.errors import is_library
from quora_kernel.workbench.user_files import file_of

TRAINING_CODE = ("data", "engine", "models", "options", "runtime", "tasks", "training")


def is_users(file: str) -> bool:
    """A recipe counts as the user's even in this package."""
    is_ours = Path(file).is_relative_to(PACKAGE) and Path(file).parent.name != "recipes"
    return bool(file) and not is_ours and not is_library(file)


def is_users_class(kind: type) -> bool:
    """The module of a recipe's file is not in `sys.modules`, and a notebook's has no file."""
    module = sys.modules.get(kind.__module__)
    return not module or kind.__module__ == "__main__" or is_users(file_of(module))


def is_generated(function: FunctionType) -> bool:
    """By a dataclass or a named tuple, whose fields say all that it does."""
    of_dataclass = function.__code__.co_qualname.startswith("__create_fn__")
    return of_dataclass or str(function.__module__).startswith("namedtuple_")


def codes_in(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from codes_in(constant)


def definitions(code: CodeType) -> list[ast.AST]:
    """What starts on the code's first line; or nothing if its source is gone or has changed."""
    file = code.co_filename
    linecache.checkcache(file)
    try:
        tree = ast.parse("".join(linecache.getlines(file)))
    except SyntaxError:
        return []
    if Path(file).is_file() and code not in codes_in(compile(tree, file, "exec")):
        return []
    return [
        node
        for node in ast.walk(tree)
        if isinstance(node, ast.FunctionDef | ast.Lambda)
        and [*getattr(node, "decorator_list", []), node][0].lineno == code.co_firstlineno
    ]


def files_imported_by(node: ast.AST, file: str) -> Iterator[Path]:
    """What a function imports as it runs can't be followed, so all of that folder counts."""
    match node:
        case ast.ImportFrom(str(module), level=0):
            names = [module]
        case ast.ImportFrom():
            yield from Path(file).parents[node.level - 1].rglob("*.py")
            return
        case ast.Import(aliases):
            names = [alias.name for alias in aliases]
        case _:
            return
    for spec in filter(None, (find_spec(name.partition(".")[0]) for name in names)):
        for folder in filter(is_users, spec.submodule_search_locations or ()):
            yield from Path(folder).rglob("*.py")
        if spec.has_location and is_users(str(spec.origin)):
            yield from Path(str(spec.origin)).parent.glob("*.py")


def edited_modules() -> list[Path]:
    """The user's that may have changed since their import. Workers will run what is on disk."""
    started = psutil.Process().create_time()
    files = set(map(file_of, list(sys.modules.values()))) - {file_of(sys.modules["__main__"])}
    paths = map(Path, filter(is_users, files))
    return [path for path in paths if path.is_file() and path.stat().st_mtime > started]


class Walk:
    """Describes values in plain data, and gathers the files that must count whole."""

    def __init__(self) -> None:
        self.seen: dict[int, tuple[int, object]] = {}  # a value is kept, so that its id stays its
        self.files = {file for name in TRAINING_CODE for file in (PACKAGE / name).rglob("*.py")}
        self.meets_imported = False  # code that workers import, and are not sent

    def note_module(self, name: str) -> None:
        self.meets_imported |= name != "__main__" and name in sys.modules

    def read(self, value: object, attributes: set[str]) -> object:
        """Of a module of the user's, only the attributes that the code names."""
        if not (isinstance(value, ModuleType) and is_users(file_of(value))):
            return self(value)
        self.note_module(value.__name__)
        names = sorted(attributes & vars(value).keys())
        return [self.read(vars(value)[name], attributes - {name}) for name in names]

    def function(self, function: FunctionType) -> object:
        code = function.__code__
        self.note_module(function.__module__)
        found = definitions(code)
        if not (found or is_generated(function)):
            return secrets.token_hex()  # so it is never reused
        nodes = [node for definition in found for node in ast.walk(definition)]
        for node in nodes:
            self.files.update(files_imported_by(node, code.co_filename))
        attributes = {node.attr for node in nodes if isinstance(node, ast.Attribute)}
        names = {node.id for node in nodes if isinstance(node, ast.Name)}
        names -= {*code.co_varnames, *code.co_cellvars, *code.co_freevars}

        values = [function.__globals__.get(name) for name in sorted(names)]
        values += [cell.cell_contents for cell in function.__closure__ or ()]
        values += [function.__defaults__, function.__kwdefaults__]
        # Only its columns tell a lambda from another on its line.
        columns = [span[2] for span in code.co_positions()] if len(found) > 1 else []
        sources = list(map(ast.unparse, found))
        return sources, columns, [self.read(value, attributes) for value in values]

    def members(self, kind: type) -> object:
        self.note_module(kind.__module__)
        members = {
            name: one
            for name, one in vars(kind).items()
            if not name.startswith(("__", "_abc")) or callable(one)
        }
        members.pop("__annotate_func__", None)
        return self([members, kind.__bases__])

    def __call__(self, value: Any) -> object:
        if isinstance(value, str | int | float | None):
            return value
        if id(value) in self.seen:
            return self.seen[id(value)][:1]
        self.seen[id(value)] = len(self.seen), value
        match value:
            case FunctionType() if is_users(value.__code__.co_filename):
                return self.function(value)
            case type() if is_users_class(value):
                return self.members(value)
            case ModuleType():
                return value.__name__
            case object(__wrapped__=wrapped) | property(fget=wrapped):
                return self(wrapped)
            case FunctionType() | type():
                return value.__module__, value.__qualname__
            case bytes():
                return digest(value)
            case set() | frozenset():
                return self(sorted(value, key=repr))
            case _ if type(value) in (list, tuple):
                return list(map(self, value))
            case _ if type(value) is dict:
                return self(list(value.items()))
            case torch.Tensor() if not torch.nn.parameter.is_lazy(value):
                return self(value.detach().to_dense().cpu().double().numpy())
        try:  # by its parts, as a worker is sent them
            reduce = copyreg.dispatch_table.get(type(value))
            parts = reduce(value) if reduce else value.__reduce_ex__(4)
        except Exception:  # a lock, an open file or the like
            parts = type(value)
        return self(parts)


def files_read(action: Callable[[], None]) -> set[Path]:
    """The user's data files that Python opens during `action`."""
    opened: list[Any] = []
    watched = [threading.get_ident()]  # emptied afterwards, as an audit hook can't be taken out

    def watch(event: str, arguments: tuple[Any, ...]) -> None:
        is_read = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR) == 0
        if is_read and threading.get_ident() in watched:
            opened.append(arguments[0])

    sys.addaudithook(watch)
    action()
    watched.clear()
    paths = {Path(os.fsdecode(one)).absolute() for one in opened if not isinstance(one, int)}
    data = [path for path in paths if path.suffix not in (".py", ".pyc") and is_users(str(path))]
    return {path for path in data if path.is_file() and path.stat().st_size}  # /proc's have none


def code_digest(*values: object) -> str:
    walk = Walk()
    description = repr(walk(values))
    files = walk.files.union(edited_modules() if walk.meets_imported else ())
    return digest(description, *map(Path.read_bytes, sorted(files)))
