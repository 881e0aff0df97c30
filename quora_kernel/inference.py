"""Load the saved models, score the test rows, and cut at the saved threshold. Nothing is trained."""

from pathlib import Path
from typing import Any

from quora_kernel.data.questions import QUORA, read_test
from quora_kernel.runtime.errors import KernelError
from quora_kernel.runtime.inputs import find_input, find_table, input_folders
from quora_kernel.runtime.run import start_run
from quora_kernel.serving.loading import COLUMN_SETTINGS, MACHINE_SETTINGS, load_saved
from quora_kernel.settings import Recipe
from quora_kernel.training.results import write_submission
from quora_kernel.training.thresholds import cut_for, is_automatic


def run_recipe(recipe: Recipe, started: float | None = None) -> dict[str, Any]:
    """Write the submission, and return what run.json holds. The recipe only lends its code."""
    settings, methods = recipe.run, {method.name: method for method in recipe.methods}
    with start_run(recipe, started, "numba", "scipy", "pyarrow") as run:
        if settings.save or not settings.load:
            raise KernelError(
                "this kernel predicts with saved models: load must name their folder, and save be off"
            )
        chosen = {
            key: value
            for key in (*MACHINE_SETTINGS, *COLUMN_SETTINGS)
            if (value := getattr(settings, key)) != getattr(QUORA, key)
        }
        with run.clock.stage("load"):
            folder = find_saved(settings.load, settings.input)
            model = load_saved(folder, lambda name, _: methods.get(name), chosen, run.devices[0])
        with run.clock.stage("read"):
            if not (table := Path(settings.input).expanduser()).is_file():
                table = find_table(
                    find_input(settings.input, [["test.csv", "test.csv.gz", "test.csv.zip"]]),
                    "test",
                )
            texts, ids, id_column = read_test(table, model.recipe.run)
        with run.clock.stage("predict"):
            probabilities = model.predict_proba(texts)[:, 1]
        cut = (
            model.threshold
            if is_automatic(settings.threshold)
            else cut_for(settings.threshold, probabilities)
        )
        decision = write_submission(run, id_column, ids, probabilities, cut)
        run.clock.log(
            f"wrote {run.folder / 'submission.csv'}: {decision['flagged']:,} of {len(ids):,} rows are above {cut:.4f}"
        )
        return run.write_record(
            decision | {"models_used": len(model.models), "test_rows": len(ids)}
        )


def find_saved(load: str, given_input: str) -> Path:
    """The folder `load`; or else one of the input whose path has those names, as a kernel's output is mounted."""
    if (path := Path(load).expanduser()).is_dir():
        return path
    names = set(path.parts) - {path.anchor}
    found = [
        one
        for one, route in input_folders(given_input).items()
        if names <= {*route} and (one / "model.json").exists()
    ]
    if len(found) > 1:
        raise KernelError(f"both {found[0]} and {found[1]} fit; choose with the setting `load`")
    return found[0] if found else path
