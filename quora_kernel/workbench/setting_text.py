"""How a value, a comment and a setting are written in a kernel."""

import json
import textwrap
from typing import Any

from quora_kernel.bundler.bundle import WIDTH
from quora_kernel.bundler.script import comment

INDENT = " " * 4
SETTING_WIDTH = WIDTH - 2 * len(INDENT)  # a part's settings are indented twice


def literal(value: Any) -> str:
    if isinstance(value, tuple):
        return f"[{', '.join(map(literal, value))}]"
    if isinstance(value, str) and value.isascii():
        return json.dumps(value)  # for its double quotes
    return ascii(value)


def prose(text: str, width: int = WIDTH) -> str:
    """A comment. A paragraph keeps its own line breaks, unless a line is then too long."""
    room = width - len("# ")
    paragraphs = [
        textwrap.fill(one, room) if max(map(len, one.split("\n"))) > room else one
        for one in text.split("\n\n")
    ]
    return comment("\n\n".join(paragraphs))


def setting_line(holder: Any, key: str) -> str:
    """An entry of SETTINGS, with its meaning beside it or above it."""
    rule = holder.__dataclass_fields__[key].metadata["option"]
    meaning = ": ".join(filter(None, [rule.meaning, " | ".join(rule.choices)]))
    entry = f'"{key}": {literal(getattr(holder, key))},'
    line = f"{entry}  # {meaning}\n"
    if meaning and len(line) <= SETTING_WIDTH:
        return line
    return f"{prose(meaning, SETTING_WIDTH)}{entry}\n"
