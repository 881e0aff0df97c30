"""Read the texts, make their arrays, train the models, average them, and cut at the threshold."""

from typing import Any

from quora_kernel.runtime.devices import allowed_cores
from quora_kernel.runtime.run import Run, start_run
from quora_kernel.runtime.workers import Worker, start_workers
from quora_kernel.settings import Recipe
from quora_kernel.tasks.questions import Questions
from quora_kernel.training.dispatch import Dispatcher
from quora_kernel.training.ensemble import counted
from quora_kernel.training.kit import Kit
from quora_kernel.training.planning import fitting_for, places_for, plan_fits, train_ensemble
from quora_kernel.training.results import conclude, submit, training_facts

LIBRARIES = ("numba", "scipy", "pyarrow", "joblib")  # whose versions run.json lists


def set_up(
    recipe: Recipe, kit: Kit, run: Run, workers: list[Worker]
) -> tuple[Questions, Dispatcher]:
    """Everything before the first step."""
    settings, clock = recipe.run, run.clock
    kit.check(recipe)
    cores = allowed_cores(settings.cores)
    places = places_for(workers, run.devices, settings, recipe.members())
    for worker in places:
        worker.start()  # it imports torch while the texts are read

    with clock.stage("read"):
        questions = kit.read(recipe, not settings.save)
        task = kit.task(settings, questions.classes)
        fold_of = task.folds(questions, settings.folds, settings.holdout)
        fitting = fitting_for(recipe, questions, workers[:cores], clock)
        where = ", ".join(dict.fromkeys(places.values()))
        clock.log(
            f"{recipe.name}: {len(recipe.members())} models on {where}, from {questions.folder}"
        )

    fits = plan_fits(recipe, questions, fold_of, kit, fitting)  # tokens, statistics and vectors
    for option in kit.options:
        option.plan(fits, fitting)
    questions.texts.clear()  # a quarter of a gigabyte that nothing reads again
    return questions, Dispatcher(fits, places, cores, clock, run.give_up)


def run_recipe(recipe: Recipe, started: float | None, kit: Kit) -> dict[str, Any]:
    """Train, write the submission, and return what run.json holds."""
    with (
        start_run(recipe, started, *LIBRARIES) as run,
        start_workers(allowed_cores(recipe.run.cores) + len(run.devices)) as workers,
    ):
        questions, dispatcher = set_up(recipe, kit, run, workers)
        fits = dispatcher.fits
        decision: dict[str, Any] = {}
        for _ in train_ensemble(dispatcher, workers, run):
            # Written anew as the models come in, so that a run that is killed still leaves one.
            decision = submit(counted(fits), questions, run)
            run.write_record(decision | training_facts(run, dispatcher, questions))
        for option in kit.options if decision else ():
            option.finish(run, kit, questions, counted(fits), decision)
        return conclude(run, fits, decision | training_facts(run, dispatcher, questions))
