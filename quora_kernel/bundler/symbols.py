"""Follows imports from file to file, to find what each name stands for."""

from __future__ import annotations

import ast
import builtins
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from importlib import import_module
from importlib.machinery import PathFinder
from importlib.util import find_spec, resolve_name
from pathlib import Path
from typing import NamedTuple

import quora_kernel
from quora_kernel.bundler.source_files import (
    Definition,
    ImportStatement,
    Mention,
    SourceFile,
    Statement,
    is_main_guard,
)
from quora_kernel.runtime.errors import KernelError, is_library

PACKAGE = Path(quora_kernel.__file__).parent


class Symbol(NamedTuple):
    """What a name stands for: a file's own top-level name, or else something of a library's or a built-in."""

    file: SourceFile | None
    name: str  # for a library's, in full; a built-in's starts with "builtins."

    def is_built_in(self) -> bool:
        return self.name.startswith("builtins.")

    def last_part(self) -> str:
        return self.name.rpartition(".")[2]


@dataclass
class Use:
    mention: Mention
    node: ast.AST  # the name, or all of `module.name`
    symbol: Symbol


def is_ours(file: SourceFile) -> bool:
    return file.path.is_relative_to(PACKAGE)


class Sources:
    """`packages` are libraries, whatever lies beside a file.

    `left_out` are optional modules of ours. The rest uses one only inside a plain `if`, which is dropped with it.
    """

    def __init__(self, packages: Iterable[str], left_out: Iterable[str]) -> None:
        self.packages, self.left_out = set(packages), set(left_out)
        self.files: dict[Path, SourceFile] = {}
        self.order: list[Statement] = []  # in which Python would run them
        self.uses: dict[Statement, list[Use]] = {}
        self.dropped: dict[Statement, list[ast.AST]] = {}

    def load(self, path: Path, name: str, root: Path) -> SourceFile:
        if (path := path.resolve()) not in self.files:
            file = self.files[path] = SourceFile(path, name, root.resolve())
            if package := name.rpartition(".")[0]:
                self.local_file(file, package)  # importing a module runs its package's code too
            for statement in file.statements:
                if name == "__main__" or not is_main_guard(statement.node):
                    self.follow_imports(statement)
                    self.order.append(statement)
                elif statement.node.orelse:  # type: ignore[attr-defined]
                    raise KernelError(
                        f"{file.place(statement.node)}: a main guard with an `else` can't be inlined"
                    )
        return self.files[path]

    def ours(self, module: str) -> SourceFile:
        path = PACKAGE.parent.joinpath(*module.split("."))
        return self.load(
            path / "__init__.py" if path.is_dir() else path.with_suffix(".py"),
            module,
            PACKAGE.parent,
        )

    def follow_imports(self, statement: Statement) -> None:
        known = set(self.files)
        for node in ast.walk(statement.node):
            for alias in node.names if isinstance(node, ImportStatement) else ():
                module = self.module_of(statement.file, node, alias)  # type: ignore[arg-type]
                for one in [module, f"{module}.{alias.name}"][
                    : 1 + isinstance(node, ast.ImportFrom)
                ]:
                    if not one.startswith(f"{PACKAGE.name}.workbench"):
                        imported = self.local_file(statement.file, one)
                        if imported and imported.path not in known and node is not statement.node:
                            refuse_effects(imported, statement.file.place(node))

    def module_of(self, file: SourceFile, node: ImportStatement, alias: ast.alias) -> str:
        if isinstance(node, ast.Import):
            return alias.name
        package = file.name if file.path.name == "__init__.py" else file.name.rpartition(".")[0]
        if node.level > package.count(".") + bool(package):
            raise KernelError(
                f"{file.place(node)}: a relative import needs a package around it; drop the dots"
            )
        return resolve_name("." * node.level + (node.module or ""), package)

    def local_path(self, asker: SourceFile, module: str) -> tuple[Path, Path] | None:
        """The file or folder, and its root, of a module that is ours or the user's and not a library's."""
        top, roots = module.partition(".")[0], [PACKAGE.parent]
        if top in sys.stdlib_module_names or (top != PACKAGE.name and is_ours(asker)):
            return None
        if top != PACKAGE.name:
            roots = [asker.root, *editable_root(top)] if top not in self.packages else [asker.root]
        for root in roots:
            path = root.joinpath(*module.split("."))
            for found in (
                path / "__init__.py",
                path.with_suffix(".py"),
                *[path] * (top not in self.packages),
            ):
                if found.exists():
                    return found, root
        return None

    def local_file(self, asker: SourceFile, module: str) -> SourceFile | None:
        path, root = self.local_path(asker, module) or (None, None)
        return self.load(path, module, root) if path and root and path.is_file() else None

    def imported(self, file: SourceFile, node: ImportStatement, alias: ast.alias) -> Symbol | str:
        """What an import binds. A string is the name of a local module."""
        module = self.module_of(file, node, alias)
        if isinstance(node, ast.Import):
            name = module if alias.asname else module.partition(".")[0]
            return name if self.local_path(file, module) else Symbol(None, name)
        if self.local_path(file, module):
            found = self.member(file, module, alias.name, node)
            if isinstance(found, Symbol) and found.file and found.name in found.file.rebound:
                # The import copies its value of the moment, where a flat script would share the variable.
                raise KernelError(
                    f"{file.place(node)}: a function rebinds {alias.name}; read it as {module}.{alias.name}"
                )
            return found
        return Symbol(None, f"{module}.{alias.name}")

    def member(self, asker: SourceFile, module: str, name: str, node: ast.AST) -> Symbol | str:
        file = self.local_file(asker, module)
        found = (
            file
            and (file is not asker or not self.local_path(asker, f"{module}.{name}"))
            and self.look_up(file, name)
        )
        if not (found or self.local_path(asker, f"{module}.{name}")):
            raise KernelError(f"{asker.place(node)}: {module} defines no {name!r}")
        return found or f"{module}.{name}"

    def look_up(self, file: SourceFile, name: str) -> Symbol | str | None:
        if name in file.names:
            meanings = {binder and self.imported(file, *binder) for binder in file.names[name]}
            local = [
                one[0]
                for one in file.names[name]
                if one and self.local_path(file, self.module_of(file, *one))
            ]
            if len(meanings) > 1 and local:
                raise KernelError(
                    f"{file.place(local[0])}: {name!r} is imported here and bound again; rename one"
                )
            return (meanings.pop() if len(meanings) == 1 else None) or Symbol(file, name)
        for binder in reversed(file.names.get("*", [])):
            module = self.module_of(file, *binder)  # type: ignore[misc]
            if source := self.local_file(file, module):
                if not name.startswith("_") and (found := self.look_up(source, name)):
                    return found
            elif name in starred_names(module):
                return Symbol(None, f"{module}.{name}")
        return None

    def uses_of(self, statement: Statement) -> list[Use]:
        if statement not in self.uses:
            uses = [
                use for mention in statement.mentions if (use := self.resolve(statement, mention))
            ]
            optional = [
                use for use in uses if use.symbol.file and use.symbol.file.name in self.left_out
            ]
            guards = {self.guard_of(statement.file, use) for use in optional}
            loops = {
                one
                for one in ast.walk(statement.node)
                if isinstance(one, ast.For) and guards.issuperset(one.body)
            }
            dropped = self.dropped[statement] = [
                one for one in guards | loops if statement.file.parents[one] not in loops
            ]
            self.uses[statement] = [
                use for use in uses if not set(dropped) & set(statement.file.ancestors(use.node))
            ]
        return self.uses[statement]

    def resolve(self, statement: Statement, mention: Mention) -> Use | None:
        file, node, name = statement.file, mention.node, mention.name
        if name == "*":
            return None
        if hasattr(builtins, name) and name in file.names and mention.eager and not mention.binds():
            first = next((one for one in file.statements if name in one.binds()), statement)
            is_assignment = isinstance(first.node, ast.Assign) and first is statement
            if is_assignment or first.first > statement.first:  # print = partial(print, flush=True)
                return Use(mention, node, Symbol(None, f"builtins.{name}"))
        found = (
            self.imported(file, *mention.imported) if mention.imported else self.look_up(file, name)
        )
        if mention.imported and not self.local_path(file, self.module_of(file, *mention.imported)):
            return None  # a library's import inside a function stays there
        if isinstance(found, str) and isinstance(node, ast.alias):
            return None
        while isinstance(found, str):
            outer = file.parents[node]
            if not (
                isinstance(outer, ast.Attribute)
                and (mention.eager or isinstance(outer.ctx, ast.Load))
            ):
                raise KernelError(
                    f"{file.place(node)}: a flat script has no module {found}; read its names one by one"
                )
            node, found = outer, self.member(file, found, outer.attr, outer)
        if not found and hasattr(builtins, name) and not name.startswith("_"):
            found = Symbol(None, f"builtins.{name}")
        return Use(mention, node, found) if found else None

    def guard_of(self, file: SourceFile, use: Use) -> ast.AST:
        guard: ast.AST | None = next(
            (one for one in file.ancestors(use.node) if isinstance(one, ast.If) and not one.orelse),
            None,
        )
        if not guard or not is_ours(file):
            raise KernelError(
                f"{file.place(use.node)}: {use.symbol.name} is of an optional part that this kernel lacks"
            )
        return guard

    def definitions(self, symbol: Symbol) -> list[Statement]:
        own = symbol.file.statements if symbol.file else []
        return [one for one in own if symbol.name in one.binds() and not is_main_guard(one.node)]

    def reachable(self, symbols: Iterable[Symbol]) -> Iterator[Statement]:
        waiting, seen = list(symbols), set()
        while waiting:
            if (symbol := waiting.pop()) not in seen:
                seen.add(symbol)
                for statement in self.definitions(symbol):
                    yield statement
                    waiting += [use.symbol for use in self.uses_of(statement)]


def refuse_effects(file: SourceFile, place: str) -> None:
    """An inlined module always runs, and runs early. One that is imported on a condition may only define things."""
    for statement in file.statements:
        defines = isinstance(
            statement.node, Definition | ImportStatement | ast.Assign | ast.AnnAssign
        )
        if statement.calls() and not (defines or is_main_guard(statement.node)):
            raise KernelError(
                f"{place}: {file.place(statement.node)} does something as it is imported; import it at the top"
            )


def starred_names(library: str) -> list[str]:
    names = vars(import_module(library))
    return list(names.get("__all__", [name for name in names if not name.startswith("_")]))


def editable_root(package: str) -> list[Path]:
    """Where a package of the user's lies that Python finds outside its libraries."""
    spec = PathFinder.find_spec(package) or (
        find_spec(package) if package not in sys.modules else None
    )
    if not (spec and spec.has_location and spec.origin) or is_library(spec.origin):
        return []
    return [Path(spec.origin).parents[bool(spec.submodule_search_locations)]]
