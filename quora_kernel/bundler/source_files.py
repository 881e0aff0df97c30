"""A Python file as the bundler sees it: its top-level statements, and what each name in them refers to."""

from __future__ import annotations

import ast
import tokenize
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from quora_kernel.runtime.errors import KernelError

Function = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef
Comprehension = ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp
ImportStatement = ast.Import | ast.ImportFrom
Binder = tuple[ImportStatement, ast.alias] | None  # an import, or anything else that binds a name


@dataclass
class Scope:
    """Of a function, a comprehension or a class."""

    names: dict[str, list[Binder]]
    is_class: bool = False
    declared_global: set[str] = field(default_factory=set)


@dataclass
class Mention:
    """A place where a statement reads or binds a name that may be another module's, or the module's own."""

    node: ast.AST
    name: str
    hidden: set[str]  # the local names there, which a new name must avoid
    eager: bool  # evaluated as the statement runs, and not in a function's body or an annotation
    imported: Binder = None  # by an import inside the function

    def binds(self) -> bool:
        return not (
            isinstance(self.node, ast.Global)
            or isinstance(getattr(self.node, "ctx", None), ast.Load)
        )


def bound_names(node: ast.AST) -> list[str]:
    """Those that this very node binds."""
    match node:
        case ast.Name(name, ast.Store() | ast.Del()) | ast.arg(name):
            return [name]
        case ast.alias(name, alias):
            return [alias or name.partition(".")[0]]
        case ast.MatchMapping(rest=str(name)):
            return [name]
    named = (
        isinstance(node, Definition | ast.ExceptHandler | ast.MatchAs | ast.MatchStar) and node.name
    )
    return [named] if named else []


def same_scope(node: ast.AST) -> Iterator[ast.AST]:
    """The node, and all below it that binds in the scope where it stands."""
    yield node
    if isinstance(node, Comprehension):
        yield from (inner.target for inner in ast.walk(node) if isinstance(inner, ast.NamedExpr))
    elif not isinstance(node, Function | ast.ClassDef):
        for child in ast.iter_child_nodes(node):
            yield from same_scope(child)


def bindings(nodes: Sequence[ast.AST]) -> dict[str, list[Binder]]:
    inside, names = (
        [inner for node in nodes for inner in same_scope(node)],
        dict[str, list[Binder]](),
    )
    imports = {
        alias: one for one in inside if isinstance(one, ImportStatement) for alias in one.names
    }
    for node in inside:
        for name in bound_names(node):
            names.setdefault(name, []).append(
                (imports[node], node) if isinstance(node, ast.alias) else None
            )
    return names


def mentions(
    node: ast.AST, scopes: tuple[Scope, ...] = (), eager: bool = True
) -> Iterator[Mention]:
    names = (
        node.names
        if isinstance(node, ast.Global)
        else [node.id]
        if isinstance(node, ast.Name)
        else bound_names(node)
    )
    visible = [scope for scope in scopes if not scope.is_class or scope is scopes[-1]]
    for name in names:
        owner = next(
            (one for one in reversed(visible) if name in one.names or name in one.declared_global),
            None,
        )
        hidden = {local for scope in visible for local in scope.names}
        if not owner or name in owner.declared_global:
            mention = Mention(node, name, hidden, eager)
            if not (mention.binds() and scopes and scopes[-1].is_class):
                yield mention
        elif all(owner.names[name]) and isinstance(node, ast.Name):
            yield Mention(node, name, hidden - {name}, eager, owner.names[name][0])

    if isinstance(node, Function):
        arguments = [one for one in ast.iter_child_nodes(node.args) if isinstance(one, ast.arg)]
        body = node.body if isinstance(node.body, list) else [node.body]
        declared = {
            name
            for part in body
            for one in same_scope(part)
            if isinstance(one, ast.Global)
            for name in one.names
        }
        local = {
            name: binders
            for name, binders in bindings([*arguments, *body]).items()
            if name not in declared
        }
        for outer in filter(
            None,
            [*getattr(node, "decorator_list", []), *node.args.defaults, *node.args.kw_defaults],
        ):
            yield from mentions(outer, scopes, eager)
        for annotation in filter(
            None, [*(one.annotation for one in arguments), getattr(node, "returns", None)]
        ):
            yield from mentions(annotation, scopes, eager=False)
        for part in body:
            yield from mentions(
                part, (*scopes, Scope(local, declared_global=declared)), eager=False
            )
    elif isinstance(node, ast.ClassDef):
        for heading in [*node.decorator_list, *node.bases, *node.keywords]:
            yield from mentions(heading, scopes, eager)
        members = Scope({}, is_class=True)
        for member in node.body:  # `size = size` reads the module's
            yield from mentions(member, (*scopes, members), eager)
            members.names |= bindings([member])
    elif isinstance(node, Comprehension):
        inner, first = (
            (*scopes, Scope(bindings([one.target for one in node.generators]))),
            node.generators[0],
        )
        yield from mentions(first.iter, scopes, eager)
        for child in [
            first.target,
            *first.ifs,
            *(one for one in ast.iter_child_nodes(node) if one is not first),
        ]:
            yield from mentions(child, inner, eager)
    else:
        for child in ast.iter_child_nodes(node):
            yield from mentions(
                child, scopes, eager and child is not getattr(node, "annotation", None)
            )


