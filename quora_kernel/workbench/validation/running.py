"""Cross-validation of one recipe or several, on one preparation and the same folds."""

import math
from collections.abc import Sequence
from pathlib import Path

from quora_kernel.data.preparation import check_needs, keyed_store, prepare
from quora_kernel.data.questions import read_questions
from quora_kernel.runtime.clock import Clock
from quora_kernel.runtime.inputs import find_input
from quora_kernel.runtime.store import Store, digest
from quora_kernel.settings import Recipe
from quora_kernel.training.hardware import choose_hardware
from quora_kernel.workbench.validation.fits import Fit, assign_folds, fit_name, run_fits, training_code, workers_for
from quora_kernel.workbench.validation.report import write_report
from quora_kernel.workbench.validation.rules import rule_for
from quora_kernel.workbench.validation.saved import load_study, save_study, write_tuned
from quora_kernel.workbench.validation.study import Study


class Validation:
    def __init__(self, input: str | Path, output: str | Path, folds: int) -> None:
        self.clock, self.folder, self.output = Clock(math.inf), find_input(str(input)), Path(output)
        self.clock.log(f"input in {self.folder}")
        self.questions = read_questions(self.folder)
        self.folds, self.fold_of = folds, assign_folds(self.questions.labels, folds)
        self.output.mkdir(parents=True, exist_ok=True)

    def prepared(self, recipe: Recipe) -> Store:
        parent = Path(recipe.run.cache or self.output / "prepared").expanduser()
        store = keyed_store(parent, recipe, self.questions, self.folder)
        prepare(recipe, self.questions, self.folder, store, self.clock)
        return store

    def plan(self, recipe: Recipe) -> list[list[Fit]]:
        """The recipe's fits, fold by fold."""
        store, run = self.prepared(recipe), recipe.run
        common = digest(store.folder.name, training_code(), self.questions.labels.tobytes(), self.fold_of.tobytes())
        return [
            [
                Fit(member, run, fold, store, self.output / "fits" / f"{fit_name(member, run, fold, common)}.csv")
                for member in recipe.members()
            ]
            for fold in range(self.folds)
        ]

    def fit(self, recipes: Sequence[Recipe], scheduler: str | None) -> list[list[list[Fit]]]:
        for recipe in recipes:
            check_needs(recipe, self.folder)
        with workers_for(scheduler, len(choose_hardware(recipes[0].run, self.clock).places)):
            plans = [self.plan(recipe) for recipe in recipes]
            fits = [fit for plan in plans for fold in plan for fit in fold]
            run_fits(fits, self.questions.labels, self.fold_of, self.clock)
        return plans

    def study(self, recipe: Recipe, plan: list[list[Fit]], rule: str) -> Study:
        return load_study(recipe, rule, self.questions.labels, self.fold_of, paths_of(plan))


def paths_of(plan: list[list[Fit]]) -> list[list[Path]]:
    return [[fit.path for fit in fold] for fold in plan]


def cross_validate(
    recipe: Recipe,
    input: str | Path,
    output: str | Path,
    folds: int = 5,
    scheduler: str | None = None,
    rule: str | None = None,
) -> Study:
    """Train the recipe's models in each fold; save the study, tuned.toml and report.html in `output`."""
    rule = rule_for(recipe.run, rule)
    validation = Validation(input, output, folds)
    (plan,) = validation.fit([recipe], scheduler)
    study = validation.study(recipe, plan, rule)
    save_study(study, paths_of(plan), validation.output)
    write_tuned(study, validation.output / "tuned.toml")
    write_report(study, validation.questions.texts, plan[0][0].store, validation.output / "report.html")
    validation.clock.log("done")
    return study
