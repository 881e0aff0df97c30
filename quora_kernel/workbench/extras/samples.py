"""What the dry runs of the other competitions share."""

import random
from collections.abc import Mapping, Sequence
from typing import Any

from quora_kernel.workbench.competition import SCORED_SHARE


def draw_sample[Row](labelled: Sequence[Row], rows: int) -> tuple[list[Row], list[Row]]:
    """`rows` of them at random, or all for 0: those to train on, and those to score."""
    size = min(rows or len(labelled), len(labelled))
    sample = random.Random(0).sample(labelled, size)
    scored = max(1, round(SCORED_SHARE * size))
    return sample[scored:], sample[:scored]


def scaled_stages(record: Mapping[str, Any], growth: Mapping[str, float]) -> dict[str, float]:
    """Each stage takes `growth` times as long as it did, or as long if it has no entry."""
    measured = record["stage_seconds"]
    return {stage: seconds * growth.get(stage, 1) for stage, seconds in measured.items()}
