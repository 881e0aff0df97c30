"""Whole runs: from folders as Kaggle mounts them, and on a dry run's sample."""

import re
import shutil

from quora_kernel.workbench.catalogue import competition_named, run_recipe
from quora_kernel.workbench.kernel_files import build
from tests.support import run

LAYOUTS = {
    "current": {
        "competition": "competitions/slug",
        "data set": "datasets/someone/more-data",
        "model": "models/someone/tiny/transformers/default/1",
    },
    "older": {
        "competition": "slug",
        "data set": "more-data",
        "model": "tiny/transformers/default/1",
    },
}


def run_as_on_kaggle(recipe, layout, files, root, monkeypatch):
    """Returns the working folder. A script takes seconds to start, so only the current layout gets one."""
    for part, paths in files.items():
        (folder := root / "input" / LAYOUTS[layout][part]).mkdir(parents=True)
        for path in paths:
            (shutil.copytree if path.is_dir() else shutil.copy)(path, folder / path.name)
    (working := root / "working").mkdir()
    recipe = recipe.changed({"input": "", "output": "."})
    monkeypatch.setenv(
        "OMP_NUM_THREADS", "1"
    )  # more would only wait for each other on a busy machine
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    if layout == "current":
        script = build(recipe, root / "dist")
        assert set(re.findall(r"extras/(\w+)/", script.read_text())) == {
            recipe.name.replace("-", "_")
        }
        done = run(script, None, cwd=working)
        assert (done.returncode, done.stderr) == (0, "")
    else:
        monkeypatch.chdir(working)
        run_recipe(recipe)
    return working


def run_on_sample(recipe, given_input, root):
    """A dry run's steps, without its script. Returns the sample, the scores and run.json."""
    competition, solution = competition_named(recipe.competition), root / "solution.csv"
    (folder := root / "sample").mkdir()
    sample = competition.lay_out_sample(str(given_input), recipe.settings(), 0, folder, solution)
    record = run_recipe(
        recipe.changed(sample.overrides, {"input": str(folder), "output": str(root)})
    )
    return sample, competition.score(root / "submission.csv", solution), record
