"""What a recipe is made of. The defaults are those of `stats-gru`."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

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
LOOK_UP_STEPS = ("exact", "lower", "number", "plain", "any-case", "one-edit")
THRESHOLD = re.compile(r"(auto:)?((rank:)?0?\.\d*[1-9]\d*|expected-f1)|tuned")
LEFT_OUT: list[str] = []  # the larger options that a kernel was built without


@dataclass(frozen=True)
class RunSettings(KernelSettings):
    """What holds for the whole run."""

    models: int = option(6, "how many models to average, if the clock allows", low=1, high=1000)
    threshold: float | str = option(
        "auto:0.36", '0.36, "rank:0.9" or "tuned"; auto: may replace a misfit', object
    )
    averaging: str = option("mean", "of the models' predictions", choices=("mean", "rank"))
    folds: int = option(0, "each model leaves one of this many folds out; 0 for none", high=1000)
    holdout: float = option(0.0, "share of the training rows to keep out and score", high=0.9)
    rehearse: bool = option(False, "only time a few hundred steps and project the run")
    engine: str = option(
        "auto", "how to run the RNN", choices=("auto", "ragged", "padded", "stacked")
    )
    cores: int = option(0, "CPU cores to use; 0 for all that are allowed", high=1024)
    gpus: int = option(0, "GPUs to share the models among; 0 for all")
    vectors: str = option("", "folder of the vector files; empty if they are with the questions")
    cache: str = option("", "local folder that keeps prepared text and vectors between runs")
    text_column: str = option("question_text", "in the tables")
    label_column: str = option("target", "in train.csv")
    id_column: str = option("qid", "in the tables; other data than Quora's needs none")
    positive: float | str = option("", "the label to flag; empty if labels are 0 and 1", object)
    save: bool = option(False, "keep the models in model/, to score other questions with")
    load: str = option("", "folder of saved models to predict with, in place of training")

    def __post_init__(self) -> None:
        super().__post_init__()
        is_probability = isinstance(self.threshold, float) and 0 < self.threshold < 1
        if not (is_probability or THRESHOLD.fullmatch(str(self.threshold))):
            raise KernelError(
                'threshold must be a probability between 0 and 1, a rank such as "rank:0.927" or "expected-f1", '
                f'one of those after "auto:", or "tuned", not {self.threshold!r:.60}'
            )
        if self.averaging == "rank" and not re.search("rank|expected|tuned", str(self.threshold)):
            raise KernelError(
                f'threshold {self.threshold} is a probability, but averaging "rank" needs "rank:0.927"'
            )
        if self.folds == 1 or (self.folds and self.holdout):
            raise KernelError("folds is 0, or 2 and more with no holdout")
        if self.threshold == "tuned" and not (self.folds or self.holdout):
            raise KernelError('threshold "tuned" needs rows to tune on: set folds, or holdout')


@dataclass(frozen=True)
class Method:
    """How one kind of model is made. A blend has several."""

    name: str
    network: Any  # a module's class, of (embedding width, statistics width, hidden); or a scikit-learn classifier

    epochs: int = option(5, "passes over the training rows", low=1)
    batch_size: int = option(320, "rows in a step", low=2)
    hidden: int = option(128, "width of each direction of the RNN", low=1, high=4096)
    optimizer: str = option("adam", "", choices=("adam", "nadam"))
    learning_rate: float = option(1e-3, "at the start, or at the peak", low=1e-8)
    schedule: str = option("decay", "of the learning rate", choices=("decay", "one-cycle"))
    decay: float = option(0.8, "factor on the learning rate after each epoch", low=0.01, high=1)
    weight_averaging: float = option(
        0.0, "decay of the weights' moving average; 0 for none", high=0.999
    )

    train_length: int = option(55, "most tokens of a question in training", low=1, high=1000)
    predict_length: int = option(70, "most tokens of a question in prediction", low=1, high=1000)
    keep: str = option("end", "part of a longer question", choices=("end", "start", "both"))
    length_percentile: float = option(100.0, "cut a training batch to this", low=1, high=100)
    vocabulary_limit: int = option(0, "keep only this many frequent training words; 0 for all")
    statistics: str = option("all", "of a question's text", choices=("all", "counts", "none"))
    synonym_rate: float = option(0.0, "share of training words swapped for a neighbour", high=1)

    files: tuple[str, ...] = option(
        ("glove", "wiki-news"), "or paths", str, choices=tuple(VECTOR_FILES), or_path=True
    )
    file_weights: tuple[float, ...] = option(
        (), "add the files with these weights; empty to join", float
    )
    files_per_model: int = option(0, "give each model another choice of this many files; 0 for all")
    look_up: tuple[str, ...] = option(
        ("exact", "any-case", "one-edit"), "steps, in order", str, choices=LOOK_UP_STEPS
    )
    unknown: str = option("zero", "vector of a word not found", choices=("zero", "noise", "shared"))
    fasttext_width: int = option(
        64, "of the vectors trained on the questions; 0 for none", high=1000
    )
    fasttext_epochs: int = option(3, "passes of fastText over all the text", low=1)
    flags: bool = option(True, "add three columns for a word's case and one for having no vector")
    weight: float = option(1.0, "of this kind of model in a blend", low=1e-6)

    weight_decay: float = option(0.0, "decoupled from the gradient, as in AdamW")
    positive_weight: float = option(
        1.0, "of an insincere question in the loss", low=1e-3, high=1000
    )
    epoch_weights: tuple[float, ...] = option(
        (1.0,), "of the last epochs' predictions", float, low=1e-6
    )
    batches: str = option("random", "sorted ones have no padding", choices=("random", "sorted"))
    most_steps: int = option(0, "in an epoch: on more rows than that, batches grow; 0 for no limit")
    easy_below: float = option(
        0.0, "sincere rows that a pilot puts below this sit epochs out; 0 for none", high=1
    )
    base_rate_bias: bool = option(False, "start the output's bias at the odds of the classes")
    pca_width: int = option(0, "narrow the embedding to this many principal components; 0 not to")

    clean: Callable[[str], str] | None = None  # before tokens and statistics
    features: Callable[[str], Any] | None = (
        None  # numbers from the raw text, to join the statistics
    )
    loss: Callable[[Any, Any], Any] | None = None  # of (logits, labels)

    def __post_init__(self) -> None:
        check_options(self)
        if self.is_classifier():
            vars(self).update(
                epochs=1,
                statistics="none",
                synonym_rate=0.0,
                easy_below=0.0,
                pca_width=0,
                flags=False,
            )
            vars(self).update(files=(), file_weights=(), files_per_model=0, fasttext_width=0)
        elif not self.files and (self.synonym_rate or not self.fasttext_width):
            raise KernelError("with no files, fasttext_width must be above 0, and synonym_rate 0")
        if len(set(self.files)) < len(self.files):
            raise KernelError(f"files must name each file once, not {list(self.files)}")
        if not (self.look_up and self.epoch_weights):
            raise KernelError("look_up and epoch_weights each need an entry")
        if self.file_weights and (
            len(self.file_weights) != len(self.files) or not any(self.file_weights)
        ):
            raise KernelError(
                f"file_weights must be [], or one weight for each of {list(self.files)}"
            )
        if self.files_per_model > len(self.files):
            raise KernelError(
                f"files_per_model is {self.files_per_model}, but files is {list(self.files)}"
            )
        if self.loss and self.positive_weight != 1:
            raise KernelError(
                f"positive_weight would have no effect, as {self.name} has a loss of its own"
            )

    def is_classifier(self) -> bool:
        return hasattr(self.network, "fit") and not hasattr(self.network, "forward")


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
    competition = "quora"

    name: str
    methods: Sequence[Method]
    run: RunSettings = RunSettings()

    def __post_init__(self) -> None:
        methods = (self.methods,) if isinstance(self.methods, Method) else tuple(self.methods)
        object.__setattr__(self, "methods", methods)
        if not 0 < len({method.name for method in methods}) == len(methods):
            raise KernelError(
                f"{self.name} needs methods with a name each, not {[one.name for one in methods]}"
            )
        for part in filter(self.switched_on().__contains__, LEFT_OUT):
            raise KernelError(
                f"this kernel was built without {part}; give that to `quora-kernel build` and rebuild"
            )

    def switched_on(self) -> set[str]:
        parts = (self.run, *self.methods)
        on = {
            key
            for one in parts
            for key, value in vars(one).items()
            if value != getattr(type(one), key, None)
        }
        on |= {"a vector file's path" for one in self.methods if {*one.files} - {*VECTOR_FILES}}
        return (
            on
            | {f"engine={self.run.engine}"}
            | {"a classifier" for one in self.methods if one.is_classifier()}
        )

    def mounts_vectors(self) -> bool:
        return not self.run.vectors and any(
            file in VECTOR_FILES for one in self.methods for file in one.files
        )

    def members(self) -> list[Member]:
        """Methods take turns and start at different folds, so that a run cut short still has some of each."""
        kinds, folds = len(self.methods), self.run.folds or 1
        turns = [(turn, kind) for turn in range(self.run.models) for kind in range(kinds)]
        # A classifier would come out the same again, so it trains only once for each fold.
        turns = [
            one for one in turns if one[0] < folds or not self.methods[one[1]].is_classifier()
        ][: self.run.models]
        return [
            Member(
                self.methods[kind],
                turn,
                at + 1,
                self.run.seed + at,
                (turn + kind * folds // kinds) % folds + 1,
            )
            for at, (turn, kind) in enumerate(turns)
        ]

    def settings(self) -> dict[str, Any]:
        """Every setting, in the form that `changed` takes."""
        if len(self.methods) == 1:
            return option_values(self.run) | option_values(self.methods[0])
        return option_values(self.run) | {
            method.name: option_values(method) for method in self.methods
        }

    def changed(self, *layers: Mapping[str, Any]) -> "Recipe":
        """A copy with other settings. `epochs` sets every method's, and `pme-ema.epochs` one's.

        Later layers win, and only the end result has to make sense.
        """
        run: dict[str, Any] = {}
        methods: dict[str, dict[str, Any]] = {method.name: {} for method in self.methods}
        run_keys, method_keys = list(option_values(self.run)), list(option_values(self.methods[0]))
        known = (
            run_keys + method_keys + [f"{name}.{key}" for name in methods for key in method_keys]
        )
        for layer in layers:
            flat = flatten_keys(layer)
            flat.pop("reproducible", None)  # stored settings may have it, and every run is
            for key, value in sorted(flat.items(), key=lambda item: "." in item[0]):
                check_key(key, known)
                if all(f"{name}.{key}" in flat for name in methods):
                    raise KernelError(
                        f"{key} would have no effect, as each part has its own; change it there"
                    )
                name, _, setting = key.rpartition(".")
                for changes in (
                    [run] if key in run_keys else [methods[name]] if name else methods.values()
                ):
                    changes[setting] = value
        changed = tuple(replace(method, **methods[method.name]) for method in self.methods)
        return replace(self, methods=changed, run=replace(self.run, **run))
