import ast
import json
import os
import re
import shutil
import subprocess
import sys

import nbformat
import pytest

from quora_kernel.runtime.errors import KernelError
from quora_kernel.settings import Method, Recipe
from quora_kernel.training.kit import TASK_SETTINGS
from quora_kernel.workbench.api import build, load_recipe, score
from quora_kernel.workbench.catalogue import recipe_names
from quora_kernel.workbench.kernel_text import Kernel
from tests.support import QUICK, ROOT, run

OTHER_DATA = {"positive": "spam", "files": ["a.vec", "b.bin"]}
OPTIONAL = {"synonym_rate": 0.1, "cache": 'caf\xe9 "\n\U0001f600', "rehearse": True}
CODE_OF_OPTIONS = {
    "fasttext_width": "def train_fasttext",
    "pca_width": "class Narrowing",
    "synonym_rate": "class Synonyms",
    "base_rate_bias": "class BaseRate",
    "easy_below": "class Pilot",
    "classifier": "class Classifiers",
    "save": "class Saving",
    "cache": "class Cache",
    "rehearse": "def rehearse",
}


def undefined_names(source):
    command = [sys.executable, "-m", "ruff", "check", "--isolated", "--select=F", "--quiet", "-"]
    return subprocess.run(command, input=source, capture_output=True, text=True).stdout


def settings_in(source):
    written = re.search(r"(?ms)^SETTINGS = (.*?^\})", source)[1]
    return ast.literal_eval(written)


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        *((name, {}) for name in recipe_names()),
        ("pme-ema+lstm-conv", OPTIONAL),
        ("sprint", {"save": True}),
        ("lstm-conv", OTHER_DATA),
    ],
)
def test_a_kernel_is_flat_whole_and_holds_only_its_own_networks_and_options(name, settings):
    recipe = load_recipe(name, settings=settings)
    source = Kernel(recipe).script()
    assert source.isascii()
    assert undefined_names(source) == ""
    assert not re.search(r"\b(base64|exec\(|meta_path|workbench|(from|import) quora_ker)", source)
    shipped = {"StatsGru", "PmeGru", "LstmConv", "LstmGru"}
    networks = {getattr(one.network, "__name__", "") for one in recipe.methods}
    assert shipped & set(re.findall(r"(?m)^class (\w+)", source)) == shipped & networks
    held = {key for key, code in CODE_OF_OPTIONS.items() if code in source}
    assert held == set(filter(recipe.has, CODE_OF_OPTIONS))
    is_general = recipe.run.save or settings is OTHER_DATA or name == "starter"
    assert ("def read_classes" in source) == is_general

    # The kernel's own recipe has the default of every setting.
    bare = Recipe(recipe.name, [Method(one.name, one.network) for one in recipe.methods])
    assert bare.changed(settings_in(source)).settings() == recipe.settings()


def test_the_padded_engine_leaves_out_the_cpus():
    def cpu_modules(**settings):
        source = Kernel(load_recipe(settings=settings)).script()
        return set(re.findall(r"= quora_kernel/engine/cpu/(\w+)\.py =", source))

    assert cpu_modules() == {"simd", "scan", "pooling", "ragged"}
    assert cpu_modules(engine="padded") == {"simd"}  # which fastText is written in
    assert cpu_modules(engine="padded", fasttext_width=0) == set()


def test_the_committed_notebook_is_what_a_build_gives():
    committed = (ROOT / "notebooks/kernel.ipynb").read_text()
    is_current = committed == Kernel(load_recipe()).notebook()
    assert is_current, "run `make notebook`"


def test_an_inference_kernel_is_whole_and_says_that_quora_bars_it():
    kernel = Kernel(load_recipe("best", settings={"load": "model"}))
    assert undefined_names(kernel.script()) == ""
    assert all(
        "Quora's own rules bar" in text[:600] for text in (kernel.script(), kernel.notebook())
    )


def test_the_default_kernel_starts_with_its_method():
    source = Kernel(load_recipe()).script()
    landmarks = [
        "takapt",
        "0.70974",
        "SETTINGS = {",
        "def tokenize",
        "class StatsGru",
        "def train(model",
        "def run_recipe",
        "The machinery =",
    ]
    places = [source.index(one) for one in landmarks]
    assert places == sorted(places)
    assert not re.search(r"def lstm_formula|class Attention|def check_recipe", source)


