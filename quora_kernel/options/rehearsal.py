"""Prepares everything, trains for a few hundred steps, and projects the time of the whole run."""

from typing import Any

from quora_kernel.options.projection import project
from quora_kernel.pipeline import LIBRARIES, run_recipe, set_up
from quora_kernel.runtime.devices import allowed_cores
from quora_kernel.runtime.errors import KernelError
from quora_kernel.runtime.run import start_run
from quora_kernel.runtime.workers import start_workers
from quora_kernel.settings import Recipe
from quora_kernel.training.kit import Kit
from quora_kernel.training.planning import train_ensemble
from quora_kernel.training.results import training_facts

REHEARSAL_STEPS = 300
REHEARSAL_ROWS = 32_768  # to predict


def rehearse(recipe: Recipe, started: float | None, kit: Kit) -> dict[str, Any]:
    """With the setting `rehearse` off again, it is the real run."""
    if not recipe.run.rehearse:
        return run_recipe(recipe, started, kit)
    with (
        start_run(recipe, started, *LIBRARIES) as run,
        start_workers(allowed_cores(recipe.run.cores) + len(run.devices)) as workers,
    ):
        brief = recipe.changed({"rehearse": False, "epochs": 1})
        questions, dispatcher = set_up(brief, kit, run, workers)
        # Enough models to load every worker, and to time every method.
        dispatcher.fits = dispatcher.fits[: max(len(dispatcher.places), len(recipe.methods))]
        for fit in dispatcher.fits:
            fit.step_limit = REHEARSAL_STEPS
            fit.wanted = fit.wanted[:REHEARSAL_ROWS]
        list(train_ensemble(dispatcher, workers, run))
        facts = training_facts(run, dispatcher, questions)
        facts["members"] = [member.method.name for member in recipe.members()]
        record = run.write_record(facts | {"models_finished": 0, "models_used": 0})
        if not facts["models_used"]:
            raise KernelError(f"no model was trained: {run.gave_up[0]}")
        run.clock.log("rehearsed; there is no submission")
        sizes = record["train_rows"], record["test_rows"]
        print(project(record, *sizes, recipe.run.budget_seconds).table())
        return record
