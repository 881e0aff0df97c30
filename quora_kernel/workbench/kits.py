"""Turns a recipe's plain settings into the objects that the pipeline is handed."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

from quora_kernel import pipeline
from quora_kernel.engine.cpu.ragged import ragged_engine
from quora_kernel.engine.padded import padded_engine
from quora_kernel.options.base_rate import BaseRate
from quora_kernel.options.cache import Cache
from quora_kernel.options.classifiers import Classifiers
from quora_kernel.options.encoder_vectors import EncoderVectors
from quora_kernel.options.fasttext import FastText
from quora_kernel.options.narrowing import Narrowing
from quora_kernel.options.pilot import Pilot
from quora_kernel.options.rehearsal import rehearse
from quora_kernel.options.saving import Saving
from quora_kernel.options.synonyms import Synonyms
from quora_kernel.serving import inference
from quora_kernel.settings import Recipe, RunSettings
from quora_kernel.tasks.binary import BinaryF1
from quora_kernel.tasks.classification import Classification
from quora_kernel.tasks.other_data import read_other_data
from quora_kernel.tasks.questions import read_quora
from quora_kernel.training.kit import TASK_SETTINGS, Kit

# In the order in which they must act: PCA narrows fastText's columns too, for one.
OPTIONS = (
    EncoderVectors,
    FastText,
    Narrowing,
    Classifiers,
    Synonyms,
    BaseRate,
    Pilot,
    Saving,
    Cache,
)
COLUMN_SETTINGS = ("text_column", "label_column", "id_column", "positive")
FILE_SETTINGS = (
    "train_file",
    "test_file",
    "sample_file",
    "encoding",
    "quoted",
    "header",
    "overflow",
    "delimiter",
)


def has_changed(run: RunSettings, keys: Iterable[str]) -> bool:
    return any(getattr(run, key) != getattr(RunSettings, key) for key in keys)


def is_other_data(run: RunSettings) -> bool:
    return has_changed(run, [*COLUMN_SETTINGS, "competition"])


def serving_kit() -> Kit:
    """What a saved model needs is not known until its folder is read."""
    options = [EncoderVectors(), FastText(), Narrowing(), Classifiers()]
    return Kit(read_other_data, Classification, ragged_engine, options)


def kit_for(recipe: Recipe) -> Kit:
    run = recipe.run
    engine = padded_engine if run.engine == "padded" else ragged_engine
    if run.load:
        return replace(serving_kit(), cpu_engine=engine)
    options = [one() for one in OPTIONS if recipe.has(one.setting)]
    if run.save or has_changed(run, [*COLUMN_SETTINGS, *TASK_SETTINGS.split()]):
        return Kit(read_other_data, Classification, engine, options)
    return Kit(read_quora, BinaryF1, engine, options)


def entry_for(recipe: Recipe) -> Callable[[Recipe, float | None, Kit], dict[str, Any]]:
    if recipe.run.load:
        return inference.run_recipe
    return rehearse if recipe.run.rehearse else pipeline.run_recipe
