"""A Python file as the bundler sees it: its top-level statements, with their comments."""

import ast
import re
import tokenize
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import quora_kernel
from quora_kernel.bundler.scopes import Function, Mention, mentions
from quora_kernel.runtime.errors import KernelError

PACKAGE = Path(quora_kernel.__file__).parent
MAIN_GUARDS = ("__name__ == '__main__'", "'__main__' == __name__")


@dataclass(eq=False)
class Statement:
    file: SourceFile
    node: ast.stmt
    first: int  # its first line, with the comments above it
    gap: int  # blank lines before that

    @cached_property
    def mentions(self) -> list[Mention]:
        return list(mentions([self.node], [], eager=True))

    @cached_property
    def binds(self) -> set[str]:
        return {one.name for one in self.mentions if one.binds() and not one.local_binders}


def calls(node: ast.AST) -> bool:
    """Whether running it calls anything."""
    if isinstance(node, ast.Call) or getattr(node, "decorator_list", None):
        return True
    if isinstance(node, Function):
        return calls(node.args)
    return any(map(calls, ast.iter_child_nodes(node)))


class SourceFile:
    def __init__(self, path: Path, name: str, root: Path) -> None:
        """`name` is the module's, and `root` the folder that its package, or the file, lies in."""
        self.path = path
        self.name = name
        self.root = root
        self.shown = path.relative_to(root).as_posix()
        self.is_ours = path.is_relative_to(PACKAGE)
        self.is_script = name == "__main__"
        try:
            with tokenize.open(path) as file:  # as Python reads it
                source = file.read()
            tree = ast.parse(source)
        except (SyntaxError, UnicodeDecodeError) as error:
            raise self.error(error, getattr(error, "msg", str(error))) from None
        self.lines = source.split("\n")  # those of a main guard that is left out become blank
        self.about = ast.get_docstring(tree)
        self.parents = {
            child: node for node in ast.walk(tree) for child in ast.iter_child_nodes(node)
        }
        self.binders: dict[str, list[ast.AST]] = {}  # by name; filled as its imports are followed
        self.statements = list(self.split(tree))
        self.docstring = None if self.about is None else self.statements.pop(0)

    def split(self, tree: ast.Module) -> Iterator[Statement]:
        end = 1 if self.lines[0].startswith("#!") else 0
        for node in tree.body:
            top = min(one.lineno for one in [node, *getattr(node, "decorator_list", [])])
            first = next((at for at in range(end + 1, top) if self.lines[at - 1].strip()), top)
            gap = max(first - end - 1, 0)
            end = node.end_lineno or top
            match node:
                case ast.If(test) if ast.unparse(test) in MAIN_GUARDS and not self.is_script:
                    if node.orelse:
                        raise self.error(node, "a main guard with an `else` can't be inlined")
                    self.lines[top - 1 : end] = [""] * (end - top + 1)
                case ast.ImportFrom("__future__"):
                    pass
                case _:
                    yield Statement(self, node, first, gap)

    def doc(self) -> object:
        """The value of its `__doc__`, which is indented as the compiler leaves it."""
        return self.docstring and compile("\n".join(self.lines), "", "exec").co_consts[0]

    def error(self, culprit: object, cause: str) -> KernelError:
        """`culprit` has the line."""
        return KernelError(f"{self.shown}:{getattr(culprit, 'lineno', None) or 1}: {cause}")

    def search(self, pattern: str) -> int:
        """The first line that has it outside a comment, or 0."""
        for number, line in enumerate(self.lines, 1):
            if re.search(pattern, line.partition("# ")[0]):
                return number
        return 0

    def refuse(self, pattern: str, cause: str) -> None:
        if line := self.search(pattern):
            raise KernelError(f"{self.shown}:{line}: {cause}")

    def ancestors(self, node: ast.AST) -> Iterator[ast.AST]:
        while node in self.parents:
            node = self.parents[node]
            yield node
