"""The Python interface, for notebooks and scripts. docs/api.md describes it."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from quora_kernel.data.questions import read_questions
from quora_kernel.extras.cell_order.conversion import convert_notebooks
from quora_kernel.runtime.errors import KernelError
from quora_kernel.training.check import check_recipe
from quora_kernel.workbench.catalogue import load_recipe, run_recipe
from quora_kernel.workbench.demo_data import write_demo_data
from quora_kernel.workbench.dry_run import dry_run
from quora_kernel.workbench.kernel_files import build, bundle
from quora_kernel.workbench.predicting import load_model
from quora_kernel.workbench.scoring import score

if TYPE_CHECKING:
    from quora_kernel.workbench.validation.ablation import ablate
    from quora_kernel.workbench.validation.plots import plot_study
    from quora_kernel.workbench.validation.report import mistakes
    from quora_kernel.workbench.validation.running import cross_validate
    from quora_kernel.workbench.validation.saved import open_study

VALIDATION = {
    "ablate": "ablation",
    "cross_validate": "running",
    "mistakes": "report",
    "open_study": "saved",
    "plot_study": "plots",
}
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


def __getattr__(name: str) -> Any:
    """Validation is imported on first use, since scikit-learn and matplotlib take as long as torch does."""
    if name not in VALIDATION:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"quora_kernel.workbench.validation.{VALIDATION[name]}"), name)


def __dir__() -> list[str]:
    return __all__
