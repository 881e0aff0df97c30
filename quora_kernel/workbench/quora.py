"""Quora Insincere Questions Classification, as the workbench sees it."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
lazy from sklearn.metrics import precision_recall_fscore_support

from quora_kernel.data.vector_files import vector_path
from quora_kernel.options.projection import project
from quora_kernel.recipes.stats_gru import STATS_GRU
from quora_kernel.runtime.options import flatten_keys
from quora_kernel.runtime.output import write_csv
from quora_kernel.runtime.tables import parse_label, read_by_key
from quora_kernel.settings import VECTOR_FILES, RunSettings
from quora_kernel.tasks.other_data import read_other_data
from quora_kernel.tasks.thresholds import best_cut
from quora_kernel.training.folds import assign_folds
from quora_kernel.workbench.check import checked
from quora_kernel.workbench.competition import (
    SCORED_SHARE,
    Competition,
    Sample,
    cells_for,
    parse_probability,
)
from quora_kernel.workbench.kits import COLUMN_SETTINGS, entry_for, is_other_data, kit_for
from quora_kernel.workbench.recipe_text import about, call_arguments, method_modules, settings_block

TRAIN_ROWS = 1_306_122
TEST_ROWS = 375_806


def lay_out_sample(
    given_input: str, settings: Mapping[str, Any], rows: int, folder: Path, solution: Path
) -> Sample:
    columns = {key: settings[key] for key in COLUMN_SETTINGS if key in settings}
    recipe = STATS_GRU.changed(columns, {"input": given_input, "files": []})
    questions = read_other_data(recipe, needs_test=False)
    texts = np.array(questions.texts, object)
    labels = questions.labels
    sample = np.sort(np.random.default_rng(0).permutation(len(labels))[: rows or None])
    fold_of = assign_folds(texts[sample].tolist(), labels[sample], holdout=SCORED_SHARE)
    test = sample[fold_of == 1]
    train = np.setdiff1d(sample, test)
    write_csv(folder / "train.csv", {"question_text": texts[train], "target": labels[train]})
    write_csv(folder / "test.csv", {"qid": test, "question_text": texts[test]})
    write_csv(solution, {"qid": test, "target": labels[test]})

    vectors = Path(settings.get("vectors") or questions.folder).expanduser()
    if not vectors.exists():  # it may be a mount of Kaggle's
        vectors = questions.folder
    # It must be timed to its end and from cold, on a sample in Quora's form, in another folder.
    overrides: dict[str, Any] = {"rehearse": False, "cache": "", "vectors": str(vectors.resolve())}
    overrides |= {key: getattr(RunSettings, key) for key in columns}
    for key, files in flatten_keys(settings).items():
        if key.rpartition(".")[2] == "files":
            overrides[key] = [
                one if one in VECTOR_FILES else str(vector_path(vectors, one).resolve())
                for one in files
            ]
    sizes = len(labels), len(questions.test_qids)
    if not is_other_data(recipe.run):
        sizes = TRAIN_ROWS, TEST_ROWS
    return Sample(overrides, *sizes, (questions.folder / "SYNTHETIC.txt").exists())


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


COMPETITION = Competition(
    title="Quora Insincere Questions Classification",
    slug="quora-insincere-questions-classification",
    recipe=STATS_GRU,
    entry=lambda recipe: f"{entry_for(recipe).__module__}.{entry_for(recipe).__name__}",
    checked=checked,
    handed=lambda recipe: {"kit": kit_for(recipe)},
    columns=("qid",),
    sample_rows=60_000,
    lay_out_sample=lay_out_sample,
    score=score_submission,
    project=project,
    about=about,
    method_modules=method_modules,
    setting_lines=settings_block,
    call_arguments=call_arguments,
    attachments=lambda recipe: {"dataset": ["the saved models' folder"]} if recipe.run.load else {},
    has_plots=lambda recipe: not recipe.run.load,
)
