"""The kernel, top to bottom."""

import argparse
from collections.abc import Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from quora_kernel.errors import KernelError, exit_on_failure
from quora_kernel.kaggle.clock import Clock
from quora_kernel.kaggle.inputs import find_input
from quora_kernel.kaggle.output import clear_output
from quora_kernel.kaggle.questions import read_questions
from quora_kernel.options import parse_assignments
from quora_kernel.preparation import check_needs, open_store, prepare
from quora_kernel.results import Results
from quora_kernel.settings import Recipe
from quora_kernel.training.ensemble import Ensemble
from quora_kernel.training.hardware import choose_hardware
from quora_kernel.training.projection import project
from quora_kernel.training.tasks import plan_members, plan_task
from quora_kernel.workers import scratch_folder


def run_recipe(recipe: Recipe, started: float | None = None) -> dict[str, Any]:
    """Train, write the submission, and return what run.json holds."""
    run, clock = recipe.run, Clock(recipe.run.budget_seconds, started)
    if aside := clear_output(Path(run.output).expanduser()):
        clock.log(f"an earlier run's files are now in {aside}")
    folder = find_input(run.input)
    check_needs(recipe, folder)
    hardware = choose_hardware(run, clock)
    clock.log(f"{recipe.name} on {hardware.describe()}; input in {folder}")

    with clock.stage("read"):
        questions = read_questions(folder)
        task = plan_task(recipe, questions.labels, len(questions.test_qids), hardware, clock.deadline)
    with scratch_folder() as scratch:
        store = open_store(recipe, questions, folder, scratch, clock)
        prepare(recipe, questions, folder, store, clock)
        questions.texts.clear()  # a quarter of a gigabyte that nothing reads again
        clock.check()

        ensemble = Ensemble(plan_members(recipe, hardware), task, store, hardware, clock)
        results = Results(recipe, questions, ensemble)
        with closing(ensemble.fit()) as fitting:
            for predictions in fitting:  # better each time
                if not run.rehearse:
                    results.write_submission(predictions)

    record = results.write_record()
    if not ensemble.predictions():
        raise KernelError(f"no model was trained, so there is no submission: {ensemble.gave_up[0]}")
    if run.rehearse:
        clock.log("rehearsed; there is no submission")
        print(project(record, record["train_rows"], record["test_rows"], run.budget_seconds).table())
    else:
        clock.log(results.summary())
    return record


def main(recipe: Recipe, settings: Mapping[str, Any], arguments: Sequence[str], started: float) -> None:
    parser = argparse.ArgumentParser(description=f"Train {recipe.name} and write submission.csv.")
    parser.add_argument("--input", metavar="DIR", help="the competition's files (default: search Kaggle's mounts)")
    parser.add_argument("--output", metavar="DIR", help="where to write (default: here)")
    parser.add_argument("--set", metavar="KEY=VALUE", nargs="+", action="extend", default=[], help="change settings")
    given = vars(parser.parse_args(arguments))
    with exit_on_failure():
        changes = parse_assignments(given.pop("set")) | {key: value for key, value in given.items() if value}
        run_recipe(recipe.changed(settings, changes), started)
