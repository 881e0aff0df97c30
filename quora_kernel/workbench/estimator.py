"""`load_model`: a saved model at home, with scikit-learn's interface and with explanations."""

import pickle
import re
from collections.abc import Iterable, Mapping
from functools import partial
from importlib import import_module
from numbers import Real
from pathlib import Path
from typing import Any, NoReturn, Self, cast

import numpy as np
lazy from sklearn.utils import ClassifierTags, InputTags, Tags, TargetTags

from quora_kernel.runtime.clock import Clock
from quora_kernel.runtime.devices import usable_devices
from quora_kernel.runtime.errors import KernelError
from quora_kernel.runtime.options import KernelRecipe, check_key
from quora_kernel.runtime.workers import pickle_job
from quora_kernel.serving.loading import CHOOSABLE_SETTINGS, load_saved
from quora_kernel.serving.model import SavedModel
from quora_kernel.settings import Method, RunSettings
from quora_kernel.tasks.classification import Classification
from quora_kernel.tasks.metrics import accuracy, columns
from quora_kernel.workbench.catalogue import load_recipe
from quora_kernel.workbench.kits import serving_kit

# Saved models call for these by name, so an entry stays for good.
SHIPPED_NETWORKS = {
    "StatsGru": "quora_kernel.models.stats_gru",
    "PmeGru": "quora_kernel.models.pme_gru",
    "LstmConv": "quora_kernel.models.lstm_conv",
    "LstmGru": "quora_kernel.models.lstm_gru",
    "MaxGru": "quora_kernel.models.max_gru",
    "AttentiveLstm": "quora_kernel.models.attentive_lstm",
    "PooledGru": "quora_kernel.models.pooled_gru",
    "TfidfBayes": "quora_kernel.models.naive_bayes",
    "TfidfRegression": "quora_kernel.models.tfidf",
}
# All but spaces and punctuation, since \w lacks the vowel signs of many scripts.
LETTERS = r"[^\s!-/:-@\[-`{-~\u2010-\u2027]+"
EXPLAINED_WORD = re.compile(rf"{LETTERS}(?:['\u2019]{LETTERS})*")
EXPLAINED_AT_EACH_END = 100


def checked_texts(texts: Iterable[str]) -> list[str]:
    if isinstance(texts, str | bytes) or getattr(texts, "ndim", 1) != 1:
        raise KernelError("give a list of texts, or one column of a table")
    texts = list(texts)
    for place, text in enumerate(texts):
        if not isinstance(text, str) or (not text.isascii() and re.search("[\ud800-\udfff]", text)):
            raise KernelError(f"text {place} is not Unicode text: {text!r:.60}")
    return texts


def without(word: str, text: str) -> str:
    pattern = rf"\s?({EXPLAINED_WORD.pattern})"
    return re.sub(pattern, lambda found: "" if found[1] == word else found[0], text).lstrip()


