"""Paired comparisons: the same folds, seeds, text and vectors on both sides."""

import re
from collections.abc import Mapping
from pathlib import Path

import pandas as pd

from quora_kernel.runtime.errors import KernelError
from quora_kernel.runtime.options import KernelRecipe
from quora_kernel.settings import Recipe
from quora_kernel.workbench.own_files import csv_bytes, write_own
from quora_kernel.workbench.validation.report import ablation_page
from quora_kernel.workbench.validation.rules import rule_for
from quora_kernel.workbench.validation.running import quora_recipe, validating
from quora_kernel.workbench.validation.saved import repoint, settings_file
from quora_kernel.workbench.validation.study import Study
from quora_kernel.workbench.validation.uncertainty import Estimate, f1_difference

SPELLING_STEPS = ("any-case", "one-edit")


def published_ablations(recipe: Recipe) -> dict[str, Recipe]:
    """The 2nd place's table, less the parts that this recipe does not have."""
    unspelled = {
        f"{method.name}.look_up": [step for step in method.look_up if step not in SPELLING_STEPS]
        or ["exact"]
        for method in recipe.methods
        if method.files
    }
    others = {
        "without the flags": recipe.changed({"flags": False}),
        "without spelling": recipe.changed(unspelled),
        "without statistics": recipe.changed({"statistics": "none"}),
        "without own vectors": recipe.changed(
            {f"{one.name}.fasttext_width": 0 for one in recipe.methods if one.files}
        ),
    }
    return {name: other for name, other in others.items() if other != recipe}


def difference(study: Study, other: Study) -> tuple[Estimate, str]:
    """With its verdict. Two lucky seeds are no better recipe, and with one model their luck can't be measured."""
    change = f1_difference(study.labels, other.flagged, study.flagged)
    if not (study.seed_luck and other.seed_luck):
        return change, "no verdict: needs 2 models"
    change = change.widened(study.seed_luck, other.seed_luck)
    return change, "better" if change.low > 0 else "worse" if change.high < 0 else "within noise"


def comparison(study: Study, others: Mapping[str, Study]) -> pd.DataFrame:
    rows = [(study.recipe.name, f"{study.f1.value:.4f}", "", "", "1.00")]
    for name, other in others.items():
        change, verdict = difference(study, other)
        cost = other.train_seconds / max(study.train_seconds, 1e-3)
        rows.append((name, f"{other.f1.value:.4f}", f"{change:+}", verdict, f"{cost:.2f}"))
    return pd.DataFrame(
        rows,
        columns=["configuration", "F1", "difference (95% interval)", "verdict", "training cost"],
    )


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
    named = {
        name: quora_recipe(one) for name, one in (others or published_ablations(recipe)).items()
    }
    if not named:
        raise KernelError(
            f"{recipe.name} has none of the parts in the published table; use --versus or --versus-set"
        )
    recipes = [recipe, *named.values()]
    with validating(recipes, input, output, folds, scheduler) as (validation, plans):
        study, *rest = studies = [
            validation.study(one, plan, rule_for(one.run))
            for one, plan in zip(recipes, plans, strict=True)
        ]
        table, folder = (
            comparison(study, rivals := dict(zip(named, rest, strict=True))),
            validation.output,
        )
        files = {
            f"ablation-{line}-{re.sub('[^a-z0-9]+', '-', name.lower())[-40:].strip('-')}.toml": settings_file(
                one.tuned(), folder, one.headline()
            )
            for line, (name, one) in enumerate(zip(table.configuration, studies, strict=True))
        }
        changes = {name: difference(study, other)[0] for name, other in rivals.items()}
        files["ablation.html"] = ablation_page(
            table, study, rivals, changes, validation.questions
        ).encode()
        files["ablation.csv"] = csv_bytes(table)
        is_another = (
            earlier := folder / "ablation.csv"
        ).exists() and earlier.read_bytes() != files["ablation.csv"]
        if aside := write_own(
            folder,
            files,
            [earlier.name, "ablation.html", *(one.name for one in folder.glob("ablation-*.toml"))]
            * is_another,
        ):
            repoint(aside)
    return table
