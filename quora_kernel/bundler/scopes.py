"""Python's rules of scope: which names in a piece of code are its module's, or imported."""

import ast
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

Function = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef
Comprehension = ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp


@dataclass
class Scope:
    """Of a function, a comprehension or a class."""

    binders: dict[str, list[ast.AST]]  # by the name that they bind
    is_class: bool = False
    declared_global: set[str] = field(default_factory=set)


@dataclass
class Mention:
    """A place where code reads or binds a name."""

    node: ast.AST
    name: str
    hidden: set[str]  # the other local names there, which a new name must avoid
    eager: bool  # evaluated as the statement runs, and not in a function's body or an annotation
    local_binders: list[ast.AST]  # none if the name is the module's

    def binds(self) -> bool:
        return bool(bound_names(self.node))


def bound_names(node: ast.AST) -> list[str]:
    """Those that this very node binds."""
    match node:
        case ast.Name(name, ast.Store() | ast.Del()) | ast.arg(name):
            return [name]
        case ast.alias(name, alias):
            return [alias or name.partition(".")[0]]
        case ast.MatchMapping(rest=str(name)):
            return [name]
    if isinstance(node, Definition | ast.ExceptHandler | ast.MatchAs | ast.MatchStar) and node.name:
        return [node.name]
    return []


def same_scope(nodes: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """The nodes, and all below them that binds in the scope where they stand."""
    for node in nodes:
        yield node
        if isinstance(node, Comprehension):
            yield from (one.target for one in ast.walk(node) if isinstance(one, ast.NamedExpr))
        elif not isinstance(node, Function | ast.ClassDef):
            yield from same_scope(ast.iter_child_nodes(node))


def scope_of(nodes: Iterable[ast.AST]) -> Scope:
    scope = Scope({})
    for node in same_scope(nodes):
        if isinstance(node, ast.Global):
            scope.declared_global.update(node.names)
        for name in set(bound_names(node)) - scope.declared_global:
            scope.binders.setdefault(name, []).append(node)
    return scope


def mention_of(node: ast.AST, name: str, scopes: list[Scope], eager: bool) -> Mention:
    binders: list[ast.AST] = []
    hidden: set[str] = set()
    for scope in scopes:
        if scope.is_class and scope is not scopes[-1]:
            continue
        if binders and name in scope.binders:
            hidden.add(name)
        hidden |= scope.binders.keys() - {name}
        binders = [] if name in scope.declared_global else scope.binders.get(name, binders)
    if scopes and scopes[-1].is_class and bound_names(node):
        binders = [node]
    return Mention(node, name, hidden, eager, binders)


def mentions(nodes: Iterable[ast.AST], scopes: list[Scope], eager: bool) -> Iterator[Mention]:
    for node in nodes:
        names = [node.id] if isinstance(node, ast.Name) else bound_names(node)
        for name in node.names if isinstance(node, ast.Global) else names:
            mention = mention_of(node, name, scopes, eager)
            is_imported = any(isinstance(one, ast.alias) for one in mention.local_binders)
            if is_imported or not mention.local_binders:
                yield mention
        yield from inner_mentions(node, scopes, eager)


def inner_mentions(node: ast.AST, scopes: list[Scope], eager: bool) -> Iterator[Mention]:
    children = list(ast.iter_child_nodes(node))
    if isinstance(node, Function):
        body = node.body if isinstance(node.body, list) else [node.body]
        arguments = [one for one in ast.iter_child_nodes(node.args) if isinstance(one, ast.arg)]
        defaults = [one for one in ast.iter_child_nodes(node.args) if one not in arguments]
        decorators = getattr(node, "decorator_list", [])
        types = [one for one in children if one not in [node.args, *decorators, *body]]
        types += [one.annotation for one in arguments if one.annotation]
        yield from mentions([*decorators, *defaults], scopes, eager)
        yield from mentions(types, scopes, eager=False)
        yield from mentions(body, [*scopes, scope_of([*arguments, *body])], eager=False)
    elif isinstance(node, ast.ClassDef):
        yield from mentions([one for one in children if one not in node.body], scopes, eager)
        members = Scope({}, is_class=True)
        for member in node.body:
            bound = scope_of([member]).binders
            if isinstance(member, ast.For | ast.With | ast.If | ast.Try):
                members.binders |= bound
            yield from mentions([member], [*scopes, members], eager)
            members.binders |= bound  # only now, as `size = size` reads the module's
    elif isinstance(node, Comprehension):
        first = node.generators[0]
        children.remove(first)
        inner = scope_of(one.target for one in node.generators)
        yield from mentions([first.iter], scopes, eager)
        yield from mentions([first.target, *first.ifs, *children], [*scopes, inner], eager)
    else:
        for child in children:
            is_annotation = child is getattr(node, "annotation", None)
            yield from mentions([child], scopes, eager and not is_annotation)
