"""The settings that every kernel has, whatever its competition."""

from dataclasses import dataclass

from quora_kernel.options import check_options, option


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
