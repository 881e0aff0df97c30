"""Which rows a run trains on and predicts."""

from dataclasses import replace

import numpy as np

from quora_kernel.errors import KernelError
from quora_kernel.settings import Member, Recipe
from quora_kernel.training.hardware import Hardware
from quora_kernel.training.loop import Task
from quora_kernel.training.schedule import MOST_STACKED

REHEARSAL_STEPS = 300
REHEARSAL_ROWS = 32_768  # to predict


def held_out_rows(labels: np.ndarray, share: float) -> np.ndarray:
    """`share` of each class. The rows are the same in every run, so that two runs can be compared."""
    rng = np.random.default_rng(0)
    classes = [rng.permutation(np.flatnonzero(labels == label)) for label in (0, 1)]
    if share and not all(0 < round(share * len(rows)) < len(rows) for rows in classes):
        raise KernelError(f"can't hold out {share:g} of {len(labels)} rows and have both classes on both sides")
    return np.sort(np.concatenate([rows[: round(share * len(rows))] for rows in classes]))


def plan_task(recipe: Recipe, labels: np.ndarray, test_rows: int, hardware: Hardware, deadline: float) -> Task:
    """The test rows are predicted first, then those held out."""
    held_out = held_out_rows(labels, recipe.run.holdout)
    predict_rows = np.concatenate([len(labels) + np.arange(test_rows), held_out])
    task = Task(
        labels, np.delete(np.arange(len(labels)), held_out), predict_rows, hardware.engine, hardware.dtype, deadline
    )
    return (
        replace(task, predict_rows=predict_rows[:REHEARSAL_ROWS], most_steps=REHEARSAL_STEPS)
        if recipe.run.rehearse
        else task
    )


def plan_members(recipe: Recipe, hardware: Hardware) -> list[Member]:
    """A rehearsal needs only enough to load every worker and to time every method."""
    if not recipe.run.rehearse:
        return recipe.members()
    together = MOST_STACKED * len(recipe.methods) if hardware.engine == "stacked" else 1
    return recipe.changed({"epochs": 1}).members()[: max(together * len(hardware.places), len(recipe.methods))]
