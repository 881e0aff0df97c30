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
from quora_kernel.workbench.api import build, load_recipe, score
from quora_kernel.workbench.catalogue import recipe_names
from quora_kernel.workbench.kernel_text import Kernel
from tests.support import QUICK, ROOT, run

OPTIONAL = {"engine": "stacked", "synonym_rate": 0.1}
KEPT, OTHER_DATA = {"save": True}, {"positive": "spam", "files": ["a.vec", "b.bin"]}


def undefined_names(source):
    command = [
        sys.executable,
        "-m",
        "ruff",
        "check",
        "--isolated",
        "--select",
        "F",
        "--output-format",
        "concise",
        "-q",
        "-",
    ]
    return subprocess.run(command, input=source, capture_output=True, text=True).stdout


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        *((name, {}) for name in recipe_names()),
        ("pme-ema+lstm-conv", OPTIONAL),
        ("sprint", KEPT),
        ("lstm-conv", OTHER_DATA),
    ],
)
def test_a_kernel_is_flat_whole_and_holds_only_its_own_networks(name, settings):
    recipe = load_recipe(name, settings={"cache": 'caf\xe9 "\n\U0001f600', **settings})
    source = Kernel(recipe).script()
    assert source.isascii()
    assert undefined_names(source) == ""
    assert not re.search(
        r"\b(base64|exec\(|meta_path|workbench|(from|import) quora_kernel)", source
    )
    shipped = {"StatsGru", "PmeGru", "LstmConv", "LstmGru"}
    assert shipped & set(re.findall(r"(?m)^class (\w+)", source)) == shipped & {
        getattr(one.network, "__name__", "") for one in recipe.methods
    }
    assert ["def stacked_steps" in source, "def swap_synonyms" in source] == [
        settings is OPTIONAL
    ] * 2
    assert ["Saver" in source, "def named_label" in source] == [
        settings is KEPT,
        settings in (KEPT, OTHER_DATA),
    ]
    assert ["def pilot_chances" in source, "def principal_axes" in source] == [
        name in ("sprint", "best")
    ] * 2
    written = next(
        node.value for node in ast.parse(source).body if ast.unparse(node).startswith("SETTINGS")
    )
    assert load_recipe(name).changed(ast.literal_eval(written)) == recipe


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
        "def loss_of",
        "def run_recipe",
        "The machinery =",
    ]
    lines = [source[: source.index(one)].count("\n") for one in landmarks]
    assert lines == sorted(lines)
    assert lines[-1] < 400
    assert source.count("\n") <= 3509
    assert not re.search(r"def lstm_formula|class Attention|def check_recipe", source)


def test_every_setting_is_in_the_script_but_those_of_parts_that_it_lacks():
    written = re.findall(r'(?m)^ +"(\w+)": ', Kernel(recipe := load_recipe()).settings)
    assert set(recipe.settings()) - set(written) == {
        "synonym_rate", "easy_below", "base_rate_bias", "pca_width", "weight", "save", "load",
        "text_column", "label_column", "id_column", "positive",
    }  # fmt: skip


def test_switching_on_a_part_that_the_kernel_lacks_says_how_to_rebuild(kernel, demo, tmp_path):
    done = run(kernel, demo, "engine=stacked", cwd=tmp_path / "out")
    assert done.stderr.startswith(
        "error: this kernel was built without engine=stacked; give that to `quora-kernel build`"
    )


def test_a_build_is_the_same_each_time_and_its_files_agree(tmp_path):
    command = [
        sys.executable,
        ROOT / "build_kernel.py",
        "--output",
        "1",
        "--kernel-id",
        "me/six-grus",
        "--dataset",
        "me/words",
    ]
    subprocess.run(command, cwd=tmp_path, env=os.environ | {"PYTHONHASHSEED": "1"}, check=True)
    build(load_recipe(), tmp_path / "2", "me/six-grus", datasets=["me/words"])
    first, second = (
        {path.name: path.read_text("ascii") for path in (tmp_path / one).iterdir()} for one in "12"
    )
    assert first == second
    assert json.loads(first["kernel-metadata.json"]) == {
        "id": "me/six-grus", "title": "six grus", "code_file": "kernel.py", "language": "python",
        "kernel_type": "script", "is_private": True, "enable_internet": False, "enable_gpu": True,
        "machine_shape": "NvidiaTeslaT4", "competition_sources": ["quora-insincere-questions-classification"],
        "dataset_sources": ["me/words"],
    }  # fmt: skip

    notebook = nbformat.reads(first["kernel.ipynb"], 4)
    nbformat.validate(notebook)
    cells = [cell for cell in notebook.cells if cell.cell_type == "code"]
    assert (
        sum(
            len(cell.source.splitlines())
            for cell in cells
            if not cell.metadata.get("_kg_hide-input")
        )
        < 500
    )
    in_cells = [
        ast.unparse(node) for cell in cells[:-2] for node in ast.parse(cell.source).body
    ]  # less plots and run
    in_script = [ast.unparse(node) for node in ast.parse(first["kernel.py"]).body[:-1]]
    early = ["import gc", "import time"]
    assert in_script[1:5] == [*early, "STARTED = time.monotonic()", "gc.set_threshold(1000000)"]
    assert [one for one in in_cells if one not in early] == in_script[:1] + in_script[5:]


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
        self.recurrent, self.head = Recurrent(LSTM_CELL, embedding_width, hidden), nn.Linear(2 * hidden, 1)

    def forward(self, batch: Batch):
        return self.head(batch.pool(batch.read(self.recurrent)).mean)[:, 0]
""",
    "recipes": """
from quora_kernel.models.mean_lstm import MeanLstm
from quora_kernel.settings import Method, Recipe, RunSettings

MEAN_LSTM = Recipe("mean-lstm", (Method("mean-lstm", MeanLstm, statistics="none"),), RunSettings(models=4))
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
