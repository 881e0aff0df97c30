"""Read the questions, prepare their arrays, train the models, average them, and cut at the threshold."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from quora_kernel.data.preparation import Preparation
from quora_kernel.data.questions import Questions, find_questions, read_questions
from quora_kernel.runtime.devices import allowed_cores
from quora_kernel.runtime.run import Run, start_run
from quora_kernel.runtime.workers import start_workers
from quora_kernel.serving.saving import Saver
from quora_kernel.settings import Recipe
from quora_kernel.training.dispatch import Dispatcher
from quora_kernel.training.ensemble import average, counted, out_of_fold
from quora_kernel.training.fit import Fit
from quora_kernel.training.folds import assign_folds
from quora_kernel.training.planning import checking, places_for, plan_fits, train_ensemble
from quora_kernel.training.results import (
    conclude,
    hardware_of,
    training_facts,
    write_out_of_fold,
    write_submission,
)
from quora_kernel.training.thresholds import choose_cut


def run_recipe(recipe: Recipe, started: float | None = None) -> dict[str, Any]:
    """Train, write the submission, and return what run.json holds."""
    settings, cores = recipe.run, allowed_cores(recipe.run.cores)
    with (
        start_run(recipe, started, "numba", "scipy", "pyarrow", "joblib") as run,
        start_workers(max(cores, len(run.devices))) as workers,
    ):
        folder, clock = (
            find_questions(settings.input, recipe.mounts_vectors(), not settings.save),
            run.clock,
        )
        vectors = Path(settings.vectors or folder).expanduser()
        places = places_for(workers, run.devices, settings, settings.models)
        with checking(recipe, vectors, places, clock), clock.stage("read"):
            clock.log(f"{recipe.name} on {hardware_of(run, settings, cores)}; input in {folder}")
            questions = read_questions(folder, settings)
            fold_of = assign_folds(
                questions.texts, questions.labels, settings.folds, settings.holdout
            )

        preparation = Preparation(questions, vectors, settings.cache, workers, clock)
        if settings.save:
            preparation = Saver(preparation, recipe, run)
        fits = plan_fits(recipe, preparation, fold_of, len(places))
        questions.texts.clear()  # a quarter of a gigabyte that nothing reads again

        # The submission is written anew as the models come in, so a run that is killed still leaves one.
        dispatcher, decision = Dispatcher(fits, places, cores, clock, run.give_up), {}
        for trained in train_ensemble(dispatcher, workers, run):
            decision = {} if settings.rehearse else submit(trained, questions, run)
            run.write_record(decision | training_facts(run, dispatcher, questions))
        if isinstance(preparation, Saver) and decision:
            preparation.finish(counted(fits), decision["threshold"])
        facts = training_facts(run, dispatcher, questions) | {
            "fasttext_pass_seconds": preparation.fasttext_seconds
        }
        return conclude(
            run, fits, decision | facts | {"members": [one.method.name for one in recipe.members()]}
        )


def submit(fits: Sequence[Fit], questions: Questions, run: Run) -> dict[str, Any]:
    """Average the models, choose the threshold, and write the files."""
    if not fits:  # every model that had predicted has diverged since
        for name in ("submission.csv", "probabilities.csv", "oof.csv"):
            (run.folder / name).unlink(missing_ok=True)
        return {}
    settings, labels, tests = fits[0].run, questions.labels, len(questions.test_qids)
    probabilities = average(
        {fit.member: fit.probabilities("wanted") for fit in fits}, settings.averaging
    )
    test, seen = np.split(probabilities, [tests])
    rows, held_out = out_of_fold(fits)
    cut, remark = choose_cut(
        settings.threshold, test, (labels[fits[0].wanted[tests:]], seen), (labels[rows], held_out)
    )
    scores = write_out_of_fold(run, questions, fits, rows, held_out, cut) if len(rows) else {}
    written = write_submission(run, questions.id_column, questions.test_qids, test, cut)
    return written | {"threshold_remark": remark} | scores
