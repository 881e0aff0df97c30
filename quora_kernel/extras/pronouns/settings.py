"""The recipe `pronouns`."""

from dataclasses import dataclass
from typing import ClassVar

from quora_kernel.extras.recipe import ExtraRecipe
from quora_kernel.runtime.errors import KernelError
from quora_kernel.runtime.options import option


@dataclass(frozen=True)
class Pronouns(ExtraRecipe):
    name: ClassVar[str] = "pronouns"

    encoders: tuple[str, ...] = option(
        ("google-bert/bert-large-uncased", "google-bert/bert-large-cased"),
        "BERT models: folders or names",
        str,
    )
    layers: tuple[int, ...] = option(
        (-5, -6),
        "the main model reads the first, the second model all; -1 is the last",
        int,
        low=-100,
    )
    max_tokens: int = option(256, "of a text", low=16, high=512)
    augment: bool = option(True, "also train on and predict four versions with other names")
    attention: bool = option(
        True, "add a model that reads the encoder's attention; false is as published"
    )
    int8: bool = option(True, "the encoders multiply in 8 bits, on a CPU that is quick at it")
    corrections: tuple[str, ...] = option(
        (), "files whose labels replace those of the training rows", str
    )
    outer_folds: int = option(5, "their predictions tune the blend", low=2)
    inner_folds: int = option(5, "in each outer fold, for early stopping", low=2)
    epochs: int = option(40, "at most; an epoch has one version of each row", low=1)
    batch_size: int = option(128, "rows in a step", low=2)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not (self.encoders and self.layers):
            raise KernelError("encoders and layers each need an entry")
