"""Inlines modules into one flat script, in which each name has one meaning."""

import ast
import builtins
import re
import sys
import textwrap
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from itertools import count

from quora_kernel.bundler.kaggle import KAGGLE_PACKAGES
from quora_kernel.bundler.refusals import check, shows_its_name
from quora_kernel.bundler.rewriting import rewritten
from quora_kernel.bundler.scopes import Definition, bound_names
from quora_kernel.bundler.source_files import SourceFile, Statement, calls
from quora_kernel.bundler.symbols import Sources, Symbol, Use

WIDTH = 100
SPARE_NAME = "_set_aside"
FOR_OUR_TOOLS = r"(?m)  # (type: ignore\S*|fmt: skip)$"


class Bundle(Sources):
    """Load the files, `finish`, and then ask for the text.

    The user's files stay whole. Of ours, only what is reached is kept, without its imports.
    """

    def __init__(self, packages: Iterable[str] = ()) -> None:
        super().__init__([*KAGGLE_PACKAGES, *packages])
        self.kept: list[Statement] = []
        self.names: dict[Symbol, str] = {}

    def finish(self, wanted: Iterable[Symbol] = (), reserved: Iterable[str] = ()) -> None:
        """Decide what to keep, give each symbol its name, and check it all."""
        wanted = list(wanted)
        users = [one for one in self.order if not one.file.is_ours]
        roots = [use.symbol for statement in users for use in self.uses_of(statement)]
        reached = {*users, *self.reachable([*wanted, *roots])}
        self.kept = [one for one in self.order if one in reached]
        uses = [use for statement in self.kept for use in self.uses_of(statement)]
        read = {*wanted, *(use.symbol for use in uses if not use.mention.binds())}
        self.needless |= {
            use.node for use in uses if use.node in self.starred and use.symbol not in read
        }
        uses = [use for use in uses if use.node not in self.needless]
        self.give_names(uses, wanted, {SPARE_NAME, *reserved})
        check(self, self.kept, self.names)

    def give_names(self, uses: list[Use], wanted: list[Symbol], taken: set[str]) -> None:
        """Built-ins choose first, then the script, the user's other files, and ours."""
        uses.sort(
            key=lambda use: (not use.symbol.is_built_in(), use.file.is_ours, not use.file.is_script)
        )
        wishes: dict[Symbol, str] = {}
        hidden: dict[Symbol, set[str]] = defaultdict(set)
        for use in uses:
            is_alias = not use.symbol.file and use.node is use.mention.node  # np stays np
            wishes.setdefault(use.symbol, use.mention.name if is_alias else use.symbol.last_part())
            hidden[use.symbol] |= use.mention.hidden
        for symbol in dict.fromkeys([*wishes, *wanted]):
            choices = names_for(symbol, wishes.get(symbol, symbol.last_part()))
            name = next(one for one in choices if one not in taken and one not in hidden[symbol])
            self.names[symbol] = name
            taken.add(name)

    def in_order(
        self, rank: Callable[[SourceFile], int]
    ) -> tuple[list[Statement], list[Statement]]:
        """The statements with their files by rank; and apart, those that can't run so early."""
        run_order = {one: place for place, one in enumerate(self.kept)}
        file_order = {one.file: place for one, place in run_order.items() if one.file.is_ours}
        placed: dict[Statement, None] = {}
        late: list[Statement] = []
        for statement in sorted(
            self.kept, key=lambda one: (rank(one.file), file_order.get(one.file, 0))
        ):
            needed = {
                one for use in self.read_by(statement) for one in self.definitions(use.symbol)
            }
            needed |= {
                one for one in late if one.file is statement.file and one.binds & statement.binds
            }
            # The user's statements may depend on each other's effects, so they wait for each other.
            is_inert = isinstance(statement.node, Definition) and not calls(statement.node)
            if not statement.file.is_ours and not (
                is_inert and all(one.file.is_ours for one in needed)
            ):
                needed |= {one for one in late if not one.file.is_ours}
            if any(one not in placed and run_order[one] < run_order[statement] for one in needed):
                late.append(statement)
            else:
                placed[statement] = None
        return list(placed), sorted(late, key=run_order.__getitem__)

    def import_text(
        self, file: SourceFile, node: ast.Import | ast.ImportFrom, names: dict[ast.AST, str]
    ) -> str:
        """An import that stays where it is, given the `names` that its aliases must now bind."""
        entries = []
        statements = []
        for alias in node.names:
            if alias in self.needless:
                continue
            (old,) = bound_names(alias)
            new = names.get(alias, old)
            source = self.imported(file, alias)
            if self.is_local(file, alias) and isinstance(source, Symbol):
                statements.append(f"{new} = {self.names[source]}")
            elif new == old:
                entries.append(ast.unparse(alias))
            elif "." in alias.name and not alias.asname:  # `as` would bind the last module
                statements.append(f'{new} = __import__("{alias.name}")')
            else:
                entries.append(named(alias.name, new))
        if entries and isinstance(node, ast.ImportFrom):
            statements.append(from_import(node.module or "", entries))
        elif entries:
            statements.append(f"import {', '.join(entries)}")
        return "; ".join(statements) or "pass"

    def text_of(self, statement: Statement) -> str:
        file = statement.file
        changes: dict[ast.AST, str] = {}
        renamed: dict[ast.AST, dict[str, str]] = defaultdict(dict)
        aliases: dict[ast.AST, str] = {}
        for use in self.uses_of(statement):
            if use.node in self.needless:
                continue
            new = self.names[use.symbol]
            if isinstance(use.node, ast.alias):
                if use.mention.binds():
                    aliases[use.node] = new
            elif use.symbol.name == "builtins.__name__" and not file.is_script:
                changes[use.node] = ascii(file.name)
            elif use.symbol.name == "builtins.__doc__" and not file.is_script:
                changes[use.node] = ascii(file.doc())
            elif new == use.mention.name and use.node is use.mention.node:
                continue
            elif isinstance(use.node, ast.Name | ast.Attribute):
                changes[use.node] = new
            else:
                renamed[use.node][use.mention.name] = new
        for node in ast.walk(statement.node):
            if isinstance(node, ast.Import | ast.ImportFrom):
                text = self.import_text(file, node, aliases)
                if node in self.starred or text != ast.unparse(node):
                    changes[node] = text
        if changes.get(statement.node) == "pass":
            return ""
        if statement.node in renamed and not file.is_ours and shows_its_name(self, statement.node):
            old, new = renamed.pop(statement.node).popitem()
            return under_own_name(rewritten(statement, changes, renamed), old, new)
        return rewritten(statement, changes, renamed)

    def joined(self, statements: Iterable[Statement]) -> str:
        text = ""
        after_definition = False
        for statement in statements:
            if code := self.text_of(statement):
                if statement.file.is_ours:
                    code = re.sub(FOR_OUR_TOOLS, "", code)
                is_definition = isinstance(statement.node, Definition)
                gap = 2 if is_definition or after_definition else min(statement.gap, 2)
                text += "\n" * gap + code + "\n"
                after_definition = is_definition
        return text.lstrip("\n")

    def import_lines(self, statements: Iterable[Statement], wanted: Iterable[Symbol] = ()) -> str:
        """What must come before these statements, which is all that they don't import."""
        uses = [use for statement in statements for use in self.uses_of(statement)]
        symbols = {*wanted, *(use.symbol for use in uses if not use.symbol.is_built_in())}
        symbols -= {use.symbol for use in uses if use.mention.binds() and not use.symbol.file}
        plain = set()
        for use in uses:
            # Our built-ins are imported too, as an earlier cell of a notebook may have hidden one.
            if use.file.is_ours and (not use.symbol.is_built_in() or is_built_in(use.mention.name)):
                symbols.add(use.symbol)
                for binder in use.file.binders.get(use.mention.name, []):
                    match binder:
                        case ast.alias(name, None) if "." in name:  # import scipy.sparse
                            plain.add(name)
        members = defaultdict(list)
        for symbol in symbols & self.names.keys():
            module, _, name = symbol.name.rpartition(".")
            entry = named(name, self.names[symbol])
            if module:
                members[module].append(entry)
            elif not symbol.file:
                plain.add(entry)
            elif is_built_in(name) and entry != name:  # it is the built-in until its file binds it
                members["builtins"].append(entry)
        lines = [f"import {entry}" for entry in sorted(plain)]
        lines += [from_import(module, sorted(members[module])) for module in sorted(members)]
        standard = [one for one in lines if re.split("[ .]", one)[1] in sys.stdlib_module_names]
        others = [one for one in lines if one not in standard]
        return "\n".join("\n".join(group) + "\n" for group in (standard, others) if group)


