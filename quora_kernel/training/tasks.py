"""Which rows a run trains on and predicts."""

from dataclasses import replace

import numpy as np

from quora_kernel.settings import Member, Recipe
from quora_kernel.training.hardware import Hardware
from quora_kernel.training.holdout import held_out_rows
from quora_kernel.training.loop import Task
from quora_kernel.training.schedule import MOST_STACKED

REHEARSAL_STEPS = 300
REHEARSAL_ROWS = 32_768  # to predict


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
