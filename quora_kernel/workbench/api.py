"""The Python interface, for notebooks and scripts. docs/api.md describes it.

Each part is imported on first use, since torch, scikit-learn and matplotlib take seconds.
"""

from quora_kernel.runtime.errors import KernelError
lazy from quora_kernel.tasks.other_data import read_questions
lazy from quora_kernel.workbench.catalogue import load_recipe, run_recipe
lazy from quora_kernel.workbench.check import check_recipe
lazy from quora_kernel.workbench.demo_data import write_demo_data
lazy from quora_kernel.workbench.dry_run import dry_run
lazy from quora_kernel.workbench.estimator import load_model
lazy from quora_kernel.workbench.extras.conversion import convert_notebooks
lazy from quora_kernel.workbench.init.settings_file import init
lazy from quora_kernel.workbench.kernel_files import build, bundle
lazy from quora_kernel.workbench.scoring import score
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
    "init",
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
