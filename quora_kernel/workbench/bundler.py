"""Inlines the package's modules into one flat script. Code is copied as written, or refused."""

import ast
import builtins
import symtable
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from importlib.util import resolve_name
from pathlib import Path

from quora_kernel.runtime.errors import KernelError

# Those of the image's packages that a kernel may import; llvmlite comes with numba.
KAGGLE_PACKAGES = frozenset({
    "bs4", "gensim", "joblib", "langid", "llvmlite", "markdown_it", "matplotlib", "numba", "numpy", "pandas",
    "polars", "pyarrow", "scipy", "sklearn", "torch", "tqdm", "transformers",
})  # fmt: skip
DYNAMIC_IMPORTS = ("import_module", "__import__")
MODULE_VARIABLES = ("__file__", "__name__", "__package__", "__spec__")
WIDEST_IMPORT = 100


@dataclass(frozen=True)
class Import:
    """One name that a module takes from outside the package."""

    module: str
    name: str | None  # None for a plain `import`
    alias: str | None

    def binding(self) -> tuple[str, str]:
        """The name that it binds, and to what."""
        if self.name:
            return self.alias or self.name, f"{self.module}.{self.name}"
        top = self.module.partition(".")[0]
        return (self.alias, self.module) if self.alias else (top, top)

    def spelled(self) -> str:
        return (self.name or self.module) + (f" as {self.alias}" if self.alias else "")


