"""Any script with its local modules, in the order in which Python would run them."""

import ast
import builtins
from collections.abc import Iterable
from itertools import groupby
from pathlib import Path

from quora_kernel.bundler.bundle import WIDTH, Bundle
from quora_kernel.bundler.source_files import SourceFile

FUTURE = "from __future__ import annotations\n"
ASKS_FOR_FUTURE = r"^from __future__ import .*annotations"


def comment(text: str) -> str:
    lines = text.encode("ascii", "backslashreplace").decode().splitlines()
    return "".join(f"# {line}".rstrip() + "\n" for line in lines)


def banner(title: str) -> str:
    return comment(f" {title} ".center(WIDTH - 2, "="))


def needs_future(file: SourceFile) -> bool:
    """Whether an annotation may fail on Python 3.12, which evaluates it at once."""
    known = set(dir(builtins))
    for statement in file.statements:
        for node in ast.walk(statement.node):
            annotation = getattr(node, "annotation", None) or getattr(node, "returns", None)
            parts = ast.walk(annotation) if annotation else []
            if any(isinstance(one, ast.Name) and one.id not in known for one in parts):
                return True
        if not isinstance(statement.node, ast.If):  # such as `if TYPE_CHECKING`
            known |= statement.binds
    return bool(file.search(ASKS_FOR_FUTURE))


def check_annotations(bundle: Bundle) -> None:
    """For a script that starts with FUTURE."""
    pattern = r"__annotations__|get_annotations|\.annotation\b"
    if bundle.users_write(r"\bfields\("):
        pattern += r"|(?<!device)\.type\b"
    for file in bundle.users_files():
        if not file.search(ASKS_FOR_FUTURE):
            file.refuse(pattern, "annotations will be text here; use typing.get_type_hints")


def bundled_script(script: Path, packages: Iterable[str] = ()) -> str:
    bundle = Bundle(packages)
    main = bundle.load(script, "__main__", script.resolve().parent)
    bundle.finish()
    top = f"{main.lines[0]}\n" if main.lines[0].startswith("#!") else ""
    if main.docstring:
        top += bundle.joined([main.docstring])
    if any(map(needs_future, bundle.files.values())):
        check_annotations(bundle)
        top += FUTURE
    sections = [top + bundle.import_lines(bundle.kept)]
    for file, statements in groupby(bundle.kept, lambda statement: statement.file):
        if code := bundle.joined(statements):
            sections.append(f"{banner(file.shown)}\n{code}")
    return "\n\n".join(filter(None, sections))
