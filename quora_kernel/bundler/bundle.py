"""Inlines modules into one flat script: only what is used, each name with one meaning, and comments kept."""

from __future__ import annotations

import ast
import re
import sys
import textwrap
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, count

from quora_kernel.bundler.rewriting import rewritten
from quora_kernel.bundler.source_files import Definition, ImportStatement, SourceFile, Statement
from quora_kernel.bundler.symbols import Sources, Symbol, Use, is_ours
from quora_kernel.runtime.errors import KernelError

# From the package lists and tests of Kaggle/docker-python, with what torch, numba and ipykernel depend on.
KAGGLE_PACKAGES = frozenset({
    "IPython", "PIL", "bs4", "catboost", "category_encoders", "cv2", "datasets", "emoji", "fasttext", "filelock",
    "fuzzywuzzy", "gensim", "jax", "joblib", "keras", "langid", "lightgbm", "llvmlite", "markdown_it", "matplotlib",
    "networkx", "nltk", "numba", "numpy", "optuna", "pandas", "plotly", "polars", "psutil", "pyarrow",
    "pytorch_lightning", "regex", "scipy", "seaborn", "sklearn", "spacy", "sympy", "tensorflow", "threadpoolctl",
    "tokenizers", "torch", "torchmetrics", "torchvision", "tqdm", "transformers", "typing_extensions",
    "xgboost", "yaml",
})  # fmt: skip
WIDEST_IMPORT = 116


