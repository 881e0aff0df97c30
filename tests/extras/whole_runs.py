"""Whole runs: from folders as Kaggle mounts them, and on a dry run's sample."""

import re

from quora_kernel.workbench.catalogue import competition_of, run_recipe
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
    """Returns the working folder. A script is slow to start, so only one layout gets one."""
    for part, paths in files.items():
        folder = root / "input" / LAYOUTS[layout][part]
        folder.mkdir(parents=True)
        for path in paths:
            path.copy_into(folder)
    working = root / "working"
    working.mkdir()
    recipe = recipe.changed({"input": "", "output": "."})
    monkeypatch.setenv("OMP_NUM_THREADS", "1")  # more would wait for each other on a busy machine
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    if layout == "current":
        script = build(recipe, root / "dist")
        bundled = set(re.findall(r"extras/(\w+)/", script.read_text()))
        assert bundled == {recipe.name.replace("-", "_")}
        done = run(script, None, cwd=working)
        assert (done.returncode, done.stderr) == (0, "")
    else:
        monkeypatch.chdir(working)
        run_recipe(recipe)
    return working


def run_on_sample(recipe, given_input, root):
    """A dry run's steps, without its script. Returns the sample, the scores and run.json."""
    competition = competition_of(recipe)
    solution = root / "solution.csv"
    folder = root / "sample"
    folder.mkdir()
    sample = competition.lay_out_sample(str(given_input), recipe.settings(), 0, folder, solution)
    folders = {"input": str(folder), "output": str(root)}
    record = run_recipe(recipe.changed(sample.overrides, folders))
    return sample, competition.score(root / "submission.csv", solution), record
