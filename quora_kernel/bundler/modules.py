"""Follows imports from file to file, in the order in which Python would run them."""

import ast
import sys
from collections.abc import Iterable
from functools import cache
from importlib import import_module
from importlib.machinery import FrozenImporter, PathFinder
from importlib.util import find_spec, resolve_name
from pathlib import Path

from quora_kernel.bundler.source_files import PACKAGE, SourceFile, Statement
from quora_kernel.runtime.errors import is_library

HOME_ONLY = f"{PACKAGE.name}.workbench"


class Modules:
    def __init__(self, packages: Iterable[str]) -> None:
        self.libraries = sys.stdlib_module_names.union(packages)
        self.editable = cache(editable_root)
        self.files: dict[Path, SourceFile] = {}
        self.order: list[Statement] = []
        self.starred: set[ast.AST] = set()  # the aliases that were put in place of a `*`
        # Of the modules that are first imported in a function or on a condition, with that import.
        self.run_early: dict[Statement, tuple[SourceFile, ast.AST]] = {}

    def load(self, path: Path, name: str, root: Path) -> SourceFile:
        path = path.resolve()
        if path in self.files:
            return self.files[path]
        file = self.files[path] = SourceFile(path, name, root.resolve())
        if package := name.rpartition(".")[0]:
            self.local_file(file, package)  # importing a module runs its package's code too
        for statement in file.statements:
            for node in ast.walk(statement.node):
                if isinstance(node, ast.Import | ast.ImportFrom):
                    start = len(self.order)
                    self.follow(file, node)
                    if node is not statement.node:
                        self.run_early |= dict.fromkeys(self.order[start:], (file, node))
            self.order.append(statement)
            for mention in statement.mentions:
                if mention.binds() and not mention.local_binders:
                    file.binders.setdefault(mention.name, []).append(mention.node)
        return file

    def ours(self, module: str) -> SourceFile:
        path = PACKAGE.parent.joinpath(*module.split("."))
        source = path / "__init__.py" if path.is_dir() else path.with_suffix(".py")
        return self.load(source, module, PACKAGE.parent)

    def users_files(self) -> list[SourceFile]:
        return [file for file in self.files.values() if not file.is_ours]

    def users_write(self, pattern: str) -> bool:
        return any(file.search(pattern) for file in self.users_files())

    def follow(self, file: SourceFile, node: ast.Import | ast.ImportFrom) -> None:
        star = node.names[0]
        if star.name == "*":
            node.names = [ast.alias(name, lineno=node.lineno) for name in self.exports(file, star)]
            self.starred.update([node, *node.names])
            file.parents |= dict.fromkeys(node.names, node)
        for alias in node.names:
            module = module_of(file, alias)
            source = self.local_file(file, module)
            if source and source.is_script:
                raise file.error(node, "this would run the script again; move what both need")
            if isinstance(node, ast.ImportFrom) and not (source and alias.name in source.binders):
                self.local_file(file, f"{module}.{alias.name}")

    def exports(self, file: SourceFile, star: ast.alias) -> list[str]:
        module = module_of(file, star)
        try:
            if source := self.local_file(file, module):
                names = source.binders
                listed = literal_all(source)
            else:
                names = vars(import_module(module))
                listed = getattr(sys.modules[module], "__all__", None)
        except ImportError, ValueError:
            raise file.error(star, f"can't tell what `*` takes from {module}; name each") from None
        return [name for name in names if name[0] != "_"] if listed is None else listed

    def local_path(self, asker: SourceFile, module: str) -> tuple[Path, Path] | None:
        """The file or folder, and its root, of a module that is ours or the user's."""
        top = module.partition(".")[0]
        if top == PACKAGE.name:
            roots = [PACKAGE.parent]
        elif asker.is_ours or top in sys.builtin_module_names or FrozenImporter.find_spec(top):
            return None
        else:
            roots = [asker.root] if top in self.libraries else [asker.root, *self.editable(top)]
        for root in roots:
            path = root.joinpath(*module.split("."))
            for found in (path / "__init__.py", path.with_suffix(".py"), path):
                # A folder without __init__.py gives way to a library of its name.
                if found.is_file() or (found.is_dir() and top not in self.libraries):
                    return found, root
        return None

    def local_file(self, asker: SourceFile, module: str) -> SourceFile | None:
        match self.local_path(asker, module):
            case path, root if path.is_file() and not module.startswith(HOME_ONLY):
                return self.load(path, module, root)
        return None

    def is_local(self, file: SourceFile, alias: ast.alias) -> bool:
        return bool(self.local_path(file, module_of(file, alias)))


def module_of(file: SourceFile, alias: ast.alias) -> str:
    node = file.parents[alias]
    if not isinstance(node, ast.ImportFrom):
        return alias.name
    package = file.name if file.path.stem == "__init__" else file.name.rpartition(".")[0]
    try:
        return resolve_name("." * node.level + (node.module or ""), package)
    except ImportError:
        raise file.error(node, "a relative import needs a package; drop the dots") from None


def literal_all(file: SourceFile) -> list[str] | None:
    """Raises ValueError for an `__all__` that is computed."""
    match [one.node for one in file.statements if any(m.name == "__all__" for m in one.mentions)]:
        case []:
            return None
        case [ast.Assign(value=value) | ast.AnnAssign(value=ast.expr() as value)]:
            return list(ast.literal_eval(value))
    raise ValueError


def editable_root(package: str) -> list[Path]:
    """Where a package of the user's lies that Python finds outside its libraries."""
    spec = PathFinder.find_spec(package)
    if not spec and package not in sys.modules:
        spec = find_spec(package)
    if not (spec and spec.has_location and spec.origin) or is_library(spec.origin):
        return []
    folder = Path(spec.origin).parent
    return [folder.parent if spec.submodule_search_locations else folder]
