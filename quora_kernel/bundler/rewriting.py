"""Renames within a statement. Its text is edited, to keep the comments, and then checked."""

import ast
import copy
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from quora_kernel.bundler.source_files import Statement

Changes = Mapping[Any, str]  # the code to put in a node's place
Renamed = Mapping[Any, Mapping[str, str]]  # for a `def`, a `global` or the like: new names by old
JOINED = b"\0"  # stands for a line that has become part of an earlier one


class TreeEditor(ast.NodeTransformer):
    """Makes the same changes in a copy of the tree."""

    def __init__(self, changes: Changes, renamed: Renamed) -> None:
        self.changes = changes
        self.renamed = renamed

    def visit(self, node: Any) -> Any:
        if node in self.changes:
            code = self.changes[node]
            if isinstance(node, ast.stmt):
                return ast.parse(code).body
            return ast.parse(code, mode="eval").body
        names = self.renamed.get(node, {})
        node = copy.copy(node)
        for field, value in ast.iter_fields(node):
            if isinstance(value, list):
                setattr(node, field, [names.get(item, item) for item in value])
            else:
                setattr(node, field, names.get(value, value))
        return self.generic_visit(node)


def unescapable_strings(statement: Statement) -> Changes:
    """Those that are not ASCII and can't hold an escape, since they are raw, spelled anew."""
    file = statement.file
    spelled = {}
    for node in ast.walk(statement.node):
        match node:
            case ast.Constant(str(text)) if not text.isascii():
                source = file.lines[node.lineno - 1].encode()[node.col_offset :]
                if re.match(b"[rR]['\"]", source):
                    spelled[node] = ascii(text)
    return spelled


def edited_text(statement: Statement, changes: Changes, renamed: Renamed) -> str:
    lines = list(map(str.encode, statement.file.lines))  # columns count bytes
    for node in sorted(changes, key=lambda node: (node.lineno, node.col_offset), reverse=True):
        before = lines[node.lineno - 1][: node.col_offset]
        after = lines[node.end_lineno - 1][node.end_col_offset :]
        lines[node.lineno - 1 : node.end_lineno] = [JOINED] * (node.end_lineno - node.lineno + 1)
        lines[node.lineno - 1] = before + changes[node].encode() + after
    for binder, names in renamed.items():
        at = binder.lineno - 1
        for old, new in names.items():
            pattern = rb"(\b(?:def|class|as|global) +|, *)%b\b" % old.encode()
            lines[at] = re.sub(pattern, rb"\g<1>" + new.encode(), lines[at], count=1)
    text = b"\n".join(lines[statement.first - 1 : statement.node.end_lineno])
    return text.replace(b"\n" + JOINED, b"").decode(errors="replace")


def rewritten(statement: Statement, changes: Changes, renamed: Renamed) -> str:
    """In ASCII. Where the edited text is not the edited tree, as in `f"{x=}"`, that is printed."""
    text = edited_text(statement, {}, {})
    if not (changes or renamed or ";" in text) and text.isascii():
        return text
    changes = {**unescapable_strings(statement), **changes}
    tree = TreeEditor(changes, renamed).visit(ast.Module([statement.node]))
    expected = ast.unparse(tree)
    for text in (edited_text(statement, changes, renamed), expected):
        text = text.encode("ascii", "backslashreplace").decode()
        with suppress(SyntaxError):
            if ast.unparse(ast.parse(text)) == expected:
                return text
    cause = "a name here is not ASCII, which older Kaggle clients can't read; rename it"
    raise statement.file.error(statement.node, cause)
