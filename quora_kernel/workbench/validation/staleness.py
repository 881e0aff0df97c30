"""A digest of the source that a user's code reaches, and of the values that it reads.

Libraries count by their names, and this package by all of its files.
"""

import ast
import linecache
import secrets
import sys
from collections.abc import Iterator
from functools import cache, partial
from importlib.util import find_spec
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import joblib
import torch

from quora_kernel.bundler.symbols import PACKAGE
from quora_kernel.runtime.digests import digest
from quora_kernel.runtime.errors import is_library

TRAINING_CODE = ("engine", "models", "options", "tasks", "training")


@cache
def package_digest() -> str:
    files = [file for folder in TRAINING_CODE for file in (PACKAGE / folder).rglob("*.py")]
    return digest(*map(Path.read_bytes, sorted(files)))


def is_users(file: str | None) -> bool:
    return bool(file) and not is_library(str(file)) and not Path(str(file)).is_relative_to(PACKAGE)


def codes_in(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from codes_in(constant)


def definitions(code: CodeType) -> list[ast.AST]:
    """What starts on the code's first line; or nothing if its source is gone or has changed."""
    file = code.co_filename
    linecache.checkcache(file)
    source = "".join(linecache.getlines(file))
    if Path(file).is_file() and code not in codes_in(compile(source, file, "exec")):
        return []
    return [
        node
        for node in ast.walk(ast.parse(source))
        if isinstance(node, ast.FunctionDef | ast.Lambda)
        and [*getattr(node, "decorator_list", []), node][0].lineno == code.co_firstlineno
    ]


def imported_sources(nodes: list[ast.AST]) -> list[bytes]:
    """What a function imports as it runs can't be followed, so all of that folder counts."""
    names = [node.module or "" for node in nodes if isinstance(node, ast.ImportFrom)]
    names += [one.name for node in nodes if isinstance(node, ast.Import) for one in node.names]
    specs = [find_spec(name.partition(".")[0]) for name in names if name]
    folders = [Path(str(spec.origin)).parent for spec in specs if spec and is_users(spec.cached)]
    return [file.read_bytes() for folder in folders for file in sorted(folder.glob("*.py"))]


class Walk:
    """Describes values in plain data."""

    def __init__(self) -> None:
        self.seen: dict[int, tuple[int, object]] = {}

    def function(self, function: FunctionType) -> object:
        code = function.__code__
        found = definitions(code)
        if not found:  # a dataclass writes its own special methods; anything else is never reused
            is_written = code.co_filename.startswith("<") and function.__name__.startswith("__")
            return function.__name__ if is_written else secrets.token_hex()
        nodes = [node for definition in found for node in ast.walk(definition)]
        attributes = sorted({node.attr for node in nodes if isinstance(node, ast.Attribute)})

        def read(value: object) -> object:
            if isinstance(value, ModuleType) and is_users(vars(value).get("__file__")):
                own = [vars(value)[name] for name in attributes if name in vars(value)]
                return [read(one) for one in own if one is not value]
            return value

        named = [
            read(function.__globals__.get(one.id)) for one in nodes if isinstance(one, ast.Name)
        ]
        cells = [read(cell.cell_contents) for cell in function.__closure__ or ()]
        columns = [span[2] for span in code.co_positions()] if len(found) > 1 else []
        sources = list(map(ast.unparse, found)), columns, imported_sources(nodes)
        return sources, self([named, cells, function.__defaults__, function.__kwdefaults__])

    def __call__(self, value: Any) -> object:
        if isinstance(value, str | bytes | int | float | None):
            return value
        if id(value) in self.seen:
            return self.seen[id(value)][0]
        self.seen[id(value)] = len(self.seen), value
        match value:
            case FunctionType() if is_users(value.__code__.co_filename):
                return self.function(value)
            case type() if is_users(getattr(sys.modules.get(value.__module__), "__file__", "?")):
                members = [
                    (name, one)
                    for name, one in vars(value).items()
                    if isinstance(one, FunctionType) or not name.startswith(("__", "_abc"))
                ]
                return self([members, value.__bases__])
            case _ if hasattr(value, "__wrapped__") and not isinstance(value, ModuleType):
                return self(value.__wrapped__)
            case FunctionType() | type() | ModuleType():
                return getattr(value, "__module__", ""), value.__name__
            case set() | frozenset():
                return sorted(repr(self(one)) for one in value)
            case list() | tuple():
                return list(map(self, value))
            case dict():
                return self(list(value.items()))
            case partial():
                return self([value.func, value.args, value.keywords])
            case property() | MethodType():
                return self([getattr(value, one, None) for one in ("fget", "__func__", "__self__")])
            case torch.Tensor():
                return joblib.hash(value.detach().cpu().double().numpy())
            case _ if getattr(value, "__dict__", None):
                return self([type(value), vars(value)])
        try:
            return self(type(value)), joblib.hash(value)
        except Exception:  # a lock, an open file or the like, which can't be pickled
            return self(type(value))


def code_digest(*values: object) -> str:
    return digest(package_digest(), repr(Walk()(values)))
