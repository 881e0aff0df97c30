"""A dry run's input: some of the training rows, with a part of them posing as the test rows."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from quora_kernel.data.vector_files import vector_path
from quora_kernel.recipes.tfidf import TFIDF
from quora_kernel.runtime.inputs import find_model
from quora_kernel.runtime.options import flatten_keys
from quora_kernel.runtime.output import write_csv
from quora_kernel.settings import ENCODER_PREFIX, VECTOR_FILES, RunSettings
from quora_kernel.tasks.classification import Classification
from quora_kernel.tasks.other_data import read_other_data
from quora_kernel.tasks.questions import Questions
from quora_kernel.workbench.competition import SCORED_SHARE, Sample
from quora_kernel.workbench.kits import COLUMN_SETTINGS, FILE_SETTINGS, is_other_data

QUORA_ROWS = 1_306_122, 375_806  # to train on, and to predict
READING_SETTINGS = (*COLUMN_SETTINGS, *FILE_SETTINGS, "group_column", "metric", "competition")


def split_sample(questions: Questions, task: Classification, rows: int) -> list[np.ndarray]:
    """Rows to train on, with some of every class, and rows to score."""
    labels = questions.labels
    sample = np.sort(np.random.default_rng(0).permutation(len(labels))[: rows or None])
    some = replace(
        questions,
        texts=[questions.texts[row] for row in sample],
        labels=labels[sample],
        groups=[questions.groups[row] for row in sample] if questions.groups else (),
    )
    is_scored = task.folds(some, 0, SCORED_SHARE) == 1
    train = sample[~is_scored]
    if task.has_many:
        classes, first_rows = np.unique(labels, return_index=True)
        train = np.union1d(train, first_rows[~np.isin(classes, labels[train])])
    return [train, np.setdiff1d(sample, train)]


def vector_settings(settings: Mapping[str, Any], questions: Questions) -> dict[str, Any]:
    """With full paths, as the kernel will run in another folder."""
    vectors = Path(settings.get("vectors") or questions.folder).expanduser()
    if not vectors.exists():  # it may be a mount of Kaggle's
        vectors = questions.folder

    def in_full(file: str) -> str:
        if name := file.partition(ENCODER_PREFIX)[2]:
            return f"{ENCODER_PREFIX}{find_model(name, str(questions.folder))}"
        return file if file in VECTOR_FILES else str(vector_path(vectors, file).resolve())

    lists = {
        key: one for key, one in flatten_keys(settings).items() if key.split(".")[-1] == "files"
    }
    return {"vectors": str(vectors.resolve())} | {key: [*map(in_full, lists[key])] for key in lists}


def lay_out_sample(
    given_input: str, settings: Mapping[str, Any], rows: int, folder: Path, solution: Path
) -> Sample:
    reading = {key: settings[key] for key in READING_SETTINGS if key in settings}
    recipe = TFIDF.changed(reading, {"input": given_input})
    run = recipe.run
    questions = read_other_data(recipe, needs_test=False)
    task = Classification(run, questions.classes)
    train, test = split_sample(questions, task, rows)

    def table(rows: np.ndarray) -> dict[str, Any]:
        labels = questions.labels[rows]
        written = labels.T if task.has_several else [np.array(task.classes, object)[labels]]
        return dict(zip(run.label_columns(), written, strict=True))

    texts = np.array(questions.texts, object)
    groups = {run.group_column: np.array(questions.groups)[train]} if run.group_column else {}
    is_like_quora = run.metric == "f1" and not is_other_data(run)
    ids = {"qid" if is_like_quora else "dry_run_id": test}
    write_csv(folder / "train.csv", {run.text_column: texts[train]} | table(train) | groups)
    write_csv(folder / "test.csv", ids | {run.text_column: texts[test]})
    write_csv(solution, ids | table(test))
    if questions.answer_columns and not is_like_quora:
        zeros = dict.fromkeys(questions.answer_columns, np.zeros_like(test))
        write_csv(folder / "sample_submission.csv", ids | zeros)

    # It must be timed to its end and from cold.
    overrides = {"rehearse": False, "cache": "", "id_column": next(iter(ids))}
    overrides |= {key: getattr(RunSettings, key) for key in FILE_SETTINGS if key in reading}
    sizes = (len(questions.labels), len(questions.test_qids)) if is_other_data(run) else QUORA_ROWS
    is_named = task.outputs == 1 and list(task.classes) != [0, 1]
    return Sample(
        overrides | vector_settings(settings, questions),
        *sizes,
        synthetic=(questions.folder / "SYNTHETIC.txt").exists(),
        positive=str(task.classes[1]) if is_named else "",
    )
