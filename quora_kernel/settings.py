"""What a recipe is made of. The defaults are those of `stats-gru`."""

import inspect
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

from quora_kernel.runtime.errors import KernelError
from quora_kernel.runtime.options import (
    KernelSettings,
    check_key,
    check_options,
    flatten_keys,
    option,
    option_values,
)

VECTOR_FILES = {
    "glove": "glove.840B.300d/glove.840B.300d.txt",
    "wiki-news": "wiki-news-300d-1M/wiki-news-300d-1M.vec",
    "paragram": "paragram_300_sl999/paragram_300_sl999.txt",
    "google-news": "GoogleNews-vectors-negative300/GoogleNews-vectors-negative300.bin",
}
ENCODER_PREFIX = "hf:"  # in `files`, before the name of an encoder whose word vectors are wanted
LOOK_UP_STEPS = ("exact", "lower", "number", "plain", "any-case", "one-edit")
LONGEST_TEXT = 1000  # tokens; with "auto" for a length, a longer text keeps both of its ends
LENGTH: dict[str, Any] = {"kind": int, "low": 1, "high": LONGEST_TEXT, "also": "auto"}


class Threshold(NamedTuple):
    kind: str  # "probability", "rank", "expected-f1" or "tuned"
    value: float = 0
    guarded: bool = False  # whether the kernel may replace it, if it does not suit the models


def parse_threshold(setting: float | str) -> Threshold:
    text = str(setting).removeprefix("auto:")
    guarded = text != str(setting)
    if setting == "tuned" or text == "expected-f1":
        return Threshold(text, guarded=guarded or text == "tuned")
    number = re.fullmatch(r"(rank:)?(\d*\.?\d+(e-\d+)?)", text)
    if number and 0 < float(number[2]) < 1:
        return Threshold("rank" if number[1] else "probability", float(number[2]), guarded)
    raise KernelError(
        'threshold must be a probability between 0 and 1, a rank such as "rank:0.927" or '
        f'"expected-f1", one of those after "auto:", or "tuned", not {setting!r:.60}'
    )


@dataclass(frozen=True)
class RunSettings(KernelSettings):
    """What holds for the whole run."""

    models: int = option(6, "to average, if the clock allows", low=1, high=1000)
    threshold: float | str = option("auto:0.36", '0.36, "rank:0.9" or "tuned"', object)
    averaging: str = option("mean", "of the models' predictions", choices=("mean", "rank"))
    blend: str = option("fixed", "weights of its parts", choices=("fixed", "tuned"))
    folds: int = option(0, "each model leaves one of this many folds out; 0 for none", high=1000)
    holdout: float = option(0.0, "share of the training rows to keep out and score", high=0.9)
    rehearse: bool = option(False, "only time a few hundred steps, and project the run")
    engine: str = option("auto", "of the RNN", choices=("auto", "ragged", "padded"))
    cores: int = option(0, "CPU cores to use; 0 for all that are allowed", high=1024)
    gpus: int = option(0, "GPUs to share the models among; 0 for all")
    vectors: str = option("", "folder of the vector files; empty if they are with the questions")
    cache: str = option("", "local folder that keeps the word vectors between runs")
    text_column: str = option("question_text", "in the tables")
    label_column: Any = option("target", "or a list, for several labels to a text", object)
    id_column: str = option("qid", "in the tables; other data than Quora's needs none")
    positive: float | str = option("", "the label to flag; empty if labels are 0 and 1", object)
    group_column: str = option("", "rows that share its value share a fold")
    metric: str = option("f1", "", choices=("f1", "macro-f1", "accuracy", "log-loss", "auc"))
    competition: str = option("", "its slug on Kaggle, if it is not Quora's")
    train_file: str = option("", "the table's name, if it is an unusual one")
    test_file: str = option("", "likewise")
    sample_file: str = option("", "likewise, of the sample submission")
    encoding: str = option("utf-8", "of the tables")
    quoted: bool = option(True, "false if the quotes in tab-separated text are its own")
    header: tuple[str, ...] = option((), "the columns' names, if the tables have none", str)
    overflow: bool = option(False, "the text runs on into columns that have no name")
    delimiter: str = option(",", "with header or overflow", choices=tuple(",;\t|"))
    save: bool = option(False, "keep the models in model/, to score other texts with")
    load: str = option("", "folder of saved models to predict with, in place of training")

    def __post_init__(self) -> None:
        super().__post_init__()
        names = self.label_columns()
        if not all(isinstance(one, str) for one in names) or not 0 < len(set(names)) == len(names):
            raise KernelError(f"label_column must be a name, or a list of them, not {names}")
        vars(self)["label_column"] = names if len(names) > 1 else names[0]
        kind = self.cut().kind
        if self.averaging == "rank" and kind == "probability":
            raise KernelError(
                f'threshold {self.threshold} is a probability, but averaging "rank" needs a rank'
            )
        if self.folds == 1 or (self.folds and self.holdout):
            raise KernelError("folds is 0, or 2 and more with no holdout")
        if kind == "tuned" and not (self.folds or self.holdout):
            raise KernelError('threshold "tuned" needs rows to tune on: set folds, or holdout')

    def cut(self) -> Threshold:
        return parse_threshold(self.threshold)

    def label_columns(self) -> tuple[str, ...]:
        given = self.label_column
        return tuple(given) if isinstance(given, list | tuple) else (given,)


