"""Renames and removes within a statement. The text is edited in place, to keep its comments, and then checked."""

import ast
import copy
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from quora_kernel.bundler.source_files import Statement
from quora_kernel.runtime.errors import KernelError

Changes = Mapping[
    ast.AST, str | None
]  # the code to put in a node's place, or None to remove its lines
Renamed = Mapping[
    ast.AST, Mapping[str, str]
]  # for a `def`, a `global` or the like: each old name's new one


class TreeEditor(ast.NodeTransformer):
    """Makes the same changes in a copy of the tree."""

    def __init__(self, changes: Changes, renamed: Renamed) -> None:
        self.changes, self.renamed = changes, renamed

    def visit(self, node: Any) -> Any:
        if node in self.changes:
            if (code := self.changes[node]) is None:
                return None
            return (
                ast.parse(code).body[0]
                if isinstance(node, ast.stmt)
                else ast.parse(code, mode="eval").body
            )
        node, names = copy.copy(node), self.renamed.get(node, {})
        for field, value in ast.iter_fields(node):
            new = (
                [names.get(item, item) for item in value]
                if isinstance(value, list)
                else names.get(value, value)
            )
            setattr(node, field, new)
        return self.generic_visit(node)


def unescapable_strings(statement: Statement) -> dict[ast.AST, str]:
    """Those that are not ASCII and can't hold an escape, spelled anew: raw, or in an f-string's braces."""
    file, spelled = statement.file, dict[ast.AST, str]()
    for node in (node for node in ast.walk(statement.node) if isinstance(node, ast.Constant)):
        if isinstance(node.value, str) and not (
            node.value.isascii() or isinstance(file.parents[node], ast.JoinedStr)
        ):
            if any(isinstance(outer, ast.FormattedValue) for outer in file.ancestors(node)):
                spelled[node] = f"({' + '.join(f'chr({ord(letter)})' for letter in node.value)})"
            elif file.lines[node.lineno - 1].encode()[node.col_offset :].startswith((b"r", b"R")):
                spelled[node] = ascii(node.value)
    return spelled


def edited_text(statement: Statement, changes: Mapping[Any, str | None], renamed: Renamed) -> str:
    lines, gone = (
        [line.encode() for line in statement.file.lines],
        set[int](),
    )  # columns count bytes
    for node in sorted(changes, key=lambda node: (node.lineno, node.col_offset), reverse=True):
        first, last, code = node.lineno - 1, node.end_lineno - 1, changes[node]
        gone.update(range(first + (code is not None), last + 1))
        lines[first] = (
            lines[first][: node.col_offset]
            + (code or "").encode()
            + lines[last][node.end_col_offset :]
        )
    for binder, names in renamed.items():
        at = getattr(binder, "lineno", 1) - 1
        for old, new in names.items():
            pattern = rb"(\b(?:def|class|as|global) +|, *)%b\b" % old.encode()
            lines[at] = re.sub(pattern, rb"\g<1>" + new.encode(), lines[at], count=1)
    numbers = range(statement.first - 1, statement.node.end_lineno or 0)
    return b"\n".join(lines[number] for number in numbers if number not in gone).decode(
        errors="replace"
    )


def rewritten(statement: Statement, changes: Changes, renamed: Renamed) -> str:
    """In ASCII. Where editing the text does not give the edited tree, as within some f-strings, the tree is printed."""
    changes = {**unescapable_strings(statement), **changes}
    expected = ast.unparse(
        ast.fix_missing_locations(TreeEditor(changes, renamed).visit(statement.node))
    )
    for text in (edited_text(statement, changes, renamed), expected):
        text = text.encode("ascii", "backslashreplace").decode()
        with suppress(SyntaxError):
            if ast.unparse(ast.parse(text)) == expected:
                return text
    place = statement.file.place(statement.node)
    raise KernelError(
        f"{place}: a name here is not ASCII, which older Kaggle clients can't read; rename it"
    )
