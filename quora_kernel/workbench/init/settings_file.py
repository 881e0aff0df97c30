"""Works out the settings for some data, says what it found, and writes them down."""

import math
import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import regex
import tomli_w

from quora_kernel.data.tokens import tokenize
from quora_kernel.data.vector_files import read_width, vector_path
from quora_kernel.recipes.starter import ENGLISH_VECTORS, GRU, STARTER
from quora_kernel.runtime.errors import KernelError
from quora_kernel.runtime.options import option_values
from quora_kernel.runtime.tables import parse_number
from quora_kernel.settings import ENCODER_PREFIX, LONGEST_TEXT, VECTOR_FILES, RunSettings
from quora_kernel.tasks.classification import Classification
from quora_kernel.tasks.labels import class_names, meaning_of
from quora_kernel.tasks.other_data import read_header, read_questions
from quora_kernel.tasks.questions import Questions
from quora_kernel.workbench.catalogue import blend, blend_parts, load_recipe
from quora_kernel.workbench.init import columns
from quora_kernel.workbench.init.tables import encoding_of, find_tables, layout_of, read_table
from quora_kernel.workbench.kits import has_changed

MULTILINGUAL_VECTORS = "hf:sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
VECTOR_NAME = regex.compile(r"(?i)(\.vec|\.bin|glove.*\.txt|vector.*\.txt)(\.gz|\.zip)?$")
TOKENS_A_SECOND = 100_000  # that the GRUs train on, on Kaggle's CPU; a GPU does more
LEAST_STEPS = 200  # for a GRU, however few the rows
TRAINING_SHARE = 0.5  # of the budget
REMARKS = {
    "recipe": "quick GRUs and TF-IDF, blended by weights that are tuned out of fold",
    "competition": "its slug: the end of its address on Kaggle",
    "metric": "A GUESS: check it. f1, macro-f1, accuracy, log-loss or auc",
    "positive": "the class that F1 or AUC is about",
    "group_column": "rows that share its value share a fold",
    "quoted": "quotes are part of the texts",
    "header": "the tables have none",
    "overflow": "the text runs on into columns with no name",
    "save": "there are no test rows, so keep the models for `quora-kernel predict`",
    "files": "word vectors",
    "train_length": "tokens; a longer text keeps both ends in training",
    "models": "in all; each part takes the folds in turn",
}


def described(
    source: Path, given: Mapping[str, Any]
) -> tuple[dict[str, Any], list[str], list[str]]:
    """The settings that read the tables; columns that may be groups; and those that go unused."""
    given = {key: value for key, value in given.items() if key in option_values(STARTER.run)}
    tables, found = find_tables(source, replace(STARTER.run, **given))
    settings: dict[str, Any] = found | given
    if "encoding" not in settings:
        settings["encoding"] = encoding_of(list(tables.values()))
    names, layout = layout_of(tables["train"], replace(STARTER.run, **settings))
    settings = layout | settings
    run = replace(STARTER.run, **settings)
    train = read_table(tables["train"], run, list(run.header) or names)
    if train.empty:
        raise KernelError(f"{tables['train']}: there are no rows under the header")
    test = None
    if "test" in tables and not run.header:
        test = read_table(tables["test"], run, layout_of(tables["test"], run)[0])
    sample = pd.DataFrame()
    if path := tables.get("sample"):
        plain = replace(run, header=(), overflow=False)
        sample = read_table(path, plain, read_header(path, run))
    answers = list(sample.columns[1:])

    def settle(key: str, guess: Any) -> Any:
        if key not in settings:
            settings[key] = guess()
        return settings[key]

    text = settle("text_column", lambda: columns.text_column(train, test))
    key = settings.get(
        "id_column", columns.id_column(train if test is None else test, text, sample)
    )
    labels = settle(
        "label_column", lambda: columns.label_columns(train, test, [text, key], answers)
    )
    labels = [labels] if isinstance(labels, str) else labels
    settings["label_column"] = labels if len(labels) > 1 else labels[0]
    if "test" in tables and run.header:  # which columns it has depends on the labels
        unlabelled = [name for name in run.header if name not in labels]
        test = read_table(tables["test"], replace(run, label_column=labels), unlabelled)
        key = columns.id_column(test, text, sample)
    settle("id_column", lambda: key)
    group, suggested = columns.group_columns(train, test, [text, key, *labels])
    settle("group_column", lambda: group)

    written = next((train[name] for name in train if [name] == labels), pd.Series(dtype=str))
    if "label_column" not in given:
        columns.check_not_lists(written)
    classes = class_names(written.tolist())
    is_binary = len(classes) == 2 or "positive" in settings
    metric = settle("metric", lambda: likely_metric(len(labels) > 1, is_binary, sample))
    if len(classes) == 2 and classes.keys() != {0, 1} and metric in ("f1", "auc", "log-loss"):
        settle("positive", lambda: classes[likely_positive(written, answers)])
    if "test" not in tables:
        settle("save", lambda: True)
    used = [text, key, *labels, settings["group_column"]]
    return settings, suggested, [name for name in train if name not in used]


