"""The failures that a user can put right."""

import re
import sysconfig
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches


class KernelError(Exception):
    """Its first line names the cause. It is shown without a traceback."""


def nearest(wrong: object, known: Iterable[str]) -> str:
    """A hint to end a message with, if a known word is much like `wrong`."""
    matches = get_close_matches(str(wrong), list(known), 1, 0.7)
    return f"; the nearest is {matches[0]!r}" if matches else ""


def is_library(file: str) -> bool:
    """Whether a source file is Python's own or an installed package's, other than this one."""
    if installed := re.search(r".*[/\\](?:site|dist)-packages[/\\](\w+)", file):
        return installed[1] != "quora_kernel"
    return file.startswith((sysconfig.get_path("stdlib"), "<frozen"))


@contextmanager
def exit_on_failure() -> Iterator[None]:
    try:
        yield
    except (KernelError, OSError) as error:
        raise SystemExit(f"error: {error}") from None
    except KeyboardInterrupt:
        raise SystemExit(130) from None