@dataclass(eq=False)
class Statement:
    file: SourceFile
    node: ast.stmt
    first: int  # its first line, with the comments above it
    gap: int  # blank lines before that
    mentions: list[Mention]

    def binds(self) -> set[str]:
        return {mention.name for mention in self.mentions if mention.binds()}

    def calls(self) -> bool:
        """Whether running it can run other code of ours."""

        def runs(node: ast.AST) -> bool:
            if isinstance(node, ast.Call) or getattr(node, "decorator_list", None):
                return True
            return (
                runs(node.args)
                if isinstance(node, Function)
                else any(map(runs, ast.iter_child_nodes(node)))
            )

        return runs(self.node)


def is_main_guard(node: ast.stmt) -> bool:
    return isinstance(node, ast.If) and ast.unparse(node.test) in (
        "__name__ == '__main__'",
        "'__main__' == __name__",
    )


class SourceFile:
    def __init__(self, path: Path, name: str, root: Path) -> None:
        """`name` is the module's, and `root` the folder that its package, or else the file, lies in."""
        self.path, self.name, self.root, self.shown = (
            path,
            name,
            root,
            path.relative_to(root).as_posix(),
        )
        try:
            with tokenize.open(path) as file:  # as Python reads it
                self.source = file.read()
            self.tree = ast.parse(self.source)
        except (SyntaxError, UnicodeDecodeError) as error:
            raise KernelError(
                f"{self.shown}:{getattr(error, 'lineno', None) or 1}: {getattr(error, 'msg', error)}"
            ) from None
        self.lines, self.about = self.source.split("\n"), ast.get_docstring(self.tree)
        self.parents = {
            child: node for node in ast.walk(self.tree) for child in ast.iter_child_nodes(node)
        }
        self.statements: list[Statement] = []
        end = 0
        for node in self.tree.body:
            top = min(one.lineno for one in [node, *getattr(node, "decorator_list", [])])
            first = next(
                (number for number in range(end + 1, top) if self.lines[number - 1].strip()), top
            )
            if not (self.about is not None and node is self.tree.body[0]):
                self.statements.append(
                    Statement(self, node, first, max(first - end - 1, 0), list(mentions(node)))
                )
            end = node.end_lineno or node.lineno
        self.names = bindings(
            [
                one.node
                for one in self.statements
                if name == "__main__" or not is_main_guard(one.node)
            ]
        )
        mentioned = [mention for statement in self.statements for mention in statement.mentions]
        self.rebound = {
            one.name for one in mentioned if one.binds() and not one.eager
        }  # by functions, as a `global`
        for one in self.rebound:
            self.names.setdefault(one, []).append(None)

    def place(self, node: ast.AST) -> str:
        return f"{self.shown}:{getattr(node, 'lineno', 1)}"

    def ancestors(self, node: ast.AST) -> Iterator[ast.AST]:
        while node in self.parents:
            yield (node := self.parents[node])
