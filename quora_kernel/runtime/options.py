"""Documented, checked settings, and the `KEY=VALUE` words that change them."""

import tomllib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields
from typing import Any, Protocol, Self

from quora_kernel.runtime.errors import KernelError, nearest

KIND_NAMES = {bool: "true or false", int: "a whole number", float: "a number", str: "text"}


@dataclass(frozen=True)
class Option:
    meaning: str
    kind: Any  # of the value, or of each item of a list; `object` leaves the check to the dataclass
    choices: tuple[str, ...] = ()
    low: float = 0
    high: float = 1e18
    or_path: bool = False  # besides the choices

    def check(self, name: str, value: Any) -> Any:
        if hasattr(value, "item"):  # a NumPy scalar, from a notebook
            value = value.item()
        if (
            self.choices
            and value not in self.choices
            and not (self.or_path and {*"./\\"} & {*str(value)})
        ):
            choices = ", ".join(self.choices)
            raise KernelError(
                f"{name} can't be {value!r} (it is one of {choices}){nearest(value, self.choices)}"
            )
        if self.kind not in (object, type(value)) and (self.kind, type(value)) != (float, int):
            raise KernelError(f"{name} must be {KIND_NAMES[self.kind]}, not {value!r:.60}")
        if self.kind in (int, float) and not self.low <= value <= self.high:
            raise KernelError(
                f"{name} must be at least {self.low} and at most {self.high}, not {value!r:.30}"
            )
        return float(value) if self.kind is float else value


def option(default: Any, meaning: str, kind: type | None = None, **limits: Any) -> Any:
    return field(
        default=default, metadata={"option": Option(meaning, kind or type(default), **limits)}
    )


def option_values(settings: Any) -> dict[str, Any]:
    return {
        entry.name: getattr(settings, entry.name) for entry in fields(settings) if entry.metadata
    }


def check_options(settings: Any) -> None:
    """Check each option of a frozen dataclass, and store it in its own type: lists become tuples."""
    for entry in (entry for entry in fields(settings) if entry.metadata):
        rule, value = entry.metadata["option"], getattr(settings, entry.name)
        items = (
            value
            if isinstance(entry.default, tuple) and isinstance(value, list | tuple)
            else [value]
        )
        checked = tuple(rule.check(entry.name, item) for item in items)
        object.__setattr__(
            settings, entry.name, checked if isinstance(entry.default, tuple) else checked[0]
        )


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

    budget_seconds: float = option(
        7200.0, "the script ends within this time of its start", low=0.01
    )
    seed: int = option(0, "of the first model; each further model adds 1", high=2**32)
    device: str = option("auto", "where to compute", choices=("auto", "cpu", "cuda"))
    precision: str = option(
        "auto", "auto multiplies in 16 bits where that is fast", choices=("auto", "fp32")
    )
    input: str = option("", "folder of the competition's files; empty to search Kaggle's mounts")
    output: str = option(".", "folder to write to")

    def __post_init__(self) -> None:
        check_options(self)


class KernelRecipe(Protocol):
    """What the recipes of all competitions have in common."""

    @property
    def competition(self) -> str: ...
    @property
    def name(self) -> str: ...
    @property
    def run(self) -> KernelSettings: ...
    def settings(self) -> dict[str, Any]: ...
    def changed(self, *layers: Mapping[str, Any]) -> Self: ...
