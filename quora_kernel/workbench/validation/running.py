"""Cross-validation of one recipe or several, on one preparation and the same folds. A saved fit is not made again."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path

import numpy as np

from quora_kernel.data.preparation import Preparation
from quora_kernel.data.questions import find_questions, read_questions
from quora_kernel.runtime.clock import Clock
from quora_kernel.runtime.devices import allowed_cores, usable_devices
from quora_kernel.runtime.digests import digest
from quora_kernel.runtime.errors import KernelError
from quora_kernel.runtime.options import KernelRecipe, option_values
from quora_kernel.runtime.output import claimed
from quora_kernel.runtime.store import fingerprint
from quora_kernel.runtime.workers import Worker, start_workers
from quora_kernel.settings import Recipe
from quora_kernel.training.dispatch import Dispatcher
from quora_kernel.training.fit import Fit, train_epoch
from quora_kernel.training.folds import assign_folds
from quora_kernel.training.pilot import add_pilots
from quora_kernel.training.planning import checking, places_for
from quora_kernel.workbench.validation.cluster import cluster_places
from quora_kernel.workbench.validation.report import study_page
from quora_kernel.workbench.validation.rules import rule_for
from quora_kernel.workbench.validation.saved import load_study, members_of, save_fit, save_study
from quora_kernel.workbench.validation.study import Study

FOLD_SEEDS = 10_000  # apart, so that each fold has luck of its own
Plan = list[dict[Path, Fit]]  # for each fold, each model's fit by the file that it is saved in


def quora_recipe(recipe: KernelRecipe) -> Recipe:
    if not isinstance(recipe, Recipe):
        raise KernelError("only the Quora recipes can be cross-validated here")
    return recipe


def fail(what: str) -> None:
    raise KernelError(
        f"{what.replace(' left out: ', ': ', 1)}\nThe fits that are done are saved; run again to resume."
    )


class Validation:
    def __init__(
        self,
        recipes: Sequence[Recipe],
        input: str | Path,
        output: Path,
        folds: int,
        workers: Sequence[Worker],
    ) -> None:
        self.clock, self.output, self.workers, self.folds = Clock(), output, workers, folds
        self.folder = find_questions(
            str(input), any(one.mounts_vectors() for one in recipes), test=False
        )
        for key in ("text_column", "label_column", "positive"):
            if len({getattr(one.run, key) for one in recipes}) > 1:
                raise KernelError(
                    f"the configurations are compared on the same rows, so they must agree on {key}"
                )
        self.clock.log(f"input in {self.folder}")
        self.questions = read_questions(self.folder, recipes[0].run)
        if folds < 2:
            raise KernelError(f"folds must be at least 2, not {folds}")
        self.fold_of = assign_folds(self.questions.texts, self.questions.labels, folds)

    def vectors(self, recipe: Recipe) -> Path:
        return Path(recipe.run.vectors or self.folder).expanduser()

    def preparation(self, recipe: Recipe) -> Preparation:
        cache = recipe.run.cache or str(self.output / "prepared")
        return Preparation(self.questions, self.vectors(recipe), cache, self.workers, self.clock)

    def plan(self, recipe: Recipe) -> Plan:
        """A fit's name is a digest of all that could change its predictions."""
        run = replace(
            recipe.run, engine=recipe.run.engine.replace("stacked", "padded"), rehearse=False
        )
        labels, members = self.questions.labels, members_of(recipe)
        test = np.arange(len(labels), len(self.questions.texts))
        with checking(
            recipe,
            self.vectors(recipe),
            dict.fromkeys(self.workers[: len(members) * self.folds], "cpu"),
            self.clock,
        ):
            common = digest(
                fingerprint(train_epoch, Fit),
                labels.tobytes(),
                self.fold_of.tobytes(),
                run.device,
                run.engine,
                run.precision,
            )
            code = {
                one.name: fingerprint(one.network, one.loss, one.easy_below and add_pilots)
                for one in recipe.methods
            }
        plan: Plan = [{} for _ in range(self.folds)]
        for member, files in zip(members, self.preparation(recipe).prepare(members), strict=True):
            arrays = [path.parts[-2:] for path in files.values()]
            name = digest(
                common,
                code[member.method.name],
                repr((option_values(member.method) | {"weight": 0}, arrays, member.seed)),
            )
            for fold, fits in enumerate(plan, 1):
                own = replace(member, fold=fold, seed=member.seed + FOLD_SEEDS * (fold - 1))
                fits[self.output / "fits" / f"{name}-{fold}.csv"] = Fit(
                    own, run, files, labels, self.fold_of, test
                )
        return plan

    def train(self, plans: Sequence[Plan], scheduler: str | None) -> None:
        fits = {path: fit for plan in plans for fold in plan for path, fit in fold.items()}
        paths = {fit: path for path, fit in fits.items() if not path.exists()}
        self.clock.log(f"{len(paths)} fits to make; {len(fits) - len(paths)} are saved already")
        sampled = {fit.member.method.name for fit in paths if fit.member.method.easy_below}
        if sampled:  # with the saved fits too, so that a resumed run has the same pilot
            add_pilots(
                [fit for fit in fits.values() if fit.member.method.name in sampled],
                self.workers,
                self.clock,
            )
        for device in dict.fromkeys(fit.run.device for fit in paths):
            to_do = [fit for fit in paths if fit.run.device == device]
            local = (
                {}
                if scheduler
                else places_for(
                    self.workers, usable_devices(to_do[0].run, self.clock), to_do[0].run, len(to_do)
                )
            )
            scratch = self.workers[0].scratch
            with (
                cluster_places(scheduler, scratch, to_do)
                if scheduler
                else nullcontext(local) as places
            ):
                # One thread each, so that a fit is the same whatever else there is to do.
                for changed in Dispatcher(
                    to_do, places, len(places), self.clock, fail, early=False
                ).train():
                    for fit in (fit for fit in changed if fit.state == "finished"):
                        save_fit(paths[fit], fit)
                        fit.checkpoint, fit.epochs = (
                            b"",
                            [replace(one, checkpoint=b"") for one in fit.epochs],
                        )

    def study(self, recipe: Recipe, plan: Plan, rule: str, tune_weights: bool = False) -> Study:
        return load_study(
            recipe,
            rule,
            self.questions.labels,
            self.fold_of - 1,
            [list(fold) for fold in plan],
            tune_weights,
        )


