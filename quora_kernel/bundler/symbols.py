"""What each name stands for, across files."""

import ast
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from quora_kernel.bundler.modules import HOME_ONLY, Modules, module_of
from quora_kernel.bundler.scopes import Function, Mention
from quora_kernel.bundler.source_files import PACKAGE as PACKAGE
from quora_kernel.bundler.source_files import SourceFile, Statement, calls


class Symbol(NamedTuple):
    """A file's own top-level name, or else something of a library's."""

    file: SourceFile | None
    name: str  # a library's is in full; one that nothing binds starts with "builtins."

    def is_built_in(self) -> bool:
        return self.name.startswith("builtins.")

    def last_part(self) -> str:
        return self.name.rpartition(".")[2]


@dataclass
class Use:
    file: SourceFile
    mention: Mention
    node: ast.AST  # the name, or all of `module.name`
    symbol: Symbol


class Sources(Modules):
    """Load all the files before you ask. Where a string is returned, it names a local module."""

    def __init__(self, packages: Iterable[str]) -> None:
        super().__init__(packages)
        self.meanings: dict[Symbol, Symbol | str] = {}
        self.uses: dict[Statement, list[Use]] = {}
        self.needless: set[ast.AST] = set()  # aliases of imports that the flat script does without

    @cached_property
    def assigned(self) -> set[str]:
        """The names that another file may assign to, as in `config.SIZE = 3`."""
        return {
            node.attr
            for file in self.users_files()
            for node in file.parents
            if isinstance(node, ast.Attribute) and not isinstance(node.ctx, ast.Load)
            if ast.unparse(node.value) != "self"
        }

    def is_constant(self, symbol: Symbol) -> bool:
        """Whether it keeps its value, so that a file that imports it needs no copy."""
        if not symbol.file or symbol.file.is_ours:
            return True
        first, *others = symbol.file.binders[symbol.name]
        by_function = any(isinstance(one, Function) for one in symbol.file.ancestors(first))
        return not (others or by_function or symbol.name in self.assigned)

    def imported(self, file: SourceFile, alias: ast.alias) -> Symbol | str:
        module = module_of(file, alias)
        is_local = self.is_local(file, alias)
        if isinstance(file.parents[alias], ast.Import):
            name = module if alias.asname else module.partition(".")[0]
            return name if is_local else Symbol(None, name)
        if is_local:
            return self.member(file, module, alias.name, alias)
        return Symbol(None, f"{module}.{alias.name}")

    def member(self, asker: SourceFile, module: str, name: str, node: ast.AST) -> Symbol | str:
        whole = f"{module}.{name}"
        if whole.startswith(HOME_ONLY):
            return Symbol(None, whole)
        file = self.local_file(asker, module)
        is_module = self.local_path(asker, whole)
        if file and name in file.binders and not (is_module and file is asker):
            return self.look_up(file, name)
        if not is_module:
            raise asker.error(node, f"{module} defines no {name!r}")
        return whole

    def shared(self, file: SourceFile, binders: list[ast.AST]) -> Symbol | str | None:
        """What the binders import, if their name can simply stand for that."""
        meanings = set()
        for binder in binders:
            if not isinstance(binder, ast.alias):
                return None
            holder = file.parents[file.parents[binder]]
            # A library's import that may not run, or may fail, must bind a variable of its own.
            may_go = isinstance(holder, ast.Module) or self.is_local(file, binder)
            if not may_go or isinstance(holder, ast.ClassDef):
                return None
            meanings.add(self.imported(file, binder))
        meaning, *others = meanings
        is_fixed = isinstance(meaning, str) or self.is_constant(meaning)
        return meaning if is_fixed and not others else None

    def look_up(self, file: SourceFile, name: str) -> Symbol | str:
        if name not in file.binders:
            whole = f"{file.name}.{name}"  # a package has the names of its modules
            found = self.local_path(file, whole)
            return whole if found and found[0] in self.files else Symbol(None, f"builtins.{name}")
        own = Symbol(file, name)
        if own not in self.meanings:
            self.meanings[own] = own  # first, as imports may go round in a circle
            meaning = self.shared(file, file.binders[name]) or own
            if isinstance(meaning, str) or file.is_ours or name not in self.assigned:
                self.meanings[own] = meaning
        return self.meanings[own]

    def uses_of(self, statement: Statement) -> list[Use]:
        if statement not in self.uses:
            self.uses[statement] = [
                use for one in statement.mentions for use in self.resolve(statement.file, one)
            ]
        return self.uses[statement]

    def resolve(self, file: SourceFile, mention: Mention) -> Iterator[Use]:
        node = mention.node
        name = mention.name
        binders = mention.local_binders
        found = self.shared(file, binders) if binders else self.look_up(file, name)
        if isinstance(node, ast.alias) and self.is_local(file, node):
            if found not in (None, Symbol(file, name)):
                self.needless.add(node)
                return
            source = self.imported(file, node)  # the import becomes an assignment from this
            if isinstance(source, str):
                raise file.error(node, f"the module {name} is bound again; import its names")
            reading = Mention(ast.Name(name), name, mention.hidden | {name}, mention.eager, [])
            yield Use(file, reading, node, source)
        while isinstance(found, str):
            outer = file.parents[node]
            if not isinstance(outer, ast.Attribute):
                raise file.error(node, f"a flat script has no module {found}; use its names")
            node = outer
            found = self.member(file, found, outer.attr, outer)
        if found:
            yield Use(file, mention, node, found)

    def definitions(self, symbol: Symbol) -> list[Statement]:
        statements = symbol.file.statements if symbol.file else []
        return [one for one in statements if symbol.name in one.binds]

    def reachable(self, symbols: Iterable[Symbol]) -> Iterator[Statement]:
        waiting = list(symbols)
        seen = set()
        while waiting:
            if (symbol := waiting.pop()) not in seen:
                seen.add(symbol)
                for statement in self.definitions(symbol):
                    yield statement
                    waiting += [use.symbol for use in self.uses_of(statement)]

    def read_by(self, statement: Statement) -> list[Use]:
        """What it may read as it runs, through the functions that it calls too."""
        uses = [
            use for use in self.uses_of(statement) if use.mention.eager and not use.mention.binds()
        ]
        is_our_class = statement.file.is_ours and isinstance(statement.node, ast.ClassDef)
        if is_our_class or not calls(statement.node):  # a dataclass calls none of our code
            return uses
        called = self.reachable([use.symbol for use in uses])
        return uses + [use for one in called for use in self.uses_of(one)]
