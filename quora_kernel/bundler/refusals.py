"""Finds what would behave otherwise in one flat script, or would not run on Kaggle."""

import ast
import re
import sys
from collections.abc import Mapping
from typing import Any

from quora_kernel.bundler.kaggle import NEWER, TOO_NEW, check_syntax, is_guarded
from quora_kernel.bundler.modules import HOME_ONLY, module_of
from quora_kernel.bundler.scopes import Definition, Function, Mention, same_scope
from quora_kernel.bundler.source_files import SourceFile, Statement
from quora_kernel.bundler.symbols import Sources, Symbol, Use

# These are matched against what `in_full` returns.
DYNAMIC_IMPORT = r"importlib\.(import_module|reload|util\.spec_from)|builtins\.__import__|runpy\."
PATH_CHANGE = r"(sys\.path(\.insert|\.append|\.extend|.* =$)|site\.addsite)(?!.*(/kaggle|\./input))"
NAMESPACE = r"builtins\.(exec\b|globals\b(?!\(\)\[)|globals.* =$)|sys\.modules(\[|\.get)|__main__"
OWN_FILE = r"builtins\.__(file|package|spec|path)__"
HAS_EFFECT = (
    r"builtins\.(print|open|input)|os\.(?!path)|(sys|time|datetime|atexit|subprocess)\."
    r"|.*(rand|seed|read|write|load|set_|basicConfig)"
)
# These are searched for in the user's text.
PICKLES = r"pickle|multiprocessing|ProcessPool|joblib|shelve|torch\.save"
LOOKS_UP = r"(?<![.\w])(?<!def )(eval|exec|globals)\(|timeit\(|doctest"


def in_full(sources: Sources, file: SourceFile, mention: Mention) -> str:
    """A use of a library or a built-in, however it was imported: `sys.path.insert(0, 'lib')`."""
    node = mention.node
    match mention.local_binders or file.binders.get(mention.name):
        case None:
            start = f"builtins.{mention.name}"
        case [ast.alias() as alias, *_] if not sources.is_local(file, alias):
            start = getattr(sources.imported(file, alias), "name", "")
        case _:
            return ""
    for outer in file.ancestors(node):
        match outer:
            case ast.Attribute(inner) | ast.Call(inner) | ast.Subscript(inner) if inner is node:
                node = outer
    is_assigned = isinstance(getattr(node, "ctx", None), ast.Store)
    return start + ast.unparse(node).removeprefix(mention.name) + (" =" if is_assigned else "")


def check_import(sources: Sources, file: SourceFile, alias: ast.alias) -> None:
    module = module_of(file, alias)
    top = module.partition(".")[0]
    if sources.is_local(file, alias) or is_guarded(file, alias):
        return
    if alias not in sources.starred and (newer := NEWER.match(f"{module}.{alias.name}")):
        raise file.error(alias, f"{newer[0]} {TOO_NEW}")
    if top not in sources.libraries:
        raise file.error(
            alias,
            f"{top} is not among the packages that Kaggle's image is known to have; "
            f"if it is there, say so with --package {top}",
        )


def check_libraries(sources: Sources, statement: Statement) -> None:
    file = statement.file
    rules = {
        DYNAMIC_IMPORT: "a dynamic import can't be followed; write an import statement",
        PATH_CHANGE: "a change to sys.path can't be followed; keep the modules beside this file",
    }
    if len(sources.files) > 1:
        rules[NAMESPACE] = "the files will share one namespace; list what you need in a dict"
    for mention in statement.mentions:
        binders = mention.local_binders or file.binders.get(mention.name, [])
        for binder in binders:
            if isinstance(binder, ast.alias):
                check_import(sources, file, binder)
        if isinstance(mention.node, ast.alias):
            continue
        text = in_full(sources, file, mention)
        newer = NEWER.match(text)
        if newer and not any(is_guarded(file, one) for one in [mention.node, *binders]):
            raise file.error(mention.node, f"{newer[0].removeprefix('builtins.')} {TOO_NEW}")
        if re.match(OWN_FILE, text) and not file.is_script:
            raise file.error(mention.node, f"{mention.name} has no meaning in a one-file script")
        if mention.eager:  # at the top level, these are all the same
            text = re.sub(r"^builtins\.(vars|locals|dir)\(\)", "builtins.globals()", text)
        for pattern, cause in rules.items():
            if not file.is_ours and re.match(pattern, text):
                raise file.error(mention.node, cause)


