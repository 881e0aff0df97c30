"""What the pipeline is handed. It imports none of it, so a kernel has only what it uses."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from quora_kernel.data.features import Features
from quora_kernel.data.inputs import Fitting
from quora_kernel.data.texts import Texts
from quora_kernel.engine.batch import Engine
from quora_kernel.engine.padded import padded_engine
from quora_kernel.runtime.errors import KernelError
from quora_kernel.runtime.run import Run
from quora_kernel.settings import Recipe, RunSettings
from quora_kernel.tasks.binary import BinaryF1
from quora_kernel.tasks.questions import Questions
from quora_kernel.training.fit import Fit

# Each of these needs code that a kernel has only if the setting was on when it was built.
BUILT_SETTINGS = (
    "classifier fasttext_width pca_width synonym_rate easy_below base_rate_bias cache save load "
    "rehearse hf:"
)
TASK_SETTINGS = (
    "positive group_column metric blend competition train_file test_file sample_file encoding "
    "quoted header overflow delimiter"
)


class Option:
    """Something large that a recipe can add. It acts at any of four points of a run."""

    setting = ""  # that switches it on

    def add_inputs(self, features: Features) -> None:
        """Change what the models read. A saved model does this too."""

    def before_fit(self, features: Features, texts: Texts, fitting: Fitting) -> None:
        """Change how the features are fitted."""

    def plan(self, fits: Sequence[Fit], fitting: Fitting) -> None:
        """Change how the models train."""

    def finish(
        self, run: Run, kit: Kit, questions: Questions, fits: Sequence[Fit], decision: Any
    ) -> None:
        """Do more with the models that count."""


@dataclass(frozen=True)
class Kit:
    read: Callable[[Recipe, bool], Questions]  # is told whether test rows are needed
    task: type[BinaryF1]
    cpu_engine: Engine = padded_engine
    options: Sequence[Option] = ()

    def check(self, recipe: Recipe) -> None:
        has = {option.setting for option in self.options}
        lacking = [key for key in BUILT_SETTINGS.split() if recipe.has(key) and key not in has]
        if recipe.run.engine == "ragged" and self.cpu_engine is padded_engine:
            lacking.append("engine=ragged")
        if self.task is BinaryF1:
            usual = vars(RunSettings())
            lacking += [key for key in TASK_SETTINGS.split() if vars(recipe.run)[key] != usual[key]]
        if lacking:
            raise KernelError(
                f"this kernel was built without {lacking[0]}; build it again with that"
            )
