"""Cross-validation of recipes on the same folds. A saved fit is not made again."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import replace
from functools import cache, partial
from importlib.metadata import version
from itertools import chain
from pathlib import Path

import numpy as np
import torch

from quora_kernel.engine.padded import padded_engine
from quora_kernel.models.classifiers import probabilities_of, seeded_copy
from quora_kernel.runtime.clock import Clock
from quora_kernel.runtime.devices import allowed_cores, usable_devices
from quora_kernel.runtime.digests import digest
from quora_kernel.runtime.errors import KernelError
from quora_kernel.runtime.options import KernelRecipe, option_values
from quora_kernel.runtime.output import claimed
from quora_kernel.runtime.workers import Worker, start_workers
from quora_kernel.settings import Recipe
from quora_kernel.tasks.classification import Classification
from quora_kernel.tasks.other_data import read_other_data
from quora_kernel.training.dispatch import Dispatcher
from quora_kernel.training.fit import Fit
from quora_kernel.training.kit import Option
from quora_kernel.training.model import Model, new_network
from quora_kernel.training.planning import fitting_for, places_for, plan_fits
from quora_kernel.workbench.check import SAMPLE_TEXT, checked, has_own_code
from quora_kernel.workbench.kits import FILE_SETTINGS, kit_for
from quora_kernel.workbench.validation.metric_study import MetricStudy
from quora_kernel.workbench.validation.report import Coverage, metric_page, study_page
from quora_kernel.workbench.validation.rules import rule_for
from quora_kernel.workbench.validation.saved import (
    fit_suffix,
    load_study,
    one_fold_of,
    save_fit,
    save_study,
)
from quora_kernel.workbench.validation.staleness import code_digest, files_read
from quora_kernel.workbench.validation.study import Study
lazy from quora_kernel.workbench.validation.cluster import cluster_places

FOLD_SEEDS = 10_000  # apart, so that each fold has luck of its own
LIBRARIES = ("torch", "numpy", "scikit-learn")  # another version may train differently
TRIAL_ROWS = 20
Plan = list[dict[Path, Fit]]  # for each fold, each model's fit by the file that it is saved in


def quora_recipe(recipe: KernelRecipe) -> Recipe:
    if not isinstance(recipe, Recipe):
        raise KernelError("only the recipes that classify texts can be cross-validated")
    return recipe


def fail(what: str) -> None:
    fault = what.replace(" left out: ", ": ", 1)
    raise KernelError(f"{fault}\nThe fits that are done are saved; run again to resume.")


@cache
def file_digest(path: Path) -> str:
    return digest(path.read_bytes())


def try_out(fit: Fit) -> None:
    """A few rows through a user's code, so that it opens the files that it will."""
    method = fit.member.method
    with suppress(Exception):  # a real fault will show in training
        if method.is_classifier():
            rows = np.arange(min(TRIAL_ROWS, len(fit.labels)))
            classifier = seeded_copy(method.network, 0).fit([SAMPLE_TEXT] * len(rows), rows % 2)
            probabilities_of(classifier, [SAMPLE_TEXT], 1)
        else:
            model = Model(replace(fit, cpu_engine=padded_engine), "cpu")
            both = torch.zeros(2, dtype=torch.long)
            batch = model.dataset.training_batch(both, method.train_length)
            model.loss(model.network(batch).squeeze(-1), both)
            model.network.eval()(batch)


def name_of(fit: Fit) -> str:
    """A digest of all that could change its predictions."""
    member, run = fit.member, fit.run
    method = member.method
    settings = option_values(method) | {"weight": 0}, run.device, run.engine, run.precision
    arrays = {name: file_digest(path) for name, path in fit.files.items()}
    code = [method.network, method.loss, run.metric, *map(version, LIBRARIES)]
    with torch.random.fork_rng([]):
        if fit.is_network():  # a new one shows what it has read from files
            widths = fit.dataset("cpu").widths
            network = new_network(member, widths, fit.task.outputs, torch.float32, "cpu")
            code.append(network.state_dict())
            for layer in network.modules():
                code += [value for name, value in vars(layer).items() if not name.startswith("_")]
        name = code_digest(code, settings, member.seed, arrays, fit.labels, fit.fold_of)
        opened = files_read(partial(try_out, fit)) if has_own_code(method) else set()
    return digest(name, *map(Path.read_bytes, sorted(opened - set(fit.files.values()))))


