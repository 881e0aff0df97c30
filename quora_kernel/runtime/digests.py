"""Short names for contents, which tell whether something that was kept is still good."""

import hashlib
import linecache
from collections.abc import Callable
from typing import Any


def digest(*parts: str | bytes | memoryview) -> str:
    hasher = hashlib.sha256()
    for part in parts:
        data = part.encode("utf-8", "surrogateescape") if isinstance(part, str) else part
        hasher.update(b"%d:" % len(data))
        hasher.update(data)
    return hasher.hexdigest()[:20]


def text_digest(*functions: Callable[..., Any]) -> str:
    """Of the whole files, or the notebook's cells, that define these functions."""
    files = [function.__code__.co_filename for function in functions]
    return digest(*("".join(linecache.getlines(file)) for file in files))
