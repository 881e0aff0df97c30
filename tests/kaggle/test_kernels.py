import json
import platform
import subprocess
from pathlib import Path

import nbclient
import nbformat
import pandas as pd
import pytest

from quora_kernel.workbench.api import build, dry_run, init, load_model, load_recipe, score
from tests.extras.inputs import SMALL_PRONOUNS, SMALL_RANKER, write_ai4code, write_gap
from tests.tasks.competitions import QUICK, many_classes, write_competition, write_encoder

pytestmark = pytest.mark.usefixtures("working")

EXAMPLES = Path(__file__).parents[2] / "examples"
SMALL = {"hidden": 16, "batch_size": 32, "learning_rate": 0.01, "epochs": 2, "cores": 1}
NOTHING_TO_COMPILE = SMALL | {"models": 1, "engine": "padded", "fasttext_width": 0}
EXACT = {"precision": "fp32"}
GOOD_F1 = 0.8  # flagging every row scores 0.27


def built(name, settings):
    return build(load_recipe(name, settings=settings), "../dist")


def check_record(record):
    assert record["versions"]["python"] != platform.python_version()
    assert record["gave_up"] == []


def run_script(python, script):
    """As Kaggle does, with no arguments."""
    done = subprocess.run([python, script], capture_output=True, text=True, timeout=600)
    assert done.stderr == ""
    assert done.returncode == 0
    assert "warning" not in done.stdout.lower()
    check_record(json.loads(Path("run.json").read_text()))


def f1_on(quora):
    return score("submission.csv", quora / "solution.csv")["f1"]


@pytest.mark.parametrize("module", ["quora_kernel", "ftfy", "py3langid"])
def test_the_environment_lacks_what_kaggle_lacks(python, module):
    done = subprocess.run([python, "-c", f"import {module}"], capture_output=True, text=True)
    assert f"No module named '{module}'" in done.stderr


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        (None, SMALL | {"models": 2}),
        ("best", SMALL),
        (EXAMPLES / "attentive.py", SMALL | {"models": 1}),
    ],
    ids=["default", "best", "example"],
)
def test_a_recipe(python, quora, name, settings):
    run_script(python, built(name, settings))
    assert f1_on(quora) > GOOD_F1


def test_a_saved_model_predicts_alike_in_an_inference_kernel_and_at_home(python, quora, mount):
    run_script(python, built(None, SMALL | {"models": 1, "engine": "padded", "save": True} | EXACT))
    trained = pd.read_csv("probabilities.csv").probability.to_numpy()
    as_trained = pytest.approx(trained, abs=0.005)  # the saved vectors are in fp16
    model = Path("model").move_into(mount)

    run_script(python, built(None, {"load": "model"} | EXACT))
    assert pd.read_csv("probabilities.csv").probability.to_numpy() == as_trained
    assert f1_on(quora) > GOOD_F1

    texts = pd.read_csv(quora / "test.csv").question_text.tolist()
    at_home = load_model(model, settings={"engine": "padded"} | EXACT)
    assert at_home.predict_proba(texts)[:, 1] == as_trained


def test_another_competition_with_an_attached_encoder(python, mount):
    shares = {"food": 0.3, "sport": 0.3, "art": 0.4}
    data = write_competition(mount / "competitions/topics", many_classes(), shares)
    write_encoder(mount / "models/someone/all-minilm-l6-v2/pytorch/default/1")
    init(data, competition="topics", settings=QUICK)
    run_script(python, build(load_recipe(config="kernel.toml"), "../dist"))
    assert score("submission.csv", data.parent / "solution.csv")["log-loss"] < 0.1


def test_pronouns(python, mount):
    write_gap(mount)
    run_script(python, built("pronouns", SMALL_PRONOUNS | {"int8": True}))
    assert score("submission.csv", mount / "gap-development.tsv")["log_loss"] < 0.3


def test_cell_order(python, mount):
    write_ai4code(mount)
    run_script(python, built("cell-order", SMALL_RANKER))
    assert score("submission.csv", mount / "test_orders.csv")["kendall_tau"] > 0.9


def test_the_default_as_a_notebook(python, quora, tmp_path, monkeypatch):
    spec = tmp_path / "jupyter/kernels/kaggle/kernel.json"
    spec.parent.mkdir(parents=True)
    command = [python, "-m", "ipykernel_launcher", "-f", "{connection_file}"]
    spec.write_text(json.dumps({"argv": command, "display_name": "Kaggle", "language": "python"}))
    monkeypatch.setenv("JUPYTER_PATH", str(tmp_path / "jupyter"))

    script = built(None, SMALL | {"models": 2, "holdout": 0.2})
    notebook = nbformat.read(script.with_suffix(".ipynb"), 4)
    nbclient.execute(notebook, kernel_name="kaggle", timeout=600)

    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert [output.text for output in outputs if output.get("name") == "stderr"] == []
    assert "warning" not in "".join(output.get("text", "") for output in outputs).lower()
    assert "image/png" in outputs[-1].data
    check_record(json.loads(Path("run.json").read_text()))
    assert f1_on(quora) > GOOD_F1


def test_a_dry_run(python, quora, capfd):
    result = dry_run(built(None, NOTHING_TO_COMPILE), quora, python=python)
    assert capfd.readouterr().err == ""
    check_record(result.projection.record)
    assert result.scores["f1"] > GOOD_F1
