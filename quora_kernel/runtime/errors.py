"""The failures that a user can put right."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches


class KernelError(Exception):
    """Its message is one line that names the cause, and is shown without a traceback."""


def nearest(wrong: object, known: Iterable[str]) -> str:
    """A hint that names the known word most like `wrong`."""
    return f"the nearest is {get_close_matches(str(wrong), list(known), n=1, cutoff=0)[0]!r}"


@contextmanager
def exit_on_failure() -> Iterator[None]:
    try:
        yield
    except (KernelError, OSError) as error:
        raise SystemExit(f"error: {error}") from None
    except KeyboardInterrupt:
        raise SystemExit(130) from None