@dataclass(frozen=True)
class Method:
    """How one kind of model is made. A blend has several."""

    name: str
    network: Any  # of (embedding width, statistics width, hidden); or a scikit-learn classifier

    epochs: int = option(5, "passes over the training rows", low=1)
    batch_size: int = option(320, "rows in a step", low=2)
    hidden: int = option(128, "width of each direction of the RNN", low=1, high=4096)
    optimizer: str = option("adam", "", choices=("adam", "nadam"))
    learning_rate: float = option(1e-3, "at the start, or at the peak", low=1e-8)
    schedule: str = option("decay", "of the learning rate", choices=("decay", "one-cycle"))
    decay: float = option(0.8, "factor on the learning rate after each epoch", low=0.01, high=1)
    weight_averaging: float = option(0.0, "decay of the weights' moving average", high=0.999)

    train_length: Any = option("auto", 'most tokens in training; "auto" fits 99%', **LENGTH)
    predict_length: Any = option("auto", 'in prediction; "auto" reads a text whole', **LENGTH)
    keep: str = option("end", "part of a longer text", choices=("end", "start", "both"))
    length_percentile: float = option(100.0, "cut a training batch to this", low=1, high=100)
    vocabulary_limit: int = option(0, "keep only this many frequent training words; 0 for all")
    statistics: str = option("all", "of a text", choices=("all", "counts", "none"))
    synonym_rate: float = option(0.0, "share of training words swapped for a neighbour", high=1)

    files: tuple[str, ...] = option(
        ("glove", "wiki-news"), "or paths", str, choices=tuple(VECTOR_FILES), also=r".*[./\\:].*"
    )
    file_weights: tuple[float, ...] = option((), "add the files up; empty to join them", float)
    files_per_model: int = option(0, "give each model another choice of this many; 0 for all")
    look_up: tuple[str, ...] = option(
        ("exact", "any-case", "one-edit"), "", str, choices=LOOK_UP_STEPS
    )
    unknown: str = option("zero", "a missing word's vector", choices=("zero", "noise", "shared"))
    fasttext_width: int = option(64, "of the vectors trained on the texts; 0 for none", high=1000)
    fasttext_epochs: int = option(3, "passes of fastText over all the text", low=1)
    flags: bool = option(True, "add three columns for a word's case, and one for having no vector")
    weight: float = option(1.0, "of this kind of model in a blend", low=1e-6)

    weight_decay: float = option(0.0, "decoupled from the gradient, as in AdamW")
    positive_weight: float = option(1.0, "of a flagged row in the loss", low=1e-3, high=1000)
    epoch_weights: tuple[float, ...] = option((1.0,), "of the last predictions", float, low=1e-6)
    batches: str = option("random", "sorted ones have no padding", choices=("random", "sorted"))
    most_steps: int = option(0, "in an epoch: on more rows than that, batches grow; 0 for no limit")
    easy_below: float = option(0.0, "rows that a pilot puts below this sit epochs out", high=1)
    base_rate_bias: bool = option(False, "start the output's bias at the odds of the classes")
    pca_width: int = option(0, "narrow the embedding to this many principal components")

    clean: Callable[[str], str] | None = None  # before tokens and statistics
    features: Callable[[str], Any] | None = None  # numbers from a text, to join the statistics
    loss: Callable[[Any, Any], Any] | None = None  # of (logits, labels)

    least_length: int = option(55, 'of "auto" in training', low=1, high=LONGEST_TEXT)
    fixed_padding: bool = option(False, "pad to the training length, for a network with no mask")

    def __post_init__(self) -> None:
        check_options(self)
        if self.is_classifier():
            vars(self).update(NOT_FOR_CLASSIFIERS)
        elif not self.files:  # the texts' own vectors are then all that it has
            vars(self)["fasttext_width"] = self.fasttext_width or Method.fasttext_width
            if self.synonym_rate:
                raise KernelError("with no files, synonym_rate must be 0")
        files = list(self.files)
        if len(set(files)) < len(files):
            raise KernelError(f"files must name each file once, not {files}")
        if not (self.look_up and self.epoch_weights):
            raise KernelError("look_up and epoch_weights each need an entry")
        weights = self.file_weights
        if weights and (len(weights) != len(files) or not any(weights)):
            raise KernelError(f"file_weights must be [], or one weight for each of {files}")
        if self.files_per_model > len(files):
            raise KernelError(f"files_per_model is {self.files_per_model}, but files is {files}")
        if self.loss and self.positive_weight != 1:
            raise KernelError(f"positive_weight would have no effect: {self.name} has its own loss")

    def is_classifier(self) -> bool:
        return hasattr(self.network, "fit") and not hasattr(self.network, "forward")

    def takes_outputs(self) -> bool:
        return "outputs" in inspect.signature(self.network).parameters