@dataclass
class Bundle:
    """`add` a module, and all that it needs comes before it."""

    root: Path  # the package's folder
    reserved: Iterable[str] = ()  # names that the script around the modules defines
    imports: set[Import] = field(default_factory=set)
    sections: dict[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.owners = dict.fromkeys(self.reserved, ("the kernel's header", "the kernel's header"))
        self.defined: dict[str, set[str]] = {}
        self.under_way: list[str] = []

    def path_of(self, module: str) -> Path:
        path = self.root.parent.joinpath(*module.split("."))
        return path / "__init__.py" if path.is_dir() else path.with_suffix(".py")

    def add(self, module: str, asker: str = "the recipe") -> None:
        if module in self.sections:
            return
        if module in self.under_way:
            cycle = " -> ".join([*self.under_way[self.under_way.index(module) :], module])
            raise KernelError(f"{asker}: a cycle of imports can't be inlined: {cycle}")
        if f"{module}.".startswith(f"{self.root.name}.workbench.") or not self.path_of(module).exists():
            raise KernelError(f"{asker}: {module} is no module that a kernel can hold")
        parent = module.rpartition(".")[0]
        if parent and parent not in self.under_way:
            self.add(parent, asker)  # importing a module runs its package's code too
        self.under_way.append(module)
        section = Module(self, module).inline()
        self.sections[self.under_way.pop()] = section

    def claim(self, name: str, meaning: str, place: str) -> None:
        """In a flat script, a name has one meaning."""
        if hasattr(builtins, name) and name != "_":
            raise KernelError(f"{place}: {name!r} would hide the built-in from the other modules; rename it")
        earlier_meaning, earlier_place = self.owners.setdefault(name, (meaning, place))
        if earlier_meaning != meaning:
            raise KernelError(f"{place}: {name!r} is also defined at {earlier_place}; rename one of them")

    def import_lines(self) -> tuple[str, str]:
        """The `__future__` imports, which must open the script, and all the others."""
        groups: list[list[str]] = [[], [], []]
        for is_from, module in sorted({(bool(entry.name), entry.module) for entry in self.imports}):
            names = sorted(
                entry.spelled() for entry in self.imports if (bool(entry.name), entry.module) == (is_from, module)
            )
            text = (
                f"from {module} import {', '.join(names)}\n"
                if is_from
                else "".join(f"import {name}\n" for name in names)
            )
            if is_from and len(text) > WIDEST_IMPORT:
                text = f"from {module} import (\n" + "".join(f"    {name},\n" for name in names) + ")\n"
            standard = module.partition(".")[0] in sys.stdlib_module_names
            groups[0 if module == "__future__" else 1 if standard else 2].append(text)
        future, *others = ("".join(group) for group in groups)
        return future, "\n".join(filter(None, others))

    def body(self) -> str:
        return "\n\n".join(filter(None, self.sections.values()))


class Module:
    def __init__(self, bundle: Bundle, name: str) -> None:
        self.bundle, self.name, self.path = bundle, name, bundle.path_of(name)
        self.shown = self.path.relative_to(bundle.root.parent).as_posix()
        self.source = self.path.read_text("utf-8-sig", "replace")
        self.lines = self.source.split("\n")
        try:
            self.tree = ast.parse(self.source)
        except SyntaxError as error:
            raise KernelError(f"{self.shown}:{error.lineno}: {error.msg}") from None

    def place(self, node: ast.stmt | ast.expr) -> str:
        return f"{self.shown}:{node.lineno}"

    def inline(self) -> str:
        for number, line in enumerate(self.lines, 1):
            if not line.isascii():
                raise KernelError(f"{self.shown}:{number}: not ASCII; write the character as an escape")
        hoisted = [node for node in self.tree.body if isinstance(node, ast.Import | ast.ImportFrom)]
        names = self.bundle.defined[self.name] = set()
        for node in ast.walk(self.tree):
            if isinstance(node, ast.Import | ast.ImportFrom):
                names.update(self.follow(node, at_top=node in hoisted))
            elif isinstance(node, ast.Name | ast.Attribute):
                self.refuse_reflection(node)
        for name, place in self.definitions():
            self.bundle.claim(name, self.name, place)
            names.add(name)

        docstring = ast.get_docstring(self.tree)
        code = self.without([*self.tree.body[: docstring is not None], *hoisted])
        about = "".join(f"# {line}".rstrip() + "\n" for line in (docstring or "").splitlines())
        return f"# {f' {self.shown} '.center(98, '=')}\n{about}\n{code}\n" if code else ""

    def without(self, removed: list[ast.stmt]) -> str:
        gone = {number for node in removed for number in range(node.lineno, (node.end_lineno or 0) + 1)}
        for node in self.tree.body:
            if node not in removed and {node.lineno, node.end_lineno} & gone:
                raise KernelError(f"{self.place(node)}: give the import a line of its own")
        return "\n".join(line for number, line in enumerate(self.lines, 1) if number not in gone).strip("\n")

    def refuse_reflection(self, node: ast.Name | ast.Attribute) -> None:
        name = node.id if isinstance(node, ast.Name) else node.attr
        if name in DYNAMIC_IMPORTS:
            raise KernelError(f"{self.place(node)}: a dynamic import can't be followed; write an import statement")
        if isinstance(node, ast.Name) and name in MODULE_VARIABLES:
            raise KernelError(f"{self.place(node)}: {name} means something else in a flat script")

    def follow(self, node: ast.Import | ast.ImportFrom, at_top: bool) -> Iterator[str]:
        """Take in what an import asks for, and yield the names that it gives the module."""
        place, own = self.place(node), self.bundle.root.name
        for alias in node.names:
            entry = Import(alias.name, None, alias.asname)
            if isinstance(node, ast.ImportFrom):
                package = self.name if self.path.name == "__init__.py" else self.name.rpartition(".")[0]
                entry = Import(resolve_name("." * node.level + (node.module or ""), package), alias.name, alias.asname)
            top = entry.module.partition(".")[0]
            if entry.name == "*":
                raise KernelError(f"{place}: name what you import, in place of *")
            if top == own:
                if not (at_top and entry.name) or entry.alias:
                    raise KernelError(
                        f"{place}: import our own code at the top, unaliased: from {own}.MODULE import NAME"
                    )
                self.bundle.add(entry.module, place)
                if entry.name not in self.bundle.defined[entry.module]:
                    raise KernelError(f"{place}: {entry.module} defines no {entry.name!r}; import names, not modules")
            elif top not in KAGGLE_PACKAGES and top not in sys.stdlib_module_names and not self.is_optional(node):
                raise KernelError(f"{place}: {top} is not among the packages that Kaggle's image is known to have")
            elif at_top:
                self.bundle.claim(*entry.binding(), place)
                self.bundle.imports.add(entry)
            if at_top:
                yield entry.binding()[0]

    def is_optional(self, node: ast.stmt) -> bool:
        """Whether it stands directly in a `try` that has an `except ImportError`."""
        return any(
            handler.type and ast.unparse(handler.type) in ("ImportError", "ModuleNotFoundError")
            for attempt in ast.walk(self.tree)
            if isinstance(attempt, ast.Try) and node in attempt.body
            for handler in attempt.handlers
        )

    def definitions(self) -> Iterator[tuple[str, str]]:
        """Every name that the module binds, other than by a plain import at the top, with its place."""
        for node in self.tree.body:
            if not isinstance(node, ast.Import | ast.ImportFrom):
                for symbol in symtable.symtable(ast.unparse(node), self.shown, "exec").get_symbols():
                    bound = symbol.is_assigned() or symbol.is_imported() or symbol.is_declared_global()
                    if bound and symbol.get_name() != "__all__":
                        yield symbol.get_name(), self.place(node)
