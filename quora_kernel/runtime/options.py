"""Documented, checked dataclass fields, and the `KEY=VALUE` words that change them."""

import math
import tomllib
from collections.abc import Iterable, Mapping
from dataclasses import Field, dataclass, field, fields
from typing import Any

from quora_kernel.runtime.errors import KernelError, nearest

KIND_NAMES = {bool: "true or false", int: "a whole number", float: "a number", str: "text"}


@dataclass(frozen=True)
class Option:
    meaning: str
    kind: Any  # of the value, or of each item of a list; `object` leaves the check to the dataclass
    choices: tuple[str, ...] = ()
    low: float = 0
    high: float = math.inf

    def check(self, name: str, value: Any) -> Any:
        if self.kind is object:
            return value
        if hasattr(value, "item"):  # a NumPy scalar, from a notebook
            value = value.item()
        if self.kind is float and type(value) is int:
            value = float(value)
        if self.choices and value not in self.choices:
            hint = nearest(value, self.choices)
            raise KernelError(f"{name} can't be {value!r}; {hint} (of {', '.join(self.choices)})")
        if type(value) != self.kind:  # noqa: E721 (a bool is no int here)
            raise KernelError(f"{name} must be {KIND_NAMES[self.kind]}, not {value!r}")
        if self.kind in (int, float) and not (math.isfinite(value) and self.low <= value <= self.high):
            upper = "" if self.high == math.inf else f" and at most {self.high}"
            raise KernelError(f"{name} must be at least {self.low}{upper}, not {value!r}")
        return value


def option(default: Any, meaning: str, kind: type | None = None, **limits: Any) -> Any:
    return field(default=default, metadata={"option": Option(meaning, kind or type(default), **limits)})


def options_of(settings: Any) -> list[Field[Any]]:
    return [entry for entry in fields(settings) if "option" in entry.metadata]


def option_values(settings: Any) -> dict[str, Any]:
    return {entry.name: getattr(settings, entry.name) for entry in options_of(settings)}


def check_options(settings: Any) -> None:
    """Check each option of a frozen dataclass, and store it in its own type: lists become tuples."""
    for entry in options_of(settings):
        rule, value = entry.metadata["option"], getattr(settings, entry.name)
        if isinstance(entry.default, tuple):
            items = value if isinstance(value, list | tuple) else [value]
            value = tuple(rule.check(entry.name, item) for item in items)
        else:
            value = rule.check(entry.name, value)
        object.__setattr__(settings, entry.name, value)


def check_key(key: str, known: list[str]) -> None:
    if key not in known:
        raise KernelError(f"there is no setting {key!r}; {nearest(key, known)}")


def flatten_keys(changes: Mapping[str, Any]) -> dict[str, Any]:
    """Turn tables into dotted keys: `{"a": {"b": 1}}` gives `{"a.b": 1}`."""
    flat = {}
    for key, value in changes.items():
        if isinstance(value, Mapping):
            flat.update({f"{key}.{inner}": item for inner, item in flatten_keys(value).items()})
        else:
            flat[key] = value
    return flat


def parse_assignments(assignments: Iterable[str]) -> dict[str, Any]:
    """Read `KEY=VALUE` words. A value is TOML, and a bare word is a string."""
    changes = {}
    for assignment in assignments:
        key, equals, text = assignment.partition("=")
        if not equals:
            raise KernelError(f"a setting is written KEY=VALUE, not {assignment!r}")
        try:
            changes[key.strip()] = tomllib.loads(f"value = {text}")["value"]
        except tomllib.TOMLDecodeError:
            changes[key.strip()] = text.strip()
    return changes


@dataclass(frozen=True)
class KernelSettings:
    budget_seconds: float = option(7200.0, "the script ends within this time of its start", low=0.01)
    seed: int = option(0, "of the first model; the others count on from it", high=2**32)
    device: str = option("auto", "where to train", choices=("auto", "cpu", "cuda"))
    precision: str = option("auto", "auto takes 16-bit products where fast", choices=("auto", "fp32"))
    input: str = option("", "folder of the competition's files; empty to search Kaggle's mounts")
    output: str = option(".", "folder to write to")

    def __post_init__(self) -> None:
        check_options(self)