def is_built_in(name: str) -> bool:
    return hasattr(builtins, name) and not name.startswith("_")


def named(name: str, alias: str) -> str:
    return name if name == alias else f"{name} as {alias}"


def from_import(module: str, entries: list[str]) -> str:
    listed = ", ".join(entries)
    if len(line := f"from {module} import {listed}") <= WIDTH:
        return line
    wrapped = textwrap.indent(textwrap.fill(f"{listed},", WIDTH - 4), " " * 4)
    return f"from {module} import (\n{wrapped}\n)"


def under_own_name(definition: str, old: str, new: str) -> str:
    """Code that makes a function or a class under its true name, and then gives that name back."""
    other = old if is_built_in(old) else f'globals().get("{old}")'
    return f"{SPARE_NAME} = {other}\n{definition}\n{new}, {old} = {old}, {SPARE_NAME}"


def names_for(symbol: Symbol, name: str) -> Iterator[str]:
    """Its own name; then with its module's in front, in the same style; then numbered."""
    yield name
    home = symbol.file.path.stem if symbol.file else symbol.name.rpartition(".")[0]
    prefix = "_".join(re.findall("[A-Za-z][A-Za-z0-9]*", home)) or "module"
    if name.isupper():
        longer = f"{prefix.upper()}_{name}"
    elif name[0].isupper():
        longer = prefix.title().replace("_", "") + name
    else:
        longer = f"{prefix}_{name}"
    yield longer
    yield from (f"{longer}_{number}" for number in count(2))
