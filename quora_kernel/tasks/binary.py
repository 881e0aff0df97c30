"""Two classes, scored by F1: the loss, and how probabilities become a submission."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from quora_kernel.runtime.output import write_csv
from quora_kernel.settings import Member, Method, RunSettings
from quora_kernel.tasks.averaging import average
from quora_kernel.tasks.folds import assign_folds
from quora_kernel.tasks.questions import Questions
from quora_kernel.tasks.thresholds import Scored, best_cut, choose_cut, f1, log_loss


class BinaryF1:
    outputs = 1  # logits for each text

    def __init__(self, run: RunSettings, classes: Sequence[Any] = (0, 1)) -> None:
        self.run = run
        self.classes = classes

    def folds(self, questions: Questions, folds: int, holdout: float) -> np.ndarray:
        return assign_folds(questions.texts, questions.labels, folds, holdout)

    def as_tensor(self, labels: np.ndarray) -> Tensor:
        return torch.from_numpy(labels).float()

    def loss(self, logits: Tensor, labels: Tensor, method: Method) -> Tensor:
        weights = 1 + (method.positive_weight - 1) * labels
        return binary_cross_entropy_with_logits(logits, labels, weights)

    def probabilities(self, logits: Tensor) -> Tensor:
        return logits.sigmoid()

    def logits(self, probabilities: Tensor) -> Tensor:
        return probabilities.logit()

    def scores(self, labels: np.ndarray, probabilities: np.ndarray) -> dict[str, float]:
        """Of one model, after an epoch."""
        return {
            "loss": log_loss(labels, probabilities),
            "best F1": best_cut(labels, probabilities)[1],
        }

    def tuned_weights(self, labels: np.ndarray, folds: Any) -> dict[str, float]:
        return {}

    def blend(self, predictions: Mapping[Member, np.ndarray], weights: Any) -> np.ndarray:
        return average(predictions, self.run.averaging)

    def decide(self, test: np.ndarray, known: Scored) -> dict[str, Any]:
        cut, remark = choose_cut(self.run.cut(), test, known)
        return {"threshold": cut, "threshold_remark": remark}

    def held_out_scores(self, known: Scored, decision: dict[str, Any]) -> dict[str, float]:
        labels, probabilities, _ = known
        cut, best = best_cut(labels, probabilities)
        reached = f1(labels, probabilities > decision["threshold"])
        return {"f1": reached, "best_f1": best, "best_threshold": cut}

    def submit(
        self, folder: Path, questions: Questions, test: np.ndarray, decision: dict[str, Any]
    ) -> dict[str, Any]:
        ids = {questions.id_column: questions.test_qids}
        flagged = (test > decision["threshold"]).astype(int)
        write_csv(folder / "probabilities.csv", ids | {"probability": test.tolist()})
        write_csv(folder / "submission.csv", ids | {"prediction": flagged.tolist()})
        return {"flagged": int(flagged.sum())}

    def oof_columns(self, labels: np.ndarray, probabilities: np.ndarray) -> dict[str, Any]:
        return {"target": labels.tolist(), "probability": probabilities.tolist()}
