"""Paired comparisons: the same folds, seeds, text and vectors on both sides."""

from collections.abc import Mapping
from pathlib import Path

import pandas as pd

from quora_kernel.runtime.errors import KernelError
from quora_kernel.settings import Recipe
from quora_kernel.workbench.validation.rules import rule_for
from quora_kernel.workbench.validation.running import Validation
from quora_kernel.workbench.validation.study import Study
from quora_kernel.workbench.validation.uncertainty import f1_difference

SPELLING_STEPS = ("any-case", "one-edit")


def published_ablations(recipe: Recipe) -> dict[str, Recipe]:
    """The 2nd place's table, less the parts that this recipe does not have."""
    unspelled = {
        f"{method.name}.look_up": [step for step in method.look_up if step not in SPELLING_STEPS] or ["exact"]
        for method in recipe.methods
    }
    others = {
        "without the flags": recipe.changed({"flags": False}),
        "without spelling": recipe.changed(unspelled),
        "without statistics": recipe.changed({"statistics": "none"}),
        "without own vectors": recipe.changed({"fasttext_width": 0}),
    }
    return {name: other for name, other in others.items() if other != recipe}


def comparison(study: Study, others: Mapping[str, Study]) -> pd.DataFrame:
    rows = [(study.recipe.name, f"{study.f1.value:.4f}", "", "", "1.00")]
    for name, other in others.items():
        change = f1_difference(study.labels, other.flagged, study.flagged)
        change = change.widened(study.seed_variance + other.seed_variance)  # two lucky seeds are no better recipe
        verdict = "better" if change.low > 0 else "worse" if change.high < 0 else "within noise"
        cost = other.train_seconds / study.train_seconds
        rows.append((name, f"{other.f1.value:.4f}", f"{change:+}", verdict, f"{cost:.2f}"))
    return pd.DataFrame(rows, columns=["configuration", "F1", "difference (95% interval)", "verdict", "training cost"])


def ablate(
    recipe: Recipe,
    input: str | Path,
    output: str | Path,
    others: Mapping[str, Recipe] | None = None,
    folds: int = 5,
    scheduler: str | None = None,
) -> pd.DataFrame:
    """How each of `others` differs from `recipe`; by default they are the published ablations."""
    for one in (recipe, *(others or {}).values()):
        rule_for(one.run)  # refuses another competition's recipe
    others = others or published_ablations(recipe)
    if not others:
        raise KernelError(f"{recipe.name} has none of the parts in the published table; use --versus or --versus-set")
    recipes = [recipe, *others.values()]
    validation = Validation(input, output, folds)
    plans = validation.fit(recipes, scheduler)
    study, *rest = (validation.study(one, plan, rule_for(one.run)) for one, plan in zip(recipes, plans, strict=True))
    return comparison(study, dict(zip(others, rest, strict=True)))