def test_a_kernel_shows_the_settings_that_apply_to_it_and_no_others():
    recipe = load_recipe()
    assert recipe.settings().keys() - settings_in(Kernel(recipe).settings).keys() == {
        "synonym_rate", "easy_below", "base_rate_bias", "pca_width", "weight", "save", "load",
        "text_column", "label_column", "id_column", "positive", "cache", "rehearse",
        "fixed_padding", *TASK_SETTINGS.split(),
    }  # fmt: skip
    assert "epochs" not in settings_in(Kernel(load_recipe("tfidf")).settings)
    without_files = load_recipe(settings={"files": [], "schedule": "one-cycle"})
    shown = settings_in(Kernel(without_files).settings)
    assert not shown.keys() & {"decay", "file_weights", "look_up", "unknown"}


@pytest.mark.parametrize(("setting", "named"), [("save=true", "save"), ("engine=ragged",) * 2])
def test_switching_on_a_part_that_the_kernel_lacks_says_how_to_rebuild(
    kernel, demo, tmp_path, setting, named
):
    done = run(kernel, demo, setting, cwd=tmp_path / "out")
    assert re.fullmatch(f"error: this kernel was built without {named}; .*build.*\n", done.stderr)


def test_a_build_is_the_same_each_time_and_its_files_agree(tmp_path):
    command = [sys.executable, ROOT / "build_kernel.py", "--output", "1"]
    command += ["--kernel-id", "me/six-grus", "--dataset", "me/words"]
    subprocess.run(command, cwd=tmp_path, env=os.environ | {"PYTHONHASHSEED": "1"}, check=True)
    build(load_recipe(), tmp_path / "2", "me/six-grus", datasets=["me/words"])
    first, second = (
        {path.name: path.read_text("ascii") for path in (tmp_path / one).iterdir()} for one in "12"
    )
    assert first == second
    assert json.loads(first["kernel-metadata.json"]) == {
        "id": "me/six-grus", "title": "six grus", "code_file": "kernel.py", "language": "python",
        "kernel_type": "script", "is_private": True, "enable_internet": False, "enable_gpu": True,
        "machine_shape": "NvidiaTeslaT4", "dataset_sources": ["me/words"],
        "competition_sources": ["quora-insincere-questions-classification"],
    }  # fmt: skip

    notebook = nbformat.reads(first["kernel.ipynb"], 4)
    nbformat.validate(notebook)
    cells = [cell for cell in notebook.cells if cell.cell_type == "code"]
    *shared, _plots, _run = cells
    in_cells = [ast.unparse(node) for cell in shared for node in ast.parse(cell.source).body]
    future, *in_script, _run = map(ast.unparse, ast.parse(first["kernel.py"]).body)
    assert in_script[:2] == ["import time", "STARTED = time.monotonic()"]
    in_cells.remove("import time")
    assert in_cells == [future, *in_script[2:]]


@pytest.mark.parametrize(
    ("wrong", "form"),
    [({"kernel_id": "no-owner"}, "OWNER/SLUG"), ({"models": ["google/bert"]}, "VARIATION/VERSION")],
)
def test_a_wrong_id_writes_nothing(wrong, form, tmp_path):
    with pytest.raises(KernelError, match=form):
        build(load_recipe(), tmp_path, **wrong)
    assert not list(tmp_path.iterdir())


MEAN_LSTM = {
    "models": """
from torch import nn
from quora_kernel.models.lstm import LSTM_CELL
from quora_kernel.models.recurrent import Batch, Recurrent

class MeanLstm(nn.Module):
    def __init__(self, embedding_width, statistics_width, hidden):
        super().__init__()
        self.recurrent = Recurrent(LSTM_CELL, embedding_width, hidden)
        self.head = nn.Linear(2 * hidden, 1)

    def forward(self, batch: Batch):
        return self.head(batch.pool(batch.read(self.recurrent)).mean)[:, 0]
""",
    "recipes": """
from quora_kernel.models.mean_lstm import MeanLstm
from quora_kernel.settings import Method, Recipe, RunSettings

METHOD = Method("mean-lstm", MeanLstm, statistics="none")
MEAN_LSTM = Recipe("mean-lstm", [METHOD], RunSettings(models=4))
""",
}


def test_a_network_and_a_recipe_can_be_added_to_the_package(demo, tmp_path):
    shutil.copytree(ROOT / "quora_kernel", tmp_path / "quora_kernel")
    shutil.copy(ROOT / "build_kernel.py", tmp_path)
    for folder, source in MEAN_LSTM.items():
        (tmp_path / "quora_kernel" / folder / "mean_lstm.py").write_text(source)
    settings = [f"{key}={json.dumps(value)}" for key, value in QUICK.items()]
    subprocess.run(
        [sys.executable, "build_kernel.py", "--recipe", "mean-lstm", "--set", *settings],
        cwd=tmp_path,
        check=True,
    )
    assert run(tmp_path / "dist/kernel.py", demo, "epochs=4", cwd=tmp_path / "out").returncode == 0
    assert score(tmp_path / "out/submission.csv", demo / "solution.csv")["f1"] > 0.8
