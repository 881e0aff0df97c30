"""Documented, checked settings, and the `KEY=VALUE` words that change them."""

import re
import tomllib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields
from typing import Any, Protocol, Self

from quora_kernel.runtime.errors import KernelError, nearest

KIND_NAMES = {bool: "true or false", int: "a whole number", float: "a number", str: "text"}


@dataclass(frozen=True)
class SettingRule:
    meaning: str
    kind: Any  # of the value, or of each item of a list; `object` leaves the check to the dataclass
    choices: tuple[str, ...] = ()
    low: float = 0
    high: float = 1e18
    also: str = "(?!)"  # a pattern for text that is allowed besides

    def check(self, name: str, value: Any) -> Any:
        if hasattr(value, "item"):  # a NumPy scalar, from a notebook
            value = value.item()
        if isinstance(value, str) and re.fullmatch(self.also, value):
            return value
        if self.choices and value not in self.choices:
            hint = f"(it is one of {', '.join(self.choices)}){nearest(value, self.choices)}"
            raise KernelError(f"{name} can't be {value!r} {hint}")
        if self.kind not in (object, type(value)) and (self.kind, type(value)) != (float, int):
            raise KernelError(f"{name} must be {KIND_NAMES[self.kind]}, not {value!r:.60}")
        if self.kind in (int, float) and not self.low <= value <= self.high:
            limits = f"at least {self.low} and at most {self.high}"
            raise KernelError(f"{name} must be {limits}, not {value!r:.30}")
        return float(value) if self.kind is float else value


def option(default: Any, meaning: str, kind: type | None = None, **limits: Any) -> Any:
    rule = SettingRule(meaning, kind or type(default), **limits)
    return field(default=default, metadata={"option": rule})


def option_values(settings: Any) -> dict[str, Any]:
    return {one.name: getattr(settings, one.name) for one in fields(settings) if one.metadata}


def check_options(settings: Any) -> None:
    """Check each setting of a frozen dataclass, and store it in its own type: lists as tuples."""
    for name, value in option_values(settings).items():
        entry = settings.__dataclass_fields__[name]
        rule = entry.metadata["option"]
        if isinstance(entry.default, tuple):
            items = value if isinstance(value, list | tuple) else [value]
            vars(settings)[name] = tuple(rule.check(name, item) for item in items)
        else:
            vars(settings)[name] = rule.check(name, value)


def check_key(key: str, known: list[str]) -> None:
    if key not in known:
        raise KernelError(f"there is no setting {key!r}{nearest(key, known)}")


def flatten_keys(changes: Mapping[str, Any]) -> dict[str, Any]:
    """Turn tables into dotted keys: `{"a": {"b": 1}}` gives `{"a.b": 1}`."""
    flat = {}
    for key, value in changes.items():
        inner = flatten_keys(value) if isinstance(value, Mapping) else {"": value}
        flat.update({f"{key}.{name}".removesuffix("."): item for name, item in inner.items()})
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
        except ValueError:
            changes[key.strip()] = text.strip()
    return changes


@dataclass(frozen=True)
class KernelSettings:
    """The settings that every kernel has, whatever its competition."""

    budget_seconds: float = option(7200.0, "the script ends within this time", low=0.01)
    seed: int = option(0, "of the first model; each further model adds 1", high=2**32)
    device: str = option("auto", "", choices=("auto", "cpu", "cuda"))
    precision: str = option("auto", "auto takes 16 bits where it is fast", choices=("auto", "fp32"))
    input: str = option("", "folder of the competition's files; empty to search Kaggle's mounts")
    output: str = option(".", "folder to write to")

    def __post_init__(self) -> None:
        check_options(self)


class KernelRecipe(Protocol):
    """What the recipes of all kinds of competition have in common."""

    @property
    def kind(self) -> str: ...
    @property
    def name(self) -> str: ...
    @property
    def run(self) -> KernelSettings: ...
    def settings(self) -> dict[str, Any]: ...
    def changed(self, *layers: Mapping[str, Any]) -> Self: ...