NOT_FOR_CLASSIFIERS = {
    "epochs": 1,
    "statistics": "none",
    "flags": False,
    "base_rate_bias": False,
    **dict.fromkeys(["files", "file_weights"], ()),
    **dict.fromkeys(["synonym_rate", "easy_below"], 0.0),
    **dict.fromkeys(["files_per_model", "fasttext_width", "pca_width"], 0),
}


@dataclass(frozen=True)
class Member:
    """One model of the ensemble."""

    method: Method = field(hash=False)
    turn: int  # how many models of its method come before it
    number: int  # its place in the ensemble, from 1
    seed: int
    fold: int  # that it leaves out, from 1


@dataclass(frozen=True)
class Recipe:
    kind = "text"

    name: str
    methods: Sequence[Method]
    run: RunSettings = RunSettings()

    def __post_init__(self) -> None:
        methods = (self.methods,) if isinstance(self.methods, Method) else tuple(self.methods)
        vars(self)["methods"] = methods
        names = [method.name for method in methods]
        if not names or len(set(names)) < len(names):
            raise KernelError(f"{self.name} needs methods with a name each, not {names}")

    def has(self, key: str) -> bool:
        """Whether a setting is on, for the run or for any method."""
        if key == "classifier":
            return any(method.is_classifier() for method in self.methods)
        if key == ENCODER_PREFIX:
            return any(file.startswith(key) for method in self.methods for file in method.files)
        return any(getattr(one, key, None) for one in (self.run, *self.methods))

    def members(self) -> list[Member]:
        """Methods take turns and start at different folds, so a run cut short has some of each."""
        folds = self.run.folds or 1
        members: list[Member] = []
        for turn in range(self.run.models):
            for place, method in enumerate(self.methods):
                if turn >= folds and method.is_classifier():
                    continue  # it would come out the same again
                fold = (turn + place * folds // len(self.methods)) % folds + 1
                seed = self.run.seed + len(members)
                members.append(Member(method, turn, len(members) + 1, seed, fold))
        return members[: max(self.run.models, len(self.methods))]  # no part goes without a model

    def settings(self) -> dict[str, Any]:
        """Every setting, in the form that `changed` takes."""
        if len(self.methods) == 1:
            return option_values(self.run) | option_values(self.methods[0])
        return option_values(self.run) | {one.name: option_values(one) for one in self.methods}

    def changed(self, *layers: Mapping[str, Any]) -> Self:
        """A copy with other settings. `epochs` sets every method's, and `pme-ema.epochs` one's.

        Later layers win, and only the end result has to make sense.
        """
        run = option_values(self.run)
        methods = {method.name: option_values(method) for method in self.methods}
        method_keys = list(option_values(self.methods[0]))
        known = [*run, *method_keys, *(f"{name}.{key}" for name in methods for key in method_keys)]
        for layer in map(flatten_keys, layers):
            if layer.get("load") and not run["load"]:
                run["threshold"] = "auto:expected-f1"  # that of training gives way to the saved one
            for key in sorted(layer, key=lambda key: "." in key):
                check_key(key, known)
                if all(f"{name}.{key}" in layer for name in methods):
                    raise KernelError(f"{key} would have no effect, as each part has its own")
                name, _, setting = key.rpartition(".")
                if key in run:
                    run[key] = layer[key]
                else:
                    for own in [methods[name]] if name else methods.values():
                        own[setting] = layer[key]
        changed = [replace(method, **methods[method.name]) for method in self.methods]
        return replace(self, methods=changed, run=replace(self.run, **run))
