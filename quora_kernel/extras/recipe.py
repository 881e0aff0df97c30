"""The recipe of another competition is its settings."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

from quora_kernel.runtime.options import (
    KernelSettings,
    check_key,
    flatten_keys,
    option,
    option_values,
)


@dataclass(frozen=True)
class ExtraRecipe(KernelSettings):
    name: ClassVar[str]

    cache: str = option("", "local folder that keeps the encoders' output between runs")

    @property
    def kind(self) -> str:
        return self.name

    @property
    def run(self) -> Self:
        return self

    def settings(self) -> dict[str, Any]:
        return option_values(self)

    def changed(self, *layers: Mapping[str, Any]) -> Self:
        changes = {key: value for layer in layers for key, value in flatten_keys(layer).items()}
        for key in changes:
            check_key(key, list(self.settings()))
        return replace(self, **changes)
