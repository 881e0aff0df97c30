"""Quora Insincere Questions Classification and its like, as the workbench sees them."""

from pathlib import Path
from typing import Any

import numpy as np
lazy from sklearn.metrics import precision_recall_fscore_support

from quora_kernel.options.projection import project
from quora_kernel.recipes.stats_gru import STATS_GRU
from quora_kernel.runtime.tables import parse_label, read_by_key
from quora_kernel.settings import ENCODER_PREFIX, VECTOR_FILES, Recipe
from quora_kernel.tasks.thresholds import best_cut
from quora_kernel.workbench.check import checked
from quora_kernel.workbench.competition import (
    Competition,
    cells_for,
    parse_probability,
)
from quora_kernel.workbench.kits import entry_for, is_other_data, kit_for
from quora_kernel.workbench.recipe_text import about, call_arguments, method_modules, settings_block
from quora_kernel.workbench.sampling import lay_out_sample


def read_solution(path: Path) -> tuple[list[str], np.ndarray]:
    truth = read_by_key(path, "qid", "target")
    labels = [parse_label(cell, path, line) for line, (cell,) in truth.values()]
    return list(truth), np.array(labels)


def score_submission(submission: Path, solution: Path) -> dict[str, float]:
    qids, labels = read_solution(solution)
    cells = cells_for(qids, submission, "qid", "prediction")
    flagged = [parse_label(cell, submission, line) for line, (cell,) in cells]
    precision, recall, f1, _ = precision_recall_fscore_support(
        labels, flagged, average="binary", zero_division=0
    )
    return {"f1": f1, "precision": precision, "recall": recall}


def score_probabilities(path: Path, solution: Path) -> dict[str, float]:
    qids, labels = read_solution(solution)
    cells = cells_for(qids, path, "qid", "probability")
    values = [parse_probability(cell, path, line) for line, (cell,) in cells]
    threshold, f1 = best_cut(labels, np.array(values))
    return {"best_threshold": threshold, "best_f1": f1}


def particulars(recipe: Recipe) -> dict[str, Any]:
    slug = recipe.run.competition
    if not is_other_data(recipe.run):
        return {}
    return {"title": slug.replace("-", " ").title() or "Text classification", "slug": slug}


def attachments(recipe: Recipe) -> dict[str, list[str]]:
    if recipe.run.load:
        return {"dataset": ["the saved models' folder"]}
    needed: dict[str, list[str]] = {"dataset": [], "model": []}
    for file in dict.fromkeys(file for method in recipe.methods for file in method.files):
        if file.startswith(ENCODER_PREFIX):
            needed["model"].append(file.removeprefix(ENCODER_PREFIX))
        elif is_other_data(recipe.run):
            needed["dataset"].append(Path(VECTOR_FILES.get(file, file)).name)
    return needed


COMPETITION = Competition(
    title="Quora Insincere Questions Classification",
    slug="quora-insincere-questions-classification",
    recipe=STATS_GRU,
    entry=lambda recipe: f"{entry_for(recipe).__module__}.{entry_for(recipe).__name__}",
    checked=checked,
    handed=lambda recipe: {"kit": kit_for(recipe)},
    columns=("qid prediction", "qid target"),
    sample_rows=60_000,
    lay_out_sample=lay_out_sample,
    score=score_submission,
    project=project,
    about=about,
    method_modules=method_modules,
    setting_lines=settings_block,
    call_arguments=call_arguments,
    attachments=attachments,
    particulars=particulars,
    has_plots=lambda recipe: recipe.run.metric == "f1" and not recipe.run.load,
)
