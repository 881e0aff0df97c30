"""Two classes, scored by F1: the loss, and how probabilities become a submission."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from quora_kernel.runtime.output import write_csv
from quora_kernel.settings import Method, RunSettings
from quora_kernel.tasks.questions import Questions
from quora_kernel.tasks.thresholds import Scored, best_cut, choose_cut, f1, log_loss


class BinaryF1:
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

    def decide(self, run: RunSettings, test: np.ndarray, known: Scored) -> dict[str, Any]:
        cut, remark = choose_cut(run.cut(), test, known)
        return {"threshold": cut, "threshold_remark": remark}

    def held_out_scores(self, known: Scored, decision: dict[str, Any]) -> dict[str, float]:
        labels, probabilities, _ = known
        cut, best = best_cut(labels, probabilities)
        reached = f1(labels, probabilities > decision["threshold"])
        return {"f1": reached, "best_f1": best, "best_threshold": cut}

    def submit(
        self, folder: Path, key: str, ids: Sequence[str], test: np.ndarray, decision: dict[str, Any]
    ) -> dict[str, Any]:
        flagged = (test > decision["threshold"]).astype(int)
        write_csv(folder / "probabilities.csv", {key: ids, "probability": test.tolist()})
        write_csv(folder / "submission.csv", {key: ids, "prediction": flagged.tolist()})
        return {"flagged": int(flagged.sum())}

    def oof_columns(self, questions: Questions, rows: np.ndarray, scores: np.ndarray) -> Any:
        return {"target": questions.labels[rows].tolist(), "probability": scores.tolist()}
