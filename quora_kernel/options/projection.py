"""From the times of one run to those of a run of another size, on the same machine."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from quora_kernel.runtime.clock import safety_margin

GROW_WITH_TEXT = ("read", "clean", "features", "tokens", "statistics", "arrays", "pilot")


@dataclass(frozen=True)
class Projection:
    record: Mapping[str, Any]  # the run.json that it starts from
    train_rows: int
    test_rows: int
    budget_seconds: float
    projected: Mapping[str, float]
    models_that_fit: int | None = None

    def fits(self) -> bool:
        margin = safety_margin(self.budget_seconds)
        return sum(self.projected.values()) + margin <= self.budget_seconds

    def table(self) -> str:
        record = self.record
        measured = record["stage_seconds"]
        rows = [(stage, measured[stage], seconds) for stage, seconds in self.projected.items()]
        rows.append(("total", sum(measured.values()), sum(self.projected.values())))
        sizes = f"{self.train_rows:,} training and {self.test_rows:,} test rows"
        lines = [
            f"Projected to {sizes} on {record['hardware']}:",
            "stage          measured, s  projected, s",
            *(f"{stage:<12}{taken:>14,.1f}{seconds:>14,.0f}" for stage, taken, seconds in rows),
            "Within" if self.fits() else "OVER",
        ]
        budget = self.budget_seconds
        lines[-1] += (
            f" the budget of {budget:,.0f} s, less a margin of {safety_margin(budget):.0f} s"
        )
        if self.models_that_fit is not None:
            models = record["settings"]["models"]
            lines[-1] += f": {self.models_that_fit:,} models would fit, and the recipe has {models}"
        return "\n".join(lines) + "."


def project(
    record: Mapping[str, Any], train_rows: int, test_rows: int, budget_seconds: float
) -> Projection:
    """`record` is a run.json. The vector files are taken to stay the size that they were."""
    settings = record["settings"]
    workers = record["workers"]
    growth = (train_rows + test_rows) / (record["train_rows"] + record["test_rows"])
    projected = {
        stage: seconds * growth if stage in GROW_WITH_TEXT else seconds
        for stage, seconds in record["stage_seconds"].items()
    }
    if "fasttext" in projected:
        more = record["fasttext_pass_seconds"] * (growth - 1)
        projected["fasttext"] = max(projected["fasttext"] + more, 0)

    held_out = (1 / settings["folds"] if settings["folds"] else settings["holdout"]) * train_rows
    projected["train"] = projected["predict"] = 0
    costs: list[float] = []  # of each model, in the run's time
    for name in record["members"]:
        if rate := record["rows_per_second"].get(name):
            epochs = settings.get(name, settings)["epochs"]
            training = epochs * (train_rows - held_out) / rate["train"] / workers
            training += (epochs - 1) * held_out / rate["predict"] / workers
            predicting = (test_rows + held_out) / rate["predict"] / workers
            projected["train"] += training
            # Until a model has finished, every epoch ends with a prediction.
            projected["predict"] += epochs * predicting if len(costs) < workers else predicting
            costs.append(training + predicting)

    fixed = sum(projected.values()) - sum(costs)
    room = budget_seconds - safety_margin(budget_seconds) - fixed
    fitting = int(np.resize(costs, 100_000).cumsum().searchsorted(room, "right"))
    return Projection(record, train_rows, test_rows, budget_seconds, projected, fitting)