def check_uses(sources: Sources, statement: Statement) -> None:
    file = statement.file
    for use in sources.uses_of(statement):
        if use.symbol.name.startswith(HOME_ONLY):
            cause = f"{use.symbol.name} runs only at home; put this under a main guard"
            raise file.error(use.node, cause)
        if not isinstance(use.node, ast.Attribute):
            continue
        around = list(file.ancestors(use.node))
        if isinstance(around[0], ast.MatchValue | ast.MatchMapping):
            cause = "a pattern can't name a local module's value; use a class's, or `case x if`"
            raise file.error(use.node, cause)
        is_inside = any(isinstance(one, Function | ast.ClassDef) for one in around)
        if is_inside and not isinstance(use.node.ctx, ast.Load):
            cause = "only top-level code can assign to a local module; give it a function for that"
            raise file.error(use.node, cause)


def is_fixed(sources: Sources, use: Use, reader: Statement) -> bool:
    """Whether it is the same to use it now as when the reader's module would be imported."""
    if not use.symbol.file:
        return not re.match(HAS_EFFECT, in_full(sources, use.file, use.mention))
    first = sources.definitions(use.symbol)[0]
    if first.file.is_ours or sources.run_early.get(first) == sources.run_early[reader]:
        return True
    is_literal = isinstance(getattr(first.node, "value", None), ast.Constant)
    return (is_literal or isinstance(first.node, Definition)) and sources.is_constant(use.symbol)


def may_run_early(sources: Sources, statement: Statement) -> bool:
    """Whether it only defines things, which are the same whenever it runs."""
    if any(isinstance(one, ast.Raise | ast.Assert) for one in same_scope([statement.node])):
        return False
    match statement.node:
        case ast.Expr(ast.Call()):
            return False
        case ast.Import(names) | ast.ImportFrom(names=names):
            # A library's failure could no longer reach the `try` around the module's import.
            return not is_guarded(*sources.run_early[statement]) or all(
                sources.is_local(statement.file, alias)
                or module_of(statement.file, alias).partition(".")[0] in sys.stdlib_module_names
                for alias in names
            )
        case ast.ClassDef(bases=[_, *_]) if sources.users_write("__(init_subclass|subclasses)__"):
            return False
    return all(is_fixed(sources, use, statement) for use in sources.read_by(statement))


def shows_its_name(sources: Sources, node: ast.AST) -> bool:
    """Whether it is a definition whose `__name__` may be seen, as by a repr or a decorator."""
    if not isinstance(node, Definition):
        return False
    is_plain = not (isinstance(node, ast.ClassDef) or node.decorator_list)
    return not is_plain or sources.users_write(r"[.'\"]__(qual)?name__")


def check_new_names(sources: Sources, file: SourceFile, names: Mapping[Any, str]) -> None:
    pickles = sources.users_write(PICKLES)
    reads_hints = sources.users_write("get_type_hints")
    for name, binders in file.binders.items():
        if names.get(sources.look_up(file, name)) == name:
            continue
        cause = f"{name} is looked up by text, but won't have that name in the flat script"
        file.refuse(rf"{LOOKS_UP}|\.(query|eval)\(.*@{name}\b", cause)
        if reads_hints:
            file.refuse(rf"(: |-> |\[)['\"][\w\[, |]*\b{name}\b", cause)
        if pickles:
            file.refuse(rf"^{name} = [\w.]+\(.{name}\b", cause)  # as a namedtuple is made
        for node in binders:
            is_nested = not isinstance(file.parents[node], ast.Module)
            if (pickles or is_nested) and shows_its_name(sources, node):
                raise file.error(node, f"the name {name} is needed for something else; rename this")


def check(sources: Sources, kept: list[Statement], names: Mapping[Symbol, str]) -> None:
    for file in dict.fromkeys(statement.file for statement in kept):
        check_syntax(file)
    for statement in kept:
        check_libraries(sources, statement)
        check_uses(sources, statement)
    for statement, (importer, node) in sources.run_early.items():
        if not statement.file.is_ours and not may_run_early(sources, statement):
            place = f"{statement.file.shown}:{statement.node.lineno}"
            raise importer.error(
                node, f"{place} does something as it is imported; import it at the top"
            )
    for file in sources.users_files():
        check_new_names(sources, file, names)
        if len(sources.files) > 1:
            file.refuse(r"\.__module__", "in a flat script, every __module__ is __main__")