class Estimator:
    """A fitted scikit-learn classifier of texts."""

    def __init__(self, model: SavedModel) -> None:
        self.model = model
        self.recipe = model.recipe
        self.threshold = model.threshold
        self.classes = np.array(model.stored.facts["classes"])  # of two, the second is flagged
        self.task = cast(Classification, model.task)
        self.order = (
            np.arange(len(self.classes)) if self.task.has_several else self.classes.argsort()
        )
        self.classes_ = self.classes[self.order]

    def predict_proba(self, texts: Iterable[str]) -> np.ndarray:
        """(texts, classes), in the order of `classes_`."""
        given = self.model.probabilities(checked_texts(texts))
        return (given if given.ndim > 1 else np.column_stack([1 - given, given]))[:, self.order]

    def predict(self, texts: Iterable[str]) -> np.ndarray:
        """Each text's class; or with several labels to a text, (texts, labels) of 0 and 1."""
        chosen = self.task.chosen(self.model.probabilities(checked_texts(texts)), self.threshold)
        return chosen if self.task.has_several else self.classes.take(chosen)

    def score(self, texts: Iterable[str], labels: Any) -> float:
        """The accuracy, as of any scikit-learn classifier."""
        labels = labels if self.task.has_several else list(labels)
        return accuracy(np.asarray(labels), self.predict(texts))

    def explain(self, text: str) -> list[tuple[str, float]]:
        """Each word, with how much lower the probability would be without it. Largest first.

        Among many classes or labels, it is the probability of the likeliest.
        """
        return self.explanations([text])[0]

    def explanations(self, texts: Iterable[str]) -> list[list[tuple[str, float]]]:
        """`explain` for many texts at once. Of a long one, the words at its two ends are tried."""
        tried = []
        variants = []
        for text in checked_texts(texts):
            found = EXPLAINED_WORD.findall(text)
            ends = found[:EXPLAINED_AT_EACH_END] + found[-EXPLAINED_AT_EACH_END:]
            tried.append(list(dict.fromkeys(ends)))
            variants += [text, *(without(word, text) for word in tried[-1])]
        scores = iter(columns(self.model.probabilities(variants)).T)
        explanations = []
        for words in tried:
            whole = next(scores)
            effects = [(word, float((whole - next(scores))[whole.argmax()])) for word in words]
            explanations.append(sorted(effects, key=lambda pair: -abs(pair[1])))
        return explanations

    def fit(self, texts: object, labels: object) -> NoReturn:
        raise KernelError("a saved model can't train again; wrap it in a FrozenEstimator")

    def __sklearn_clone__(self) -> Self:
        return self

    def __sklearn_tags__(self) -> Tags:
        texts = InputTags(one_d_array=True, two_d_array=False, string=True)
        return Tags("classifier", TargetTags(True), None, ClassifierTags(), input_tags=texts)

    def __reduce__(self) -> tuple[Any, ...]:
        """A user's own code goes by value, since its file is no module that can be imported."""
        model = self.model
        again = partial(SavedModel, model.stored, model.recipe, model.kit, model.device)
        return unpickled, (pickle_job(again),), {"threshold": self.threshold}


def unpickled(job: bytes) -> Estimator:
    return Estimator(pickle.loads(job)())


def load_model(
    folder: str | Path,
    recipe: str | Path | KernelRecipe | None = None,
    settings: Mapping[str, Any] | None = None,
) -> Estimator:
    """What a run with `save` wrote. `recipe` is needed if it had code of your own."""
    given = load_recipe(recipe) if isinstance(recipe, str | Path) else recipe
    own = {method.name: method for method in getattr(given, "methods", ())}

    def code_for(name: str, network: str) -> Method | None:
        if name in own or network not in SHIPPED_NETWORKS:
            return own.get(name)
        return Method(name, getattr(import_module(SHIPPED_NETWORKS[network]), network))

    changes: dict[str, Any] = {
        "encoding": RunSettings.encoding,
        **(settings or {}),
    }  # new files are not the old
    known = [*CHOOSABLE_SETTINGS, "threshold"]
    for key in changes:
        if key in vars(RunSettings()) and key not in known:
            raise KernelError(f"{key} can't change in a saved model; only {', '.join(known)} can")
        check_key(key, known)
    threshold = changes.pop("threshold", None)
    if threshold is not None and not (isinstance(threshold, Real) and 0 < float(threshold) < 1):
        raise KernelError(f"a saved model's threshold is between 0 and 1, not {threshold!r:.40}")
    device = usable_devices(RunSettings(device=changes.get("device", "cpu")), Clock())[0]
    path = Path(folder).expanduser()
    model = load_saved(path, code_for, changes, serving_kit(), device)
    if threshold:
        if model.threshold is None:
            raise KernelError("a threshold does not suit many classes, as the likeliest is chosen")
        model.threshold = float(threshold)
    return Estimator(model)
