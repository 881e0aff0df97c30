"""The generated file, run as Kaggle runs it."""

import csv
import re
import shutil
from dataclasses import replace

import nbformat
import numpy as np
import pandas as pd
import pytest
import torch
from nbclient import NotebookClient
from sklearn.metrics import f1_score

from quora_kernel.workbench.api import build, dry_run, load_recipe, run_recipe, score
from quora_kernel.workbench.cli import main
from tests.support import QUICK, SMALL, column, probabilities_in, record_in, run

ODD_QUESTIONS = [
    "",
    "NA",
    "null",
    "???",
    "\U0001f600",
    "\u4e2d\u6587",
    'a "b"\nc',
    "why " * 5000,
    "x" * 50_000,
]


def test_the_script_and_the_package_predict_alike_in_kaggles_layout(own_demo, demo, tmp_path):
    shutil.make_archive(own_demo / "embeddings", "zip", own_demo / "embeddings")
    shutil.rmtree(own_demo / "embeddings")
    with (own_demo / "train.csv").open("a", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(
            (f"odd{number}", text, 0) for number, text in enumerate(ODD_QUESTIONS)
        )
    mounted = tmp_path / "kaggle/input/competitions/quora-insincere-questions-classification"
    shutil.move(own_demo, mounted)
    recipe = load_recipe(settings=SMALL | {"models": 3, "cores": 2})
    working = tmp_path / "kaggle/working"

    done = run(build(recipe, tmp_path / "dist"), None, cwd=working)
    assert (done.returncode, done.stderr) == (0, "")
    assert sorted(path.name for path in working.iterdir()) == [
        "probabilities.csv",
        "run.json",
        "submission.csv",
    ]
    assert column(working / "submission.csv", "qid") == column(demo / "test.csv", "qid")
    assert column(working / "submission.csv", "prediction") == [
        str(int(p > 0.36)) for p in probabilities_in(working)
    ]
    assert score(working / "submission.csv", demo / "solution.csv")["f1"] > 0.8
    record = record_in(working)
    assert (
        record["models_finished"],
        record["threshold"],
        record["device"],
        record["gave_up"],
    ) == (3, 0.36, "cpu", [])
    assert {"train", "predict"} < record["stage_seconds"].keys()

    run_recipe(recipe.changed({"input": str(mounted), "output": str(tmp_path / "package")}))
    assert np.array_equal(probabilities_in(tmp_path / "package"), probabilities_in(working))


def test_a_pasted_cell_ignores_the_names_and_the_arguments_of_its_notebook(demo, tmp_path):
    source = build(load_recipe(settings=QUICK | {"input": str(demo)}), tmp_path).read_text()
    earlier = (
        "%pylab inline\nfrom numpy import *\n"
        "id, max, list, time = 3, 70, [], 0\n__file__ = 'Untitled.py'"
    )
    notebook = nbformat.v4.new_notebook(
        cells=[nbformat.v4.new_code_cell(cell) for cell in (earlier, source)]
    )
    NotebookClient(notebook, resources={"metadata": {"path": tmp_path}}).execute()
    assert score(tmp_path / "submission.csv", demo / "solution.csv")["f1"] > 0.8
    assert "training:" in "".join(output.get("text", "") for output in notebook.cells[1].outputs)


def test_in_the_notebook_an_edited_network_trains_on_a_fresh_clock(demo, tmp_path):
    settings = QUICK | {
        "engine": "ragged",
        "holdout": 0.2,
        "input": str(demo),
        "cache": str(tmp_path / "cache"),
    }
    notebook = nbformat.read(
        build(load_recipe(settings=settings), tmp_path).with_suffix(".ipynb"), 4
    )
    network = next(cell.source for cell in notebook.cells if "class StatsGru" in cell.source)
    last = notebook.cells[-1]
    again = [
        network.replace("return logits.squeeze(1)", "return logits.squeeze(1) - 0.5"),
        last.source,
        "print(results['seconds'])",
    ]
    notebook.cells += [nbformat.v4.new_code_cell(cell) for cell in again]
    NotebookClient(notebook, resources={"metadata": {"path": tmp_path}}).execute()

    first, second = record_in(tmp_path / "earlier-runs/1"), record_in(tmp_path)
    assert not np.allclose(
        probabilities_in(tmp_path / "earlier-runs/1"), probabilities_in(tmp_path), atol=0.01
    )
    assert list((tmp_path / "cache").rglob("*.npy"))
    assert second["stage_seconds"]["start"] < first["seconds"]  # its clock starts with its cell
    assert float(notebook.cells[-1].outputs[0].text) == second["seconds"]
    assert any("image/png" in output.get("data", {}) for output in last.outputs)


def test_a_kernel_that_is_edited_to_count_its_padding_stops_with_the_remedy(kernel, demo, tmp_path):
    edited = tmp_path / "kernel.py"
    padding = "(~batch.padded(states)[1]).sum(1)"
    edited.write_text(kernel.read_text().replace("logits.squeeze(1)", f"logits[:, 0] + {padding}"))
    done = run(edited, demo, cwd=tmp_path / "out")
    assert done.returncode == 1
    assert "depends on the other texts in its batch; use the mask" in done.stderr


def test_a_blend_with_a_holdout_on_odd_questions_and_qids(own_demo, tmp_path):
    qids = ["00001234567890123e45", "007", "=1+1", "a,b", "1.0", "NA", "7", "8", "9"]
    with (own_demo / "test.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(
            [("qid", "question_text"), *zip(qids, ODD_QUESTIONS, strict=True)]
        )
    recipe = load_recipe(
        "lstm-conv+pme-ema",
        settings=QUICK | {"models": 2, "holdout": 0.2, "epochs": 4, "threshold": "rank:0.85"},
    )
    done = run(build(recipe, tmp_path), own_demo, cwd=tmp_path / "out")
    assert "held out: F1" in done.stdout
    assert column(tmp_path / "out/submission.csv", "qid") == qids
    record = record_in(tmp_path / "out")
    assert record["holdout"]["best_f1"] > 0.8
    assert list(record["rows_per_second"]) == ["lstm-conv", "pme-ema"]


def test_a_test_set_of_one_row(own_demo, device, in_process, tmp_path):
    (own_demo / "test.csv").write_text("qid,question_text\n1,Why are cats so dreadful?\n")
    settings = {"models": 2, "device": device, "input": str(own_demo), "output": str(tmp_path)}
    record = run_recipe(load_recipe(settings=QUICK | settings))
    assert (tmp_path / "submission.csv").read_text() == "qid,prediction\n1,1\n"
    assert record["models_finished"] == 2
    assert record["device"] == device


HOOKS = """
def plain(text):
    return text.replace("so", "very")

def asks_why(text):
    return [text.startswith("Why")]

def tripled(logits, labels):
    return 3 * torch.nn.functional.binary_cross_entropy_with_logits(logits, labels)

"""


def with_hooks(code):
    given = "StatsGru, clean=plain, features=asks_why, loss=tripled)"
    return code.replace('"stats-gru", StatsGru)', f'"stats-gru", {given}')


@pytest.mark.parametrize("form", ["script", "notebook"])
def test_clean_features_and_loss_can_be_added_by_editing_a_kernel(form, demo, in_process, tmp_path):
    recipe = load_recipe(settings=QUICK | {"input": str(demo), "output": str(tmp_path / "out")})
    script = build(recipe, tmp_path)
    if form == "script":
        edited = script.read_text().replace("class StatsGru", f"{HOOKS}class StatsGru")
        script.write_text(with_hooks(edited))
        assert run(script, None, cwd=tmp_path / "out").stderr == ""
    else:
        notebook = nbformat.read(script.with_suffix(".ipynb"), 4)
        notebook.cells[-1].source = HOOKS + with_hooks(notebook.cells[-1].source)
        NotebookClient(notebook, resources={"metadata": {"path": tmp_path}}).execute()

    code = {"torch": torch}
    exec(HOOKS, code)
    hooks = {"clean": code["plain"], "features": code["asks_why"], "loss": code["tripled"]}
    at_home = replace(recipe, methods=[replace(recipe.methods[0], **hooks)])
    run_recipe(at_home.changed({"output": str(tmp_path / "home")}))
    assert probabilities_in(tmp_path / "out") == pytest.approx(probabilities_in(tmp_path / "home"))


def test_best_trains_each_of_its_parts(demo, in_process, tmp_path):
    recipe = load_recipe(
        "best", settings=SMALL | {"input": str(demo), "output": str(tmp_path), "epochs": 4}
    )
    record = run_recipe(recipe.changed({"models": len(recipe.methods)}))
    assert list(record["rows_per_second"]) == [method.name for method in recipe.methods]
    assert score(tmp_path / "submission.csv", demo / "solution.csv")["f1"] > 0.85


def test_folds_give_every_row_a_prediction_and_a_tuned_threshold(
    demo, in_process, tmp_path, capsys
):
    settings = {
        "input": str(demo),
        "output": str(tmp_path),
        "folds": 3,
        "models": 3,
        "threshold": "tuned",
    }
    record = run_recipe(load_recipe(settings=QUICK | settings))
    oof = pd.read_csv(tmp_path / "oof.csv", dtype={"qid": str})
    assert list(oof) == ["row", "qid", "fold", "target", "probability"]
    assert (oof.qid.tolist(), set(oof.fold)) == (column(demo / "train.csv", "qid"), {1, 2, 3})
    assert record["out_of_fold"]["f1"] == pytest.approx(
        f1_score(oof.target, oof.probability > record["threshold"])
    )
    assert record["out_of_fold"]["f1"] > 0.8
    assert re.search(
        r"epoch 2 of 2, loss \S+; on fold 3, loss \S+ and best F1 \S+; \S+ s left",
        capsys.readouterr().out,
    )

    record = run_recipe(load_recipe(settings=QUICK | settings | {"models": 2}))
    assert set(column(tmp_path / "oof.csv", "fold")) == {"1", "2"}
    assert record["gave_up"] == [
        "oof.csv lacks the rows of folds [3], which no counted model left out"
    ]


def test_a_rehearsal_projects_and_submits_nothing(demo, tmp_path):
    kernel = build(load_recipe(settings=QUICK | {"rehearse": True}), tmp_path)
    done = run(kernel, demo, "models=6", cwd=tmp_path / "out")
    assert done.returncode == 0
    assert "Projected to 900 training and 300 test rows on 1 CPU core" in done.stdout
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["run.json"]
    assert dry_run(kernel, demo).scores["f1"] > 0.7  # which turns the rehearsal off


def test_a_dry_run_scores_projects_and_fails_over_budget(kernel, demo, tmp_path, capsys):
    edited = tmp_path / "edited.py"
    edited.write_text(
        kernel.read_text().replace('"budget_seconds": 7200.0', '"budget_seconds": 5 * 60')
    )
    sizes = ["--rows", "800", "--train-rows", "900000000"]
    with pytest.raises(SystemExit) as exit_:
        main(["dry-run", "--kernel", str(edited), "--input", str(demo), *sizes])
    assert exit_.value.code == 1
    output = capsys.readouterr().out
    for part in (
        "Trained on 641 rows and scored on 159 (SYNTHETIC",
        "F1 0.",
        "OVER the budget of 300 s",
        "Peak memory",
    ):
        assert part in output


def test_a_dry_run_hides_the_package(kernel, demo, tmp_path, capfd):
    (tmp_path / "leaky.py").write_text(
        kernel.read_text().replace("import csv\n", "import quora_kernel\n")
    )
    with pytest.raises(SystemExit, match="the kernel failed"):
        main(["dry-run", "--kernel", str(tmp_path / "leaky.py"), "--input", str(demo)])
    assert "Kaggle does not have quora_kernel" in capfd.readouterr().err
