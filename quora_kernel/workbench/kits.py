"""Turns a recipe's plain settings into the objects that the pipeline is handed."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from quora_kernel import pipeline
from quora_kernel.engine.cpu.ragged import ragged_engine
from quora_kernel.engine.padded import padded_engine
from quora_kernel.options.base_rate import BaseRate
from quora_kernel.options.cache import Cache
from quora_kernel.options.classifiers import Classifiers
from quora_kernel.options.fasttext import FastText
from quora_kernel.options.narrowing import Narrowing
from quora_kernel.options.pilot import Pilot
from quora_kernel.options.rehearsal import rehearse
from quora_kernel.options.saving import Saving
from quora_kernel.options.synonyms import Synonyms
from quora_kernel.serving import inference
from quora_kernel.settings import Recipe, RunSettings
from quora_kernel.tasks.binary import BinaryF1
from quora_kernel.tasks.other_data import read_other_data
from quora_kernel.tasks.questions import read_quora
from quora_kernel.training.kit import Kit

# In the order in which they must act: PCA narrows fastText's columns too, for one.
OPTIONS = (FastText, Narrowing, Classifiers, Synonyms, BaseRate, Pilot, Saving, Cache)
COLUMN_SETTINGS = ("text_column", "label_column", "id_column", "positive")


def is_other_data(run: RunSettings) -> bool:
    return any(getattr(run, key) != getattr(RunSettings, key) for key in COLUMN_SETTINGS)


def serving_kit() -> Kit:
    """What a saved model needs is not known until its folder is read."""
    return Kit(read_other_data, BinaryF1(), ragged_engine, [FastText(), Narrowing(), Classifiers()])


def kit_for(recipe: Recipe) -> Kit:
    run = recipe.run
    engine = padded_engine if run.engine == "padded" else ragged_engine
    if run.load:
        return replace(serving_kit(), cpu_engine=engine)
    read = read_other_data if run.save or is_other_data(run) else read_quora
    return Kit(read, BinaryF1(), engine, [one() for one in OPTIONS if recipe.has(one.setting)])


def entry_for(recipe: Recipe) -> Callable[[Recipe, float | None, Kit], dict[str, Any]]:
    if recipe.run.load:
        return inference.run_recipe
    return rehearse if recipe.run.rehearse else pipeline.run_recipe