@contextmanager
def validating(
    recipes: Sequence[Recipe],
    input: str | Path,
    output: str | Path,
    folds: int,
    scheduler: str | None,
) -> Iterator[tuple[Validation, list[Plan]]]:
    """Yields when every fit is saved, and keeps other runs out of `output` until it ends."""
    with (
        claimed(output := Path(output).expanduser()),
        start_workers(allowed_cores(recipes[0].run.cores)) as workers,
    ):
        validation = Validation(recipes, input, output, folds, workers)
        plans = [validation.plan(recipe) for recipe in recipes]
        validation.train(plans, scheduler)
        yield validation, plans


def cross_validate(
    recipe: KernelRecipe,
    input: str | Path,
    output: str | Path,
    folds: int = 5,
    scheduler: str | None = None,
    rule: str | None = None,
    tune_weights: bool = False,
) -> Study:
    """Train the recipe's models in each fold; save the study, tuned.toml and report.html in `output`."""
    recipe = quora_recipe(recipe)
    rule = rule_for(recipe.run, rule)
    with validating([recipe], input, output, folds, scheduler) as (validation, (plan,)):
        study = validation.study(recipe, plan, rule, tune_weights)
        page = study_page(study, validation.preparation(recipe))
        save_study(
            study, [list(fold) for fold in plan], validation.questions, page, validation.output
        )
    validation.clock.log("done")
    return study
