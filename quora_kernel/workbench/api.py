"""The Python interface, for notebooks and scripts. docs/api.md describes it."""

from quora_kernel.runtime.errors import KernelError
from quora_kernel.tasks.other_data import read_questions
from quora_kernel.workbench.catalogue import load_recipe, run_recipe
from quora_kernel.workbench.check import check_recipe
from quora_kernel.workbench.demo_data import write_demo_data
from quora_kernel.workbench.dry_run import dry_run
from quora_kernel.workbench.estimator import load_model
from quora_kernel.workbench.extras.conversion import convert_notebooks
from quora_kernel.workbench.kernel_files import build, bundle
from quora_kernel.workbench.scoring import score

# Imported on first use, since scikit-learn and matplotlib take as long as torch does.
lazy from quora_kernel.workbench.validation.ablation import ablate
lazy from quora_kernel.workbench.validation.plots import plot_study
lazy from quora_kernel.workbench.validation.report import mistakes
lazy from quora_kernel.workbench.validation.running import cross_validate
lazy from quora_kernel.workbench.validation.saved import open_study

__all__ = [
    "KernelError",
    "ablate",
    "build",
    "bundle",
    "check_recipe",
    "convert_notebooks",
    "cross_validate",
    "dry_run",
    "load_model",
    "load_recipe",
    "mistakes",
    "open_study",
    "plot_study",
    "read_questions",
    "run_recipe",
    "score",
    "write_demo_data",
]
