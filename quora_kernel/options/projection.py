"""From the times of one run to those of a run of another size, on the same machine."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import accumulate, cycle, islice, takewhile
from typing import Any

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
        return sum(self.projected.values()) <= self.budget_seconds - safety_margin(
            self.budget_seconds
        )

    def table(self) -> str:
        measured = self.record["stage_seconds"]
        rows = [(stage, measured[stage], seconds) for stage, seconds in self.projected.items()]
        rows.append(("total", sum(measured.values()), sum(self.projected.values())))
        verdict = (
            f"{'Within' if self.fits() else 'OVER'} the budget of {self.budget_seconds:,.0f} s"
        )
        verdict += f", less a margin of {safety_margin(self.budget_seconds):.0f} s"
        if (fitting := self.models_that_fit) is not None:
            verdict += f": {fitting:,} models would fit, and the recipe has {self.record['settings']['models']}"
        return "\n".join([
            f"Projected to {self.train_rows:,} training and {self.test_rows:,} test rows on {self.record['hardware']}:",
            f"{'stage':<12}{'measured, s':>14}{'projected, s':>14}",
            *(f"{stage:<12}{taken:>14,.1f}{projected:>14,.0f}" for stage, taken, projected in rows),
            f"{verdict}.",
        ])  # fmt: skip


def project(
    record: Mapping[str, Any], train_rows: int, test_rows: int, budget_seconds: float
) -> Projection:
    """`record` is a run.json. The vector files are taken to stay the size that they were."""
    measured, settings, workers = record["stage_seconds"], record["settings"], record["workers"]
    growth = (train_rows + test_rows) / (record["train_rows"] + record["test_rows"])
    projected = {
        stage: seconds * (growth if stage in GROW_WITH_TEXT else 1)
        for stage, seconds in measured.items()
    }
    if "fasttext" in projected:
        projected["fasttext"] += record["fasttext_pass_seconds"] * (growth - 1)

    held_out = (1 / settings["folds"] if settings["folds"] else settings["holdout"]) * train_rows
    costs = {}  # of one model of each method, in the run's time: (epochs, training, one prediction)
    for name, rate in record["rows_per_second"].items():
        epochs = settings.get(name, settings)["epochs"]
        training = (
            epochs * (train_rows - held_out) / rate["train"]
            + (epochs - 1) * held_out / rate["predict"]
        )
        costs[name] = epochs, training / workers, (test_rows + held_out) / rate["predict"] / workers
    members = [costs[name] for name in record["members"] if name in costs]
    # Until a model has finished, every epoch ends with a prediction.
    early = sum((epochs - 1) * predicting for epochs, _, predicting in members[:workers])
    projected["train"] = sum(training for _, training, _ in members)
    projected["predict"] = early + sum(predicting for _, _, predicting in members)

    fixed = sum(projected.values()) - sum(
        training + predicting for _, training, predicting in members
    )
    room = budget_seconds - safety_margin(budget_seconds) - fixed
    totals = islice(
        accumulate(training + predicting for _, training, predicting in cycle(members)), 100_000
    )
    fitting = len(list(takewhile(lambda total: total <= room, totals)))
    stages = {stage: max(seconds, 0) for stage, seconds in projected.items()}
    return Projection(record, train_rows, test_rows, budget_seconds, stages, fitting)