class Bundle(Sources):
    """`keep` what a script needs, `finish`, and then ask for its text. With `hoist`, imports go to the top."""

    def __init__(
        self, packages: Iterable[str] = (), left_out: Iterable[str] = (), hoist: bool = True
    ) -> None:
        super().__init__(KAGGLE_PACKAGES.union(packages), left_out)
        self.hoist = hoist
        self.kept: set[Statement] = set()
        self.names: dict[Symbol, str] = {}
        self.wanted: list[Symbol] = []

    def keep(self, file: SourceFile, name: str) -> Symbol:
        """Take in a top-level name with all that it needs."""
        symbol = self.look_up(file, name)
        if not isinstance(symbol, Symbol):
            raise KernelError(f"{file.shown} defines no {name!r}")
        self.wanted.append(symbol)
        self.kept.update(self.reachable([symbol]))
        return symbol

    def has_effect(self, statement: Statement) -> bool:
        """Whether a statement of the user's must stay though nothing refers to it."""
        node, file = statement.node, statement.file
        if isinstance(node, ImportStatement):
            return not self.hoist
        if file.name == "__main__" and not self.hoist:
            return True
        if any(
            one.name in ("globals", "eval") for other in file.statements for one in other.mentions
        ):
            return True
        if isinstance(node, Definition):
            return bool(node.decorator_list)  # which may register it
        match node:
            case ast.Assign([ast.Name()]) | ast.AnnAssign(ast.Name()):
                # A call may have an effect, unless it only makes recipes: the script's end spells those out.
                return statement.calls() and not any(
                    is_ours(one.file) for one in self.needs_of(statement)
                )
        return True

    def needs_of(self, statement: Statement) -> Iterator[Statement]:
        return self.reachable(use.symbol for use in self.uses_of(statement))

    def finish(self, reserved: Iterable[str] = ()) -> None:
        """Take in what the user's files do besides, check it all, and give each symbol its name."""
        for statement in list(self.order):
            if not is_ours(statement.file) and self.has_effect(statement):
                self.kept.update([statement, *self.needs_of(statement)])
        kept = [statement for statement in self.order if statement in self.kept]
        for statement in kept:
            self.check_names(statement)
            self.check_packages(statement)
        kept.sort(key=lambda one: (is_ours(one.file), one.file.name != "__main__"))
        self.give_names(
            [use for statement in kept for use in self.uses_of(statement)], set(reserved)
        )

    def give_names(self, uses: list[Use], taken: set[str]) -> None:
        """Built-ins choose first, then the rest in order. No name may meet a local one where it is used."""
        wishes: dict[Symbol, str] = {}
        hidden: dict[Symbol, set[str]] = defaultdict(set)
        for use in sorted(uses, key=lambda use: not use.symbol.is_built_in()):
            is_alias = not use.symbol.file and use.node is use.mention.node  # np stays np
            wishes.setdefault(use.symbol, use.mention.name if is_alias else use.symbol.last_part())
            hidden[use.symbol] |= use.mention.hidden
        for symbol in dict.fromkeys([*wishes, *self.wanted]):
            choices = names_for(symbol, wishes.get(symbol, symbol.last_part()))
            self.names[symbol] = next(
                name for name in choices if name not in taken and name not in hidden[symbol]
            )
            taken.add(self.names[symbol])

    def check_names(self, statement: Statement) -> None:
        file = statement.file
        for use in self.uses_of(statement):
            place, attribute = file.place(use.node), getattr(file.parents[use.node], "attr", "")
            if use.symbol.file and ".workbench" in use.symbol.file.name:
                raise KernelError(
                    f"{place}: {use.symbol.name} runs only at home; put this under a main guard"
                )
            if "importlib.import_module" in (use.symbol.name, f"{use.symbol.name}.{attribute}"):
                raise KernelError(
                    f"{place}: a dynamic import can't be followed; write an import statement"
                )
        is_the_script = file.name == "__main__" and not self.hoist
        for mention in statement.mentions:
            if (
                mention.name in ("__file__", "__package__", "__spec__", "__import__")
                and not is_the_script
            ):
                raise KernelError(
                    f"{file.place(mention.node)}: {mention.name} has no meaning in a one-file script"
                )

    def check_packages(self, statement: Statement) -> None:
        """Those that it imports itself, and those whose names it takes from the top of its file."""
        file, stars = statement.file, statement.file.names.get("*", [])
        inner = [node for node in ast.walk(statement.node) if isinstance(node, ImportStatement)]
        outer = [
            binder
            for one in statement.mentions
            for binder in file.names.get(one.name, stars)
            if binder
        ]
        for node, alias in [*((one, alias) for one in inner for alias in one.names), *outer]:
            top = (module := self.module_of(file, node, alias)).partition(".")[0]
            is_known = (
                top in self.packages
                or top in sys.stdlib_module_names
                or self.local_path(file, module)
            )
            if not (is_known or is_optional(file, node)):
                raise KernelError(
                    f"{file.place(node)}: {top} is not among the packages that Kaggle's image is known to have; "
                    f"if it is there, say so with --package {top}"
                )

    def in_order(
        self, rank: Callable[[SourceFile], int]
    ) -> tuple[list[Statement], list[Statement]]:
        """The statements with their files by rank; and last, those that can't run so early."""
        run_order = {one: place for place, one in enumerate(self.order) if one in self.kept}
        file_order = {one.file: place for one, place in run_order.items()}
        placed: dict[Statement, None] = {}
        late: list[Statement] = []
        for statement in sorted(run_order, key=lambda one: (rank(one.file), file_order[one.file])):
            eager = [
                use.symbol
                for use in self.uses_of(statement)
                if use.mention.eager and not use.mention.binds()
            ]
            needed = (
                self.reachable(eager)
                if statement.calls()
                else chain.from_iterable(map(self.definitions, eager))
            )
            early = any(
                one not in placed and run_order[one] < run_order[statement] for one in needed
            )
            # The user's statements may depend on each other's effects, so once one waits, the later ones do too.
            runs_code = not (is_ours(statement.file) or isinstance(statement.node, Definition))
            behind = runs_code and any(not is_ours(one.file) for one in late)
            if (
                early
                or behind
                or any(
                    one.file is statement.file and one.binds() & statement.binds() for one in late
                )
            ):
                late.append(statement)
            else:
                placed[statement] = None
        return list(placed), sorted(late, key=run_order.__getitem__)

    def import_as_bundled(
        self, file: SourceFile, node: ImportStatement, names: dict[ast.AST, str]
    ) -> str:
        """An import that stays where it is, less local modules, and with the `names` that its aliases now bind."""
        aliases = []
        for alias in node.names:
            module, name = self.module_of(file, node, alias), names.get(alias)
            if alias.name != "*" and module != "__future__" and not self.local_path(file, module):
                top = alias.name.partition(".")[0]
                if name and name != (alias.asname or top):
                    aliases += [alias] * ("." in alias.name and not alias.asname)
                    alias = ast.alias(alias.name if alias.asname else top, name)
                aliases.append(alias)
        changed = (
            ast.Import(aliases)
            if isinstance(node, ast.Import)
            else ast.ImportFrom(node.module, aliases, 0)
        )
        return ast.unparse(changed) if aliases else "pass"

    def text_of(self, statement: Statement) -> str:
        file = statement.file
        changes: dict[ast.AST, str | None] = dict.fromkeys(self.dropped[statement])
        renamed: dict[ast.AST, dict[str, str]] = {}
        aliases: dict[ast.AST, str] = {}
        for use in self.uses_of(statement):
            if isinstance(use.node, ast.alias):
                aliases[use.node] = self.names[use.symbol]
            elif self.names[use.symbol] != use.mention.name or use.node is not use.mention.node:
                if isinstance(use.node, ast.Name | ast.Attribute):
                    changes[use.node] = self.names[use.symbol]
                else:
                    renamed.setdefault(use.node, {})[use.mention.name] = self.names[use.symbol]
        for node in ast.walk(statement.node):
            is_import = isinstance(node, ImportStatement) and not set(changes) & set(
                file.ancestors(node)
            )
            if is_import and (text := self.import_as_bundled(file, node, aliases)) != ast.unparse(
                node
            ):  # type: ignore[arg-type]
                changes[node] = text
        if file.name != "__main__":
            changes |= {
                one.node: repr(file.name) for one in statement.mentions if one.name == "__name__"
            }
        text = (
            "" if changes.get(statement.node) == "pass" else rewritten(statement, changes, renamed)
        )
        goes_by_name = any(
            ".__name__" in one.source for one in self.files.values() if not is_ours(one)
        )
        if isinstance(statement.node, Definition) and goes_by_name and not is_ours(file):
            text += "".join(
                f'\n\n\n{new}.__name__ = "{old}"'
                for old, new in renamed.get(statement.node, {}).items()
            )
        return text

    def joined(self, statements: Sequence[Statement]) -> str:
        text, before = "", None
        for statement in statements:
            if code := self.text_of(statement):
                defines = any(
                    one and isinstance(one.node, Definition) for one in (statement, before)
                )
                text, before = (
                    text + "\n" * (2 if defines else min(statement.gap, 2)) + code + "\n",
                    statement,
                )
        return text.lstrip("\n")

    def import_lines(self) -> str:
        """For all that the statements take from libraries. Built-ins too: an earlier cell may have hidden one."""
        plain: set[str] = set()
        members: dict[str, set[str]] = {}
        for statement in self.kept:
            for use in (use for use in self.uses_of(statement) if not use.symbol.file):
                binders = [one for one in statement.file.names.get(use.mention.name, []) if one]
                if (
                    not self.hoist
                    and (binders or use.symbol.is_built_in())
                    and use.node is use.mention.node
                ):
                    continue  # its own import stays
                if binders and not any(
                    isinstance(statement.file.parents[node], ast.Module) for node, _ in binders
                ):
                    continue  # it is imported in a `try` or an `if`, which stays
                (module, _, name), wanted = use.symbol.name.rpartition("."), self.names[use.symbol]
                whole = [alias.name for node, alias in binders if isinstance(node, ast.Import)]
                submodules = [
                    one for one in whole if one != use.symbol.name
                ]  # import scipy.sparse binds scipy
                plain.update(one for one in submodules if not self.local_path(statement.file, one))
                entry = wanted if wanted == name else f"{name} as {wanted}"
                if module and not whole:
                    members.setdefault(module, set()).add(entry)
                else:
                    plain.add(
                        use.symbol.name
                        if wanted == use.symbol.name
                        else f"{use.symbol.name} as {wanted}"
                    )
        lines = [f"import {entry}\n" for entry in sorted(plain)]
        lines += [from_import(module, sorted(names)) for module, names in sorted(members.items())]
        standard = [
            line for line in lines if line.split()[1].partition(".")[0] in sys.stdlib_module_names
        ]
        return "\n".join(
            filter(
                None, ["".join(standard), "".join(line for line in lines if line not in standard)]
            )
        )


