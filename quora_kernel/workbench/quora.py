"""Quora Insincere Questions Classification, as the workbench sees it."""

import textwrap
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from quora_kernel.data.questions import find_questions, read_questions
from quora_kernel.data.vector_files import vector_path
from quora_kernel.recipes.stats_gru import STATS_GRU
from quora_kernel.runtime.options import flatten_keys
from quora_kernel.runtime.output import write_csv
from quora_kernel.runtime.tables import parse_label, read_by_key
from quora_kernel.settings import VECTOR_FILES, Method, Recipe, RunSettings
from quora_kernel.training.folds import assign_folds
from quora_kernel.training.projection import project
from quora_kernel.training.thresholds import best_cut, f1, is_automatic
from quora_kernel.workbench.catalogue import origins
from quora_kernel.workbench.competition import (
    SCORED_SHARE,
    Competition,
    Sample,
    SettingLines,
    Spell,
    cells_for,
    parse_probability,
)
from quora_kernel.workbench.kernel_text import literal
from quora_kernel.workbench.user_files import CODE_FIELDS, is_plain_partial

TRAIN_ROWS, TEST_ROWS = 1_306_122, 375_806
SETTING_GROUPS = {
    "The ensemble": "models threshold averaging folds holdout seed weight",
    "Training": "epochs batch_size hidden learning_rate schedule decay optimizer weight_decay positive_weight "
    "weight_averaging epoch_weights batches most_steps easy_below base_rate_bias",
    "Text": "train_length predict_length keep length_percentile vocabulary_limit statistics synonym_rate",
    "The embedding": "files file_weights files_per_model look_up unknown fasttext_width fasttext_epochs flags "
    "pca_width",
    "Other data": "text_column label_column id_column positive",
    "The run": "budget_seconds rehearse save device engine precision cores gpus input output vectors cache",
}
INFERENCE_SETTINGS = "load text_column id_column device precision cores input output"
SCORING = (
    "data.narrowing",
    "data.hooks",
    "data.other_data",
    "training.classifiers",
)  # a saved model may need these
ON_LOADING = "This kernel trains nothing, and predicts with saved models. Quora's own rules bar that from a submission."
# The larger options, with the modules that only they need. A kernel has those that its recipe has switched on.
OPTIONAL_PARTS = {
    "engine=stacked": ("engine.stacked", "training.stacking"),
    "synonym_rate": ("data.synonyms",),
    "easy_below": ("training.pilot", "training.imbalance"),
    "base_rate_bias": ("training.imbalance",),
    "pca_width": ("data.narrowing",),
    "a classifier": ("training.classifiers",),
    "clean": ("data.hooks",),
    "features": ("data.hooks",),
    **dict.fromkeys(
        [*SETTING_GROUPS["Other data"].split(), "a vector file's path"], ("data.other_data",)
    ),
    "save": ("serving.saving", *SCORING),
    "load": ("inference", *SCORING),
}


def pipeline_of(recipe: Recipe) -> str:
    return "quora_kernel.inference" if recipe.run.load else "quora_kernel.pipeline"


def left_out(recipe: Recipe) -> dict[str, list[str]]:
    needed = {module for part in recipe.switched_on() for module in OPTIONAL_PARTS.get(part, ())}
    lacking = {
        part: [one for one in modules if one not in needed]
        for part, modules in OPTIONAL_PARTS.items()
    }
    return {
        part: [f"quora_kernel.{module}" for module in modules]
        for part, modules in lacking.items()
        if modules
    }


def about(recipe: Recipe) -> str:
    """What the docstrings of its parts say, and which of their settings have been changed."""
    found, paragraphs = origins(recipe), []
    for module, _ in found:
        paragraphs += [module.__doc__.strip()] if module.__doc__ else []
    published = {method.name: method for _, one in reversed(found) for method in one.methods}
    changed = {
        key: None
        for method in recipe.methods
        if method.name in published
        for ours, theirs in ((recipe.run, found[0][1].run), (method, published[method.name]))
        for key in " ".join(list(SETTING_GROUPS.values())[:-1]).split()
        if getattr(ours, key, None) != getattr(theirs, key, None)
    }
    paragraphs += [textwrap.fill(f"This kernel has its own {', '.join(changed)}.", 116)] * bool(
        changed
    )
    return "\n\n".join([ON_LOADING] * bool(recipe.run.load) + paragraphs)


def method_modules(recipe: Recipe) -> dict[str, str]:
    networks = {
        getattr(base, "__module__", ""): "The classifier" if one.is_classifier() else "The network"
        for one in recipe.methods
        for base in reversed(getattr(getattr(one.network, "func", one.network), "__mro__", []))
    }
    return {
        "quora_kernel.data.tokens": "Tokens",
        **{
            module: title
            for module, title in networks.items()
            if module.startswith("quora_kernel.models.")
        },
        "*": "",
        "quora_kernel.training.step": "The loss and the step",
        pipeline_of(recipe): "The pipeline",
    }


