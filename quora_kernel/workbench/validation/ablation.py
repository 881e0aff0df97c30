"""Paired comparisons: the same folds, seeds, text and vectors on both sides."""

import re
from collections.abc import Mapping
from pathlib import Path

import pandas as pd

from quora_kernel.runtime.errors import KernelError
from quora_kernel.runtime.options import KernelRecipe
from quora_kernel.settings import ENCODER_PREFIX, Recipe
from quora_kernel.workbench.own_files import csv_bytes
from quora_kernel.workbench.validation.out_of_fold import OutOfFold
from quora_kernel.workbench.validation.report import ablation_page
from quora_kernel.workbench.validation.rules import rule_for
from quora_kernel.workbench.validation.running import Validation, quora_recipe, validating
from quora_kernel.workbench.validation.saved import settings_file, write_result
from quora_kernel.workbench.validation.uncertainty import Estimate

SPELLING_STEPS = ("any-case", "one-edit")


def published_ablations(recipe: Recipe) -> dict[str, Recipe]:
    """The 2nd place's table, less the parts that this recipe does not have."""
    unspelled = {}
    no_fasttext = {}
    for method in recipe.methods:
        if any(not file.startswith(ENCODER_PREFIX) for file in method.files):
            steps = [step for step in method.look_up if step not in SPELLING_STEPS]
            unspelled[f"{method.name}.look_up"] = steps or ["exact"]
            no_fasttext[f"{method.name}.fasttext_width"] = 0
    others = {
        "without the flags": recipe.changed({"flags": False}),
        "without spelling": recipe.changed(unspelled),
        "without statistics": recipe.changed({"statistics": "none"}),
        "without own vectors": recipe.changed(no_fasttext),
    }
    return {name: other for name, other in others.items() if other != recipe}


def difference(study: OutOfFold, other: OutOfFold) -> tuple[Estimate, str]:
    """With its verdict. Lucky seeds are no better recipe, and one model can't show their luck."""
    change = other.gain_over(study)
    if not (study.seed_luck and other.seed_luck):
        return change, "no verdict: needs 2 models"
    change = change.widened(study.seed_luck, other.seed_luck)
    if change.low <= 0 <= change.high:
        return change, "within noise"
    return change, "better" if study.task.metric.sign * change.value > 0 else "worse"


def comparison(study: OutOfFold, others: Mapping[str, OutOfFold]) -> pd.DataFrame:
    rows = [(study.recipe.name, f"{study.score.value:.4f}", "", "", "1.00")]
    for name, other in others.items():
        change, verdict = difference(study, other)
        cost = other.train_seconds / max(study.train_seconds, 1e-3)
        rows.append((name, f"{other.score.value:.4f}", f"{change:+}", verdict, f"{cost:.2f}"))
    header = [
        "configuration",
        study.metric,
        "difference (95% interval)",
        "verdict",
        "training cost",
    ]
    return pd.DataFrame(rows, columns=header)


def save_ablation(
    study: OutOfFold, others: Mapping[str, OutOfFold], validation: Validation
) -> pd.DataFrame:
    folder = validation.output
    table = comparison(study, others)
    changes = {name: difference(study, other)[0] for name, other in others.items()}
    page = ablation_page(table, study, others, changes, validation.questions)
    files = {}
    for line, one in enumerate([study, *others.values()]):
        slug = re.sub("[^a-z0-9]+", "-", table.configuration[line].lower())[-40:].strip("-")
        files[f"ablation-{line}-{slug}.toml"] = settings_file(one, folder)
    files["ablation.html"] = page.encode()
    files["ablation.csv"] = csv_bytes(table)
    old = ["ablation.csv", "ablation.html", *(one.name for one in folder.glob("ablation-*.toml"))]
    write_result(folder, files, "ablation.csv", old)
    return table


def ablate(
    recipe: KernelRecipe,
    input: str | Path,
    output: str | Path,
    others: Mapping[str, KernelRecipe] | None = None,
    folds: int = 5,
    scheduler: str | None = None,
) -> pd.DataFrame:
    """How each of `others` differs from `recipe`; by default they are the published ablations."""
    recipe = quora_recipe(recipe)
    others = others or published_ablations(recipe)
    if not others:
        raise KernelError(
            f"{recipe.name} has none of the parts in the published table; "
            "use --versus or --versus-set"
        )
    recipes = [recipe, *map(quora_recipe, others.values())]
    with validating(recipes, input, output, folds, scheduler) as (validation, plans):
        study, *rest = [
            validation.study(one, plan, rule_for(one.run))
            for one, plan in zip(recipes, plans, strict=True)
        ]
        return save_ablation(study, dict(zip(others, rest, strict=True)), validation)
