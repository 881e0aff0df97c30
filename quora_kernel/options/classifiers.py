"""A scikit-learn text classifier as a part of a blend. Its whole training counts as one epoch."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from quora_kernel.data.features import Features
from quora_kernel.data.inputs import Fitting, Input
from quora_kernel.data.lexicon import Words
from quora_kernel.data.texts import Texts
from quora_kernel.models.classifiers import probabilities_of, seeded_copy
from quora_kernel.training.fit import Epoch, Fit
from quora_kernel.training.kit import Option
from quora_kernel.training.model import write_checkpoint
from quora_kernel.training.trainer import instants

BETWEEN_TEXTS = b"\xff"  # UTF-8 never has it
CROSS_FITS = 3


@dataclass(frozen=True)
class WholeTexts(Input):
    def transform(self, texts: Texts, words: Words) -> np.ndarray:
        return np.frombuffer(BETWEEN_TEXTS.join(map(str.encode, texts.cleaned)), np.uint8)


def classifier_epochs(fit: Fit, device: str, pacer: object) -> Iterator[Epoch]:
    encoded = np.load(fit.files["texts"]).tobytes().split(BETWEEN_TEXTS)
    labels = fit.labels
    rows = fit.training_rows()
    held_out = fit.held_out()

    def texts_of(rows: np.ndarray) -> list[str]:
        return [encoded[row].decode() for row in rows.tolist()]

    def trained_on(rows: np.ndarray) -> Any:
        classifier = seeded_copy(fit.member.method.network, fit.member.seed)
        return classifier.fit(texts_of(rows), labels[rows])

    def predicted(classifier: Any, rows: np.ndarray) -> np.ndarray:
        return probabilities_of(classifier, texts_of(rows), fit.task.outputs)

    began = instants()
    classifier = trained_on(rows)
    seconds, cpu_seconds = (instants() - began).tolist()
    sample = rows[:: len(rows) // 500 + 1]
    parts = [predicted(classifier, one) for one in (sample, held_out, fit.wanted)]
    seen, own, wanted = parts

    # It knows its training rows by heart, so others must predict those that test the threshold.
    places = np.flatnonzero(fit.wanted < len(labels))
    is_needed = len(places) and not len(held_out) and fit.task.outputs == 1
    if is_needed and np.bincount(labels).min() >= 2 * CROSS_FITS:
        places = places[np.argsort(labels[fit.wanted[places]], kind="stable")]
        splits = math.ceil(CROSS_FITS * len(places) / len(rows))
        for split in range(splits):
            some = places[split::splits]
            other = trained_on(np.setdiff1d(rows, fit.wanted[some]))
            wanted[some] = predicted(other, fit.wanted[some])

    is_sound = all(np.isfinite(part).all() for part in parts)
    loss = fit.task.scores(labels[sample], seen)["loss"] if is_sound else math.nan
    checkpoint = write_checkpoint({"predictor": classifier.state_dict() if fit.run.save else {}})
    predict_seconds = (instants() - began)[0] - seconds
    yield Epoch(checkpoint, loss, 1, own, wanted, seconds, cpu_seconds, predict_seconds)


class Classifiers(Option):
    setting = "classifier"

    def add_inputs(self, features: Features) -> None:
        for member, inputs in features.inputs.items():
            if member.method.is_classifier():
                inputs["texts"] = WholeTexts()

    def plan(self, fits: Sequence[Fit], fitting: Fitting) -> None:
        for fit in fits:
            if not fit.is_network():
                fit.learn = classifier_epochs
