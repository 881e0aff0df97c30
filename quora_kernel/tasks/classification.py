"""Any task but Quora's: two classes, many classes or several labels, by any of the metrics."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from quora_kernel.runtime.errors import KernelError
from quora_kernel.runtime.output import write_csv
from quora_kernel.settings import Member, Method, RunSettings
from quora_kernel.tasks.binary import BinaryF1
from quora_kernel.tasks.folds import same_texts
from quora_kernel.tasks.grouped_folds import grouped_folds
from quora_kernel.tasks.labels import meaning_of
from quora_kernel.tasks.metrics import METRICS, columns, mean_log_loss
from quora_kernel.tasks.questions import Questions
from quora_kernel.tasks.thresholds import Scored, steady_cut
from quora_kernel.tasks.tuned_blend import fitted_weights, part_logits, weighted_logits

CUTS = np.linspace(0.05, 0.95, 91)  # that are tried for two classes, by other metrics than F1
SMOOTHING = 0.1  # of the labels among many classes, where only the order of the classes counts


def places_of(header: Sequence[str], classes: Sequence[Any]) -> list[int]:
    """The class that each column is for: `HPL`, or after a common start, `class_2`."""
    number_of = {meaning_of(str(name)): number for number, name in enumerate(classes)}
    for start in range(min(map(len, header))):
        meanings = [meaning_of(name[start:]) for name in header]
        is_common = len({name[:start] for name in header}) == 1
        if is_common and len(meanings) == len(number_of) and set(meanings) == number_of.keys():
            return [number_of[one] for one in meanings]
    raise KernelError(
        f"the metric needs a column for each of {list(classes)!r:.100}, but the submission has "
        f"{list(header)!r:.100}; is it another metric?"
    )


class Classification(BinaryF1):
    def __init__(self, run: RunSettings, classes: Sequence[Any] = (0, 1)) -> None:
        super().__init__(run, classes)
        self.metric = METRICS[run.metric]
        self.has_several = len(run.label_columns()) > 1
        self.has_many = len(classes) > 2 and not self.has_several
        self.outputs = len(classes) if self.has_several or self.has_many else 1

    def check(self, methods: Sequence[Method], questions: Questions) -> None:
        """Before anything trains."""
        run = self.run
        if run.metric != "f1" and not run.cut().guarded:
            raise KernelError('a threshold suits only two classes scored by F1; set it to "tuned"')
        if run.blend == "tuned" and not (run.folds or run.holdout):
            raise KernelError('blend "tuned" needs rows to tune on: set folds, or holdout')
        if self.outputs > 1:
            is_weighted = any(one.positive_weight != 1 for one in methods)
            asked = {
                'the metric "f1"': run.metric == "f1",
                'averaging "rank"': run.averaging == "rank",
                "easy_below": any(one.easy_below for one in methods),
                "positive_weight": is_weighted and self.has_many,
                "positive": run.positive != "",
            }
            for setting in filter(asked.get, asked):
                raise KernelError(f"{setting} suits only two classes, with one label to a text")
            for one in methods:
                if not (one.is_classifier() or one.takes_outputs()):
                    remedy = "give it the parameter `outputs`, and return (rows, outputs)"
                    raise KernelError(
                        f"{one.name} must give {self.outputs} logits a text; {remedy}"
                    )
        no_rows = np.zeros((0, self.outputs) if self.outputs > 1 else 0)
        self.answers(questions.answer_columns, no_rows, 0.5)  # does the sample suit the metric?

    def folds(self, questions: Questions, folds: int, holdout: float) -> np.ndarray:
        if not (folds or holdout) or (self.outputs == 1 and not questions.groups):
            return super().folds(questions, folds, holdout)
        groups = same_texts(questions.texts[: len(questions.labels)])
        if questions.groups:  # a row with no group is one with its equals
            pairs = zip(questions.groups, groups, strict=True)
            names = [name or f"\0{text}" for name, text in pairs]
            groups = np.unique(np.array(names, object), return_inverse=True)[1]
        return grouped_folds(groups, questions.labels, folds, holdout)

    def loss(self, logits: Tensor, labels: Tensor, method: Method) -> Tensor:
        if not self.has_many:
            return super().loss(logits, labels, method)
        smoothing = 0 if self.metric.of_probabilities else SMOOTHING
        return cross_entropy(logits, labels, label_smoothing=smoothing)

    def as_tensor(self, labels: np.ndarray) -> Tensor:
        return torch.from_numpy(labels).long() if self.has_many else super().as_tensor(labels)

    def probabilities(self, logits: Tensor) -> Tensor:
        return logits.softmax(-1) if self.has_many else logits.sigmoid()

    def logits(self, probabilities: Tensor) -> Tensor:
        return probabilities.clamp(min=1e-12).log() if self.has_many else probabilities.logit(1e-7)

    def chosen(self, probabilities: np.ndarray, threshold: Any = 0.5) -> np.ndarray:
        """Each row's class, or its labels."""
        if self.has_many:
            return np.asarray(probabilities.argmax(1))
        return np.asarray(probabilities > np.asarray(threshold)).astype(int)

    def score(self, labels: np.ndarray, probabilities: np.ndarray, threshold: Any = 0.5) -> float:
        if not self.metric.of_probabilities:
            probabilities = self.chosen(probabilities, threshold)
        return self.metric.score(labels, probabilities)

    def threshold_for(self, labels: np.ndarray, probabilities: np.ndarray) -> Any:
        """From held-out rows: a cut, or one for each label. Many classes have none."""
        if self.has_many:
            return None
        if self.run.metric == "f1":
            return steady_cut(Scored(labels, probabilities))
        if self.run.metric != "macro-f1":
            return 0.5
        if self.has_several:
            pairs = zip(labels.T, probabilities.T, strict=True)
            return [steady_cut(Scored(*pair)) if pair[0].any() else 0.5 for pair in pairs]
        return float(max(CUTS, key=lambda cut: self.score(labels, probabilities, cut)))

    def scores(self, labels: np.ndarray, probabilities: np.ndarray) -> dict[str, float]:
        if self.run.metric == "f1":
            return super().scores(labels, probabilities)
        scores = {"loss": mean_log_loss(labels, probabilities)}
        if self.run.metric != "log-loss":
            scores[self.run.metric] = self.score(labels, probabilities)
        return scores

    def tuned_weights(self, labels: np.ndarray, folds: Any) -> dict[str, float]:
        """`folds` has each one's rows, and its models' probabilities for them."""
        if self.run.blend == "fixed":
            return {}
        return fitted_weights(self, [(labels[rows], own) for rows, own in folds])

    def blend(self, predictions: Mapping[Member, np.ndarray], weights: Any) -> np.ndarray:
        if not weights:
            return super().blend(predictions, weights)
        logits = weighted_logits(part_logits(self, predictions), weights)
        return np.asarray(self.probabilities(logits.double()).numpy().round(10))

    def decide(self, test: np.ndarray, known: Scored) -> dict[str, Any]:
        if self.run.metric == "f1":
            return super().decide(test, known)
        is_tuned = known.unseen or self.has_many
        return {
            "threshold": self.threshold_for(known.labels, known.probabilities) if is_tuned else 0.5
        }

    def held_out_scores(self, known: Scored, decision: dict[str, Any]) -> dict[str, float]:
        if self.run.metric == "f1":
            return super().held_out_scores(known, decision)
        return {self.run.metric: self.score(*known[:2], decision["threshold"])}

    def probability_columns(self, probabilities: np.ndarray) -> dict[str, Any]:
        names = map(str, self.classes) if self.outputs > 1 else ["probability"]
        return dict(zip(names, columns(probabilities).tolist(), strict=True))

    def oof_columns(self, labels: np.ndarray, probabilities: np.ndarray) -> dict[str, Any]:
        if self.outputs == 1:
            return super().oof_columns(labels, probabilities)
        if self.has_many:
            truth = {"target": [self.classes[label] for label in labels]}
        else:
            truth = {
                f"target {name}": own for name, own in zip(self.classes, labels.T, strict=True)
            }
        scores = self.probability_columns(probabilities)
        return truth | {f"probability {name}": own for name, own in scores.items()}

    def answers(self, header: Sequence[str], test: np.ndarray, threshold: Any) -> dict[str, Any]:
        """The submission's columns after the id, as `header` names them if there is one."""
        chosen = self.chosen(test, threshold)
        if self.has_several:
            table = test if self.metric.of_probabilities else chosen
        elif len(header) > 1 and not self.metric.of_probabilities:
            table = (chosen[:, None] == np.arange(len(self.classes))).astype(int)
        elif not self.metric.of_probabilities:
            is_named = header or self.has_many
            labels = np.array(self.classes, object)[chosen] if is_named else chosen
            return {header[0] if header else "prediction": labels}
        elif self.has_many:
            table = test
        elif len(header) > 1:
            table = np.column_stack([1 - test, test])
        else:
            return {header[0] if header else "probability": test}
        header = header or list(map(str, self.classes))
        return dict(zip(header, table.T[places_of(header, self.classes)], strict=True))

    def submit(
        self, folder: Path, questions: Questions, test: np.ndarray, decision: dict[str, Any]
    ) -> dict[str, Any]:
        ids = {questions.id_column: questions.test_qids}
        answers = self.answers(questions.answer_columns, test, decision["threshold"])
        write_csv(folder / "probabilities.csv", ids | self.probability_columns(test))
        write_csv(folder / "submission.csv", ids | answers)
        if self.outputs > 1 or self.metric.of_probabilities:
            return {}
        return {"flagged": int(np.sum(test > decision["threshold"]))}