def from_import(module: str, names: Sequence[str]) -> str:
    if len(line := f"from {module} import {', '.join(names)}\n") <= WIDEST_IMPORT:
        return line
    wrapped = textwrap.indent(textwrap.fill(", ".join(names), WIDEST_IMPORT - 4), " " * 4)
    return f"from {module} import (\n{wrapped},\n)\n"


def names_for(symbol: Symbol, name: str) -> Iterator[str]:
    """Its own name; then with its module's in front, in the same style; then numbered."""
    home = (
        symbol.file.path.stem if symbol.file else symbol.name.rpartition(".")[0].rpartition(".")[2]
    )
    prefix = "_".join(re.findall("[A-Za-z][A-Za-z0-9]*", home)) or "module"
    if name.isupper():
        longer = f"{prefix.upper()}_{name}"
    else:
        longer = prefix.title().replace("_", "") + name if name[0].isupper() else f"{prefix}_{name}"
    return chain([name, longer], (f"{longer}_{number}" for number in count(2)))


def is_optional(file: SourceFile, node: ast.stmt) -> bool:
    """Whether an import stands directly in a `try` that catches its failure."""
    attempt = file.parents[node]
    caught = [
        ast.unparse(one.type) if one.type else "Exception"
        for one in getattr(attempt, "handlers", [])
    ]
    return node in getattr(attempt, "body", []) and any(
        kind in handler
        for handler in caught
        for kind in ("ImportError", "ModuleNotFoundError", "Exception")
    )
