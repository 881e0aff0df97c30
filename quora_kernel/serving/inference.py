"""Load the saved models, score the test rows, and cut at the saved threshold. Nothing trains."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from quora_kernel.runtime.errors import KernelError
from quora_kernel.runtime.inputs import input_folders
from quora_kernel.runtime.run import start_run
from quora_kernel.serving.loading import CHOOSABLE_SETTINGS, load_saved
from quora_kernel.settings import Recipe, RunSettings
from quora_kernel.tasks.other_data import find_data, read_test_rows, table_in
from quora_kernel.tasks.thresholds import cut_for
from quora_kernel.training.kit import Kit


def run_recipe(recipe: Recipe, started: float | None, kit: Kit) -> dict[str, Any]:
    """Write the submission, and return what run.json holds. The recipe only lends its code."""
    settings = recipe.run
    methods = {method.name: method for method in recipe.methods}
    with start_run(recipe, started, "numba", "scipy", "pyarrow") as run:
        if settings.save or not settings.load:
            raise KernelError("this kernel only predicts: load must name a folder, and save be off")
        chosen = {
            key: getattr(settings, key)
            for key in CHOOSABLE_SETTINGS
            if getattr(settings, key) != getattr(RunSettings, key)
        }
        device = run.devices[0]
        with run.clock.stage("load"):
            folder = find_saved(settings.load, settings.input)
            model = load_saved(folder, lambda name, _: methods.get(name), chosen, kit, device)
        with run.clock.stage("read"):
            reading = replace(model.recipe.run, input=settings.input)
            source = find_data(reading, ["test"])
            sample = table_in(source, "sample", reading)
            questions = read_test_rows(table_in(source, "test", reading) or source, sample, reading)
        with run.clock.stage("predict"):
            test = model.probabilities(questions.texts)
        facts = {"threshold": model.threshold}
        if not settings.cut().guarded:
            if test.ndim > 1:
                raise KernelError("a threshold suits only two classes")
            facts["threshold"] = cut_for(settings.cut(), test)
        facts |= model.task.submit(run.folder, questions, test, facts)
        run.clock.log(f"wrote {run.folder / 'submission.csv'}, with {len(test):,} rows")
        return run.write_record(facts | {"models_used": len(model.models), "test_rows": len(test)})


def find_saved(load: str, given_input: str) -> Path:
    """The folder `load`; or else one of the input whose path has those names."""
    path = Path(load).expanduser()
    if path.is_dir():
        return path
    names = set(path.parts) - {path.anchor}
    found = [
        folder
        for folder, route in input_folders(given_input).items()
        if names <= set(route) and (folder / "model.json").exists()
    ]
    if len(found) > 1:
        raise KernelError(f"both {found[0]} and {found[1]} fit; choose with the setting `load`")
    return found[0] if found else path