def settings_block(recipe: Recipe, lines: SettingLines) -> str:
    if recipe.run.load:
        keys = INFERENCE_SETTINGS.split() + ["threshold"] * (not is_automatic(recipe.run.threshold))
        return lines([recipe.run], {"": keys}, " " * 4)
    hidden = {*left_out(recipe), *["weight"] * (len(recipe.methods) == 1)}
    groups = {
        title: [key for key in keys.split() if key not in hidden]
        for title, keys in SETTING_GROUPS.items()
    }
    if len(recipe.methods) == 1:
        return lines(
            [recipe.run, *(one for one in recipe.methods if not one.is_classifier())],
            groups,
            " " * 4,
        )
    parts = {
        one.name: lines([one], {"": ["weight"]} if one.is_classifier() else groups, " " * 8)
        for one in recipe.methods
    }
    return lines([recipe.run], groups, " " * 4) + "".join(
        f"    {literal(name)}: {{\n{own}    }},\n" for name, own in parts.items()
    )


def spell_recipe(recipe: Recipe, spell: Spell) -> str:
    def text(value: object) -> str:
        return literal(value).replace("{", "{{").replace("}", "}}")

    def code(value: Any) -> str:
        if not is_plain_partial(value):
            return spell(value)
        arguments = [
            *map(text, value.args),
            *(f"{key}={text(one)}" for key, one in value.keywords.items()),
        ]
        return f"{spell(partial)}({', '.join([code(value.func), *arguments])})"

    def method(one: Method) -> str:
        hooks = [
            f"{name}={code(getattr(one, name))}" for name in CODE_FIELDS[1:] if getattr(one, name)
        ]
        return f"{spell(Method)}({', '.join([text(one.name), code(one.network), *hooks])})"

    methods = [method(one) for one in recipe.methods]
    listed = (
        methods[0]
        if len(methods) == 1
        else "".join(f"\n        {one}," for one in methods) + "\n    "
    )
    return f"{spell(Recipe)}({text(recipe.name)}, [{listed}])"


def lay_out_sample(
    given_input: str, settings: Mapping[str, Any], rows: int, folder: Path, solution: Path
) -> Sample:
    columns = {
        key: settings[key] for key in SETTING_GROUPS["Other data"].split() if key in settings
    }
    source = find_questions(given_input, vectors=False, test=False).resolve()
    questions = read_questions(source, RunSettings(**columns))
    texts, labels = np.array(questions.texts, object), questions.labels
    sample = np.sort(np.random.default_rng(0).permutation(len(labels))[: rows or None])
    test = sample[assign_folds(texts[sample].tolist(), labels[sample], holdout=SCORED_SHARE) == 1]
    train = np.setdiff1d(sample, test)
    write_csv(
        folder / "train.csv", {"qid": train, "question_text": texts[train], "target": labels[train]}
    )
    write_csv(folder / "test.csv", {"qid": test, "question_text": texts[test]})
    write_csv(solution, {"qid": test, "target": labels[test]})
    own = Path(settings.get("vectors") or source).expanduser()
    vectors = str((own if own.exists() else source).resolve())  # its own may be a mount of Kaggle's
    # It must be timed to its end, and from cold.
    overrides: dict[str, Any] = {"rehearse": False, "cache": "", "vectors": vectors}
    overrides |= {
        key: getattr(RunSettings, key) for key in columns
    }  # the sample is written in Quora's form
    for key, files in flatten_keys(settings).items():  # the kernel runs in another folder
        if key.rpartition(".")[2] == "files" and {*files} - {*VECTOR_FILES}:
            overrides[key] = [
                one if one in VECTOR_FILES else str(vector_path(Path(vectors), one).resolve())
                for one in files
            ]
    is_other_data = RunSettings(**columns) != RunSettings()
    sizes = (len(labels), len(questions.test_qids)) if is_other_data else (TRAIN_ROWS, TEST_ROWS)
    return Sample(overrides, *sizes, (source / "SYNTHETIC.txt").exists())


def read_solution(path: Path) -> tuple[list[str], np.ndarray]:
    truth = read_by_key(path, "qid", "target")
    return list(truth), np.array(
        [parse_label(cell, path, line) for line, (cell,) in truth.values()]
    )


def score_submission(submission: Path, solution: Path) -> dict[str, float]:
    qids, labels = read_solution(solution)
    cells = cells_for(qids, submission, "qid", "prediction")
    flagged = np.array([parse_label(cell, submission, line) for line, (cell,) in cells])
    hits = int(labels @ flagged)
    return {
        "f1": f1(labels, flagged),
        "precision": hits / max(int(flagged.sum()), 1),
        "recall": hits / max(int(labels.sum()), 1),
    }


def score_probabilities(path: Path, solution: Path) -> dict[str, float]:
    qids, labels = read_solution(solution)
    values = [
        parse_probability(cell, path, line)
        for line, (cell,) in cells_for(qids, path, "qid", "probability")
    ]
    return dict(zip(("best_threshold", "best_f1"), best_cut(labels, np.array(values)), strict=True))


COMPETITION = Competition(
    title="Quora Insincere Questions Classification",
    slug="quora-insincere-questions-classification",
    recipe=STATS_GRU,
    entry=lambda recipe: f"{pipeline_of(recipe)}.run_recipe",
    columns=("qid",),
    sample_rows=60_000,
    lay_out_sample=lay_out_sample,
    score=score_submission,
    project=project,
    about=about,
    method_modules=method_modules,
    setting_lines=settings_block,
    spell=spell_recipe,
    left_out=left_out,
    attachments=lambda recipe: {"dataset": ["the saved models' folder"]} if recipe.run.load else {},
    notebook_plots=lambda recipe: (
        "" if recipe.run.load else "quora_kernel.workbench.notebook_plots"
    ),
)
