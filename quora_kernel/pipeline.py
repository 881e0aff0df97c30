"""The kernel, top to bottom."""

from contextlib import closing
from pathlib import Path
from typing import Any

from quora_kernel.data.preparation import check_needs, open_store, prepare
from quora_kernel.data.questions import Questions, read_questions
from quora_kernel.results import Results
from quora_kernel.runtime.clock import Clock
from quora_kernel.runtime.inputs import find_input
from quora_kernel.runtime.output import clear_output
from quora_kernel.runtime.store import Store
from quora_kernel.runtime.workers import scratch_folder
from quora_kernel.settings import Recipe
from quora_kernel.training.ensemble import Ensemble
from quora_kernel.training.hardware import Hardware, choose_hardware, fallback
from quora_kernel.training.holdout import held_out_rows
from quora_kernel.training.tasks import plan_members, plan_task


def fit_and_submit(recipe: Recipe, questions: Questions, store: Store, hardware: Hardware, clock: Clock) -> Results:
    task = plan_task(recipe, questions.labels, len(questions.test_qids), hardware, clock.deadline)
    ensemble = Ensemble(plan_members(recipe, hardware), task, store, hardware, clock)
    results = Results(recipe, questions, ensemble)
    with closing(ensemble.fit()) as fitting:
        for predictions in fitting:  # better each time
            if not recipe.run.rehearse:
                results.write_submission(predictions)
    if not ensemble.predictions() and clock.left() > 0 and (other := fallback(ensemble.hardware, recipe.run)):
        warning = f"no model could be trained on {ensemble.hardware.describe()}; trying {other.describe()}"
        clock.log(f"WARNING: {warning}")
        results = fit_and_submit(recipe, questions, store, other, clock)
        results.ensemble.gave_up.insert(0, warning)
    return results


def run_recipe(recipe: Recipe, started: float | None = None) -> dict[str, Any]:
    """Train, write the submission, and return what run.json holds."""
    run, clock = recipe.run, Clock(recipe.run.budget_seconds, started)
    clear_output(Path(run.output).expanduser())
    folder = find_input(run.input)
    check_needs(recipe, folder)
    hardware = choose_hardware(run, clock)
    clock.log(f"{recipe.name} on {hardware.describe()}; input in {folder}")

    with clock.stage("read"):
        questions = read_questions(folder)
        held_out_rows(questions.labels, run.holdout)  # an impossible share fails now
    with scratch_folder() as scratch:
        store = open_store(recipe, questions, folder, scratch, clock)
        prepare(recipe, questions, folder, store, clock)
        questions.texts.clear()  # a quarter of a gigabyte that nothing reads again
        clock.check()
        results = fit_and_submit(recipe, questions, store, hardware, clock)
    return results.conclude()