def likely_positive(labels: pd.Series, answers: list[str]) -> Any:
    """The class that the sample's column is named for; or the larger number; or the rarer."""
    common, rare = labels.map(meaning_of).value_counts().index
    for one in (common, rare):
        if [one] == list(map(meaning_of, answers)):
            return one
    return rare if isinstance(common, str) or isinstance(rare, str) else max(common, rare)


def likely_metric(has_several: bool, is_binary: bool, sample: pd.DataFrame) -> str:
    """No file says. But a sample submission shows whether labels or probabilities are wanted."""
    if has_several:
        return "auc"
    if sample.shape[1] > 2:
        return "log-loss"
    if not is_binary:
        return "accuracy"
    has_fractions = not sample.empty and (sample.iloc[:, 1].map(parse_number) % 1 > 0).any()
    return "auc" if has_fractions else "f1"


def word_vectors(source: Path, texts: list[str]) -> list[str]:
    folder = source if source.is_dir() else None
    if folder:
        if (folder / "embeddings.zip").exists() or vector_path(folder, "glove").exists():
            return [name for name in ("glove", "wiki-news") if is_readable(folder, name)]
        paths = sorted(one for pattern in ("*", "*/*") for one in folder.glob(pattern))
        names = [
            one.relative_to(folder).as_posix() for one in paths if VECTOR_NAME.search(one.name)
        ]
        if readable := [name for name in names if is_readable(folder, name)]:
            return readable[:1]
    letters = regex.findall(r"\p{L}", "".join(texts[:: len(texts) // 2000 + 1]))
    is_english = np.mean([letter.isascii() for letter in letters] or [1]) > 0.99
    return [ENGLISH_VECTORS if is_english else MULTILINGUAL_VECTORS]


def is_readable(folder: Path, name: str) -> bool:
    try:
        return read_width(folder, name) > 1
    except KernelError:
        return False


def sized(questions: Questions, run: RunSettings) -> dict[str, Any]:
    """Small data wants many small steps, and large data must fit the clock."""
    rows, outputs = len(questions.labels), len(questions.classes)
    lengths = np.diff(tokenize(questions.texts[: rows : rows // 50_000 + 1]).offsets)
    length = int(np.clip(np.percentile(lengths, 95), GRU.least_length, LONGEST_TEXT))
    hidden = 128 if outputs > 10 else GRU.hidden
    is_one_column = questions.labels.ndim == 1
    epochs = GRU.epochs + (round(math.log2(outputs / 2)) if is_one_column else 0)
    epochs = max(min(epochs, 8), min(math.ceil(LEAST_STEPS * GRU.batch_size / rows), 20))
    folds = run.folds or STARTER.run.folds
    if is_one_column and outputs == 2:  # each fold needs both classes
        folds = int(np.clip(np.bincount(questions.labels).min(), 2, folds))
    seconds = rows * lengths.clip(max=length).mean() / TOKENS_A_SECOND * hidden / GRU.hidden
    affordable = TRAINING_SHARE * run.budget_seconds / seconds  # passes over all the rows
    if epochs * (folds - 1) > affordable:
        epochs = max(min(epochs, 2), int(affordable / (folds - 1)))
        folds = int(np.clip(affordable / epochs + 1, 2, folds))
    models = folds * len(STARTER.methods)
    return {
        "train_length": length,
        "hidden": hidden,
        "epochs": epochs,
        "folds": folds,
        "models": models,
    }


def as_toml(settings: Mapping[str, Any], suggested_groups: list[str]) -> str:
    lines = ["# Build with: quora-kernel build --config THIS_FILE"]
    for key, value in settings.items():
        if isinstance(value, list):
            value_text = f"[{', '.join(tomli_w.dumps({'x': one})[4:].strip() for one in value)}]"
        else:
            value_text = tomli_w.dumps({"x": value})[4:].strip()
        lines.append(f"{key} = {value_text}" + (f"  # {REMARKS[key]}" if key in REMARKS else ""))
    for name in suggested_groups[:1]:
        lines.append(
            f"# {tomli_w.dumps({'group_column': name}).strip()}  # {REMARKS['group_column']}"
        )
    return "\n".join([*lines, ""])


def init(
    data: str | Path,
    output: str | Path = "kernel.toml",
    competition: str = "",
    settings: Mapping[str, Any] | None = None,
) -> str:
    """Write a settings file for a competition's folder, or for one labelled table.

    `settings` decide where they are given. Returns what was found, in words.
    """
    source, output, given = Path(data).expanduser(), Path(output).expanduser(), dict(settings or {})
    if os.path.lexists(output):
        raise KernelError(f"{output} exists already; remove it, or name another with --output")
    name = given.pop("recipe", STARTER.name)
    load_recipe(name, settings=given)  # a misspelt setting shows before any work
    found, suggested_groups, unused = described(source, given)
    found = {key: found[key] for key in option_values(STARTER.run) if key in found}
    run = replace(STARTER.run, **found)
    questions = read_questions(source, run)
    changed = {key: one for key, one in found.items() if has_changed(run, [key]) or key in given}
    chosen: dict[str, Any] = {"competition": competition, "metric": run.metric} | changed
    chosen["files"] = word_vectors(source, questions.texts)
    chosen |= sized(questions, run) if name == STARTER.name else {}
    if "folds" in given and name == STARTER.name:
        chosen["models"] = max(given["folds"], 1) * len(STARTER.methods)
    chosen |= given
    recipe = blend(blend_parts(name)).changed(chosen)
    task = Classification(recipe.run, questions.classes)
    task.check(recipe.methods, questions)
    task.folds(questions, recipe.run.folds, recipe.run.holdout)
    output.parent.mkdir(parents=True, exist_ok=True)
    with output.open("x", encoding="utf-8") as file:
        file.write(as_toml({"recipe": name} | chosen, suggested_groups))
    return summary(questions, task, chosen, unused, output)


def summary(
    questions: Questions,
    task: Classification,
    chosen: dict[str, Any],
    unused: list[str],
    output: Path,
) -> str:
    run, count = task.run, len(questions.classes)
    kind = f"{count} labels to a text" if task.has_several else f"{count:,} classes"
    answers = ", ".join([questions.id_column, *questions.answer_columns])
    lines = [
        f"Rows: {len(questions.labels):,} to train on, {len(questions.test_qids):,} to predict.",
        f"Text: {run.text_column}, in {run.encoding}. Id: {run.id_column or 'none'}.",
        f"Task: {kind}, from {', '.join(run.label_columns())}.",
        f"Metric: {run.metric}. No file says which it is, so check the competition's page.",
    ]
    if unused:
        lines.append(f"Columns that are not used: {', '.join(unused):.200}.")
    if run.positive != "":
        lines.append(f"Positive class: {run.positive}. That is a guess too, so check it.")
    if run.group_column:
        lines.append(f"Groups: rows that share a {run.group_column} share a fold.")
    if questions.answer_columns:
        lines.append(f"Submission: {answers:.200}.")
    for file in chosen["files"]:
        if file.startswith(ENCODER_PREFIX):
            name = file.removeprefix(ENCODER_PREFIX)
            lines.append(f"Word vectors: from {name}. On Kaggle, attach that model.")
        else:
            lines.append(f"Word vectors: {VECTOR_FILES.get(file, file)}.")
    if not chosen["competition"]:
        lines.append("Set `competition`, so that the kernel's metadata attaches its data.")
    return "\n".join([*lines, f"Wrote {output}. Next: quora-kernel build --config {output}"])
