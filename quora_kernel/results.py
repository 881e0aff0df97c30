"""What a run leaves behind: submission.csv, probabilities.csv and run.json."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from quora_kernel.data.questions import Questions
from quora_kernel.runtime.devices import library_versions
from quora_kernel.runtime.errors import KernelError
from quora_kernel.runtime.output import write_csv, write_json
from quora_kernel.settings import Member, Recipe
from quora_kernel.training.averaging import average
from quora_kernel.training.ensemble import Ensemble
from quora_kernel.training.projection import project
from quora_kernel.training.thresholds import cut_for, scores_at

LIBRARIES = ("torch", "numpy", "numba", "scipy", "pyarrow", "gensim", "joblib")


class Results:
    def __init__(self, recipe: Recipe, questions: Questions, ensemble: Ensemble) -> None:
        self.recipe, self.ensemble = recipe, ensemble
        self.folder = Path(recipe.run.output).expanduser()
        self.qids, self.labels = questions.test_qids, questions.labels
        self.decision: dict[str, Any] = {"threshold": None, "models_used": 0}
        self.versions = library_versions(*LIBRARIES)

    def write_submission(self, predictions: Mapping[Member, np.ndarray]) -> None:
        if not predictions:  # every model that had predicted has diverged since
            self.decision = {"threshold": None, "models_used": 0}
            for name in ("submission.csv", "probabilities.csv"):
                (self.folder / name).unlink(missing_ok=True)
            return
        run, rows = self.recipe.run, len(self.qids)
        probabilities = average({member: values[:rows] for member, values in predictions.items()}, run.averaging)
        cut = cut_for(run.threshold, probabilities)
        self.decision = {"threshold": cut, "models_used": len(predictions), "flagged": int(np.sum(probabilities > cut))}
        if run.holdout:
            held_out = average({member: values[rows:] for member, values in predictions.items()}, run.averaging)
            labels = self.labels[self.ensemble.task.predict_rows[rows:]]
            self.decision["holdout"] = scores_at(labels, held_out, cut_for(run.threshold, held_out))
        write_csv(self.folder / "probabilities.csv", {"qid": self.qids, "probability": probabilities.tolist()})
        write_csv(
            self.folder / "submission.csv", {"qid": self.qids, "prediction": (1 * (probabilities > cut)).tolist()}
        )
        self.write_record()

    def write_record(self) -> dict[str, Any]:
        ensemble, clock = self.ensemble, self.ensemble.clock
        record = {
            "recipe": self.recipe.name,
            **self.decision,
            "models_finished": 0 if self.recipe.run.rehearse else ensemble.finished(),
            "gave_up": ensemble.gave_up,
            "device": ensemble.hardware.device,
            "hardware": ensemble.hardware.describe(),
            "train_rows": len(self.labels),
            "test_rows": len(self.qids),
            **clock.record(),
            "fasttext_pass_seconds": round(clock.background_seconds, 3),
            "warm_up_seconds": round(ensemble.warm_up_seconds, 3),
            "workers": ensemble.workers,
            "models_at_once": sum(len(team.members) for team in ensemble.teams[: ensemble.workers]),
            "rows_per_second": ensemble.rates.summary(),
            "settings": self.recipe.settings(),
            "versions": self.versions,
        }
        write_json(self.folder / "run.json", record)
        return record

    def conclude(self) -> dict[str, Any]:
        """Write run.json for the last time, and say how the run went."""
        record, clock = self.write_record(), self.ensemble.clock
        if not self.ensemble.predictions():
            raise KernelError(f"no model was trained, so there is no submission: {self.ensemble.gave_up[0]}")
        if self.recipe.run.rehearse:
            clock.log("rehearsed; there is no submission")
            print(project(record, record["train_rows"], record["test_rows"], clock.budget_seconds).table())
        else:
            clock.log(self.summary())
        return record

    def summary(self) -> str:
        decision = self.decision
        text = (
            f"wrote {self.folder / 'submission.csv'} from {decision['models_used']} of {self.recipe.run.models} "
            f"models: {decision['flagged']:,} of {len(self.qids):,} rows are above {decision['threshold']:.4f}"
        )
        if held_out := decision.get("holdout"):
            text += "\nheld out: F1 {f1:.4f}; the best threshold, {best_threshold:.4f}, gives {best_f1:.4f}".format(
                **held_out
            )
        return text