class Validation:
    def __init__(
        self, recipe: Recipe, input: Path, output: Path, folds: int, workers: list[Worker]
    ) -> None:
        self.input = str(input)
        self.output = output
        self.folds = folds
        self.workers = workers
        self.clock = Clock()
        self.questions = read_other_data(recipe.changed({"input": self.input}), False)
        self.clock.log(f"input in {self.questions.folder}")
        task = Classification(recipe.run, self.questions.classes)
        self.fold_of = task.folds(self.questions, folds, 0)

    def plan(self, recipe: Recipe, *watchers: Option) -> Plan:
        Classification(recipe.run, self.questions.classes).check(recipe.methods, self.questions)
        cache = recipe.run.cache or str(self.output / "prepared")
        local = {"input": self.input, "cache": cache, "save": False, "load": ""}
        recipe = checked(one_fold_of(recipe).changed(local))
        kit = kit_for(recipe)
        kit = replace(kit, options=[*kit.options, *watchers])
        fitting = fitting_for(recipe, self.questions, self.workers, self.clock)
        test = np.arange(len(self.questions.labels), len(self.questions.texts))
        plan: Plan = [{} for _ in range(self.folds)]
        for fit in plan_fits(recipe, self.questions, self.fold_of, kit, fitting):
            name = name_of(fit)
            for fold, fits in enumerate(plan, 1):
                seed = fit.member.seed + FOLD_SEEDS * (fold - 1)
                member = replace(fit.member, fold=fold, seed=seed)
                own = replace(fit, member=member, wanted=test, adjustments=[], epochs=[])
                fits[self.output / "fits" / f"{name}-{fold}{fit_suffix(fit.task.outputs)}"] = own

        # Options see a fold whole, or a fit would depend on which others are saved already.
        unfinished = [
            fit for fits in plan if not all(map(Path.exists, fits)) for fit in fits.values()
        ]
        for option in kit.options if unfinished else ():
            option.plan(unfinished, fitting)
        return plan

    def train(self, plans: Sequence[Plan], scheduler: str | None) -> None:
        fits = {path: fit for plan in plans for fold in plan for path, fit in fold.items()}
        paths = {fit: path for path, fit in fits.items() if not path.exists()}
        self.clock.log(f"{len(paths)} fits to make; {len(fits) - len(paths)} are saved already")
        for device in dict.fromkeys(fit.run.device for fit in paths):
            to_do = [fit for fit in paths if fit.run.device == device]
            with self.places(to_do, scheduler) as places:
                # One thread each, so that a fit is the same whatever else there is to do.
                dispatcher = Dispatcher(to_do, places, len(places), self.clock, fail, early=False)
                for fit in chain.from_iterable(dispatcher.train()):
                    if fit.state == "finished":
                        save_fit(paths[fit], fit)
                        fit.checkpoint = b""
                        fit.epochs = []

    def places(
        self, fits: Sequence[Fit], scheduler: str | None
    ) -> AbstractContextManager[dict[Worker, str]]:
        if scheduler:
            return cluster_places(scheduler, self.workers[0].scratch)
        run = fits[0].run
        devices = usable_devices(run, self.clock)
        return nullcontext(places_for(self.workers, devices, run, [fit.member for fit in fits]))

    def study(
        self, recipe: Recipe, plan: Plan, rule: str, tune_weights: bool = False
    ) -> Study | MetricStudy:
        labels, classes = self.questions.labels, self.questions.classes
        return load_study(recipe, rule, labels, self.fold_of - 1, plan, tune_weights, classes)


@contextmanager
def validating(
    recipes: Sequence[Recipe],
    input: str | Path,
    output: str | Path,
    folds: int,
    scheduler: str | None,
    *watchers: Option,
) -> Iterator[tuple[Validation, list[Plan]]]:
    """Yields when every fit is saved, and keeps other runs out of `output` until it ends."""
    if folds < 2:
        raise KernelError(f"folds must be at least 2, not {folds}")
    for key in (
        "text_column",
        "label_column",
        "positive",
        "group_column",
        "metric",
        *FILE_SETTINGS,
    ):
        if len({getattr(one.run, key) for one in recipes}) > 1:
            raise KernelError(f"the configurations share their rows, so they must agree on {key}")
    output = Path(output).expanduser()
    count = max(allowed_cores(recipes[0].run.cores), torch.cuda.device_count() + 1)
    with claimed(output), start_workers(count) as workers:
        for worker in workers[:folds]:
            worker.start()  # it imports torch while the texts are read
        validation = Validation(recipes[0], Path(input), output, folds, workers)
        plans = [validation.plan(recipe, *watchers) for recipe in recipes]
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
) -> Study | MetricStudy:
    """Train the recipe's models in each fold; save the study, tuned.toml and report.html."""
    recipe = quora_recipe(recipe)
    rule = rule_for(recipe.run, rule)
    coverage = Coverage()
    with validating([recipe], input, output, folds, scheduler, coverage) as (validation, (plan,)):
        study = validation.study(recipe, plan, rule, tune_weights)
        if isinstance(study, Study):
            page = study_page(study, validation.questions, coverage)
        else:
            page = metric_page(study, validation.questions, coverage)
        save_study(study, plan, validation.questions, page, validation.output)
    validation.clock.log("done")
    return study
