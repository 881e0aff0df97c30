"""The generated file, run as Kaggle runs it."""

import csv
import shutil

import nbformat
import numpy as np
import pytest
from nbclient import NotebookClient

from quora_kernel.pipeline import run_recipe
from quora_kernel.workbench.catalogue import load_recipe
from quora_kernel.workbench.cli import main
from quora_kernel.workbench.kernel_files import build
from quora_kernel.workbench.scoring import score
from tests.support import QUICK, SMALL, column, probabilities_in, record_in, run

ODD_QUESTIONS = ["", "NA", "null", "???", "\U0001f600", "\u4e2d\u6587", 'a "b"\nc', "why " * 5000, "x" * 50_000]


def test_the_script_and_the_package_predict_alike_in_kaggles_layout(own_demo, demo, tmp_path):
    shutil.make_archive(own_demo / "embeddings", "zip", own_demo / "embeddings")
    shutil.rmtree(own_demo / "embeddings")
    with (own_demo / "train.csv").open("a", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows((f"odd{number}", text, 0) for number, text in enumerate(ODD_QUESTIONS))
    mounted = tmp_path / "kaggle/input/competitions/quora-insincere-questions-classification"
    shutil.move(own_demo, mounted)
    recipe, working = load_recipe(settings=SMALL | {"models": 3, "cores": 2}), tmp_path / "kaggle/working"

    done = run(build(recipe, tmp_path / "dist"), None, cwd=working)
    assert (done.returncode, done.stderr) == (0, "")
    assert sorted(path.name for path in working.iterdir()) == ["probabilities.csv", "run.json", "submission.csv"]
    assert column(working / "submission.csv", "qid") == column(demo / "test.csv", "qid")
    assert column(working / "submission.csv", "prediction") == [str(int(p > 0.36)) for p in probabilities_in(working)]
    assert score(working / "submission.csv", demo / "solution.csv")["f1"] > 0.8
    record = record_in(working)
    assert (record["models_finished"], record["threshold"], record["device"], record["gave_up"]) == (3, 0.36, "cpu", [])
    assert {"train", "predict"} < record["stage_seconds"].keys()

    run_recipe(recipe.changed({"input": str(mounted), "output": str(tmp_path / "package")}))
    assert np.array_equal(probabilities_in(tmp_path / "package"), probabilities_in(working))


def test_a_cell_runs_twice_and_an_edit_takes_effect(demo, tmp_path):
    settings = QUICK | {"engine": "ragged", "fasttext_width": 8, "input": str(demo), "cache": str(tmp_path / "cache")}
    source = build(load_recipe(settings=settings), tmp_path).read_text()
    edited = source.replace('"threshold": 0.36', '"threshold": 0.5').replace('"epochs": 2', '"epochs": 1')
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(cell) for cell in (source, edited)])
    NotebookClient(notebook, resources={"metadata": {"path": tmp_path}}).execute()

    first, second = record_in(tmp_path / "earlier-runs/1"), record_in(tmp_path)
    assert [(one["threshold"], one["settings"]["epochs"]) for one in (first, second)] == [(0.36, 2), (0.5, 1)]
    assert not np.allclose(probabilities_in(tmp_path / "earlier-runs/1"), probabilities_in(tmp_path))
    assert ["vectors" in one["stage_seconds"] for one in (first, second)] == [True, False]  # from the cache
    assert "training:" in "".join(output.get("text", "") for output in notebook.cells[0].outputs)


def test_a_blend_with_a_holdout_on_odd_questions_and_qids(own_demo, tmp_path):
    qids = ["00001234567890123e45", "007", "=1+1", "a,b", "1.0", "NA", "7", "8", "9"]
    with (own_demo / "test.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([("qid", "question_text"), *zip(qids, ODD_QUESTIONS, strict=True)])
    recipe = load_recipe(
        "lstm-conv+pme-ema", settings=QUICK | {"models": 2, "holdout": 0.2, "epochs": 4, "threshold": "rank:0.85"}
    )
    done = run(build(recipe, tmp_path), own_demo, cwd=tmp_path / "out")
    assert "held out: F1" in done.stdout
    assert column(tmp_path / "out/submission.csv", "qid") == qids
    record = record_in(tmp_path / "out")
    assert record["holdout"]["best_f1"] > 0.8
    assert list(record["rows_per_second"]) == ["lstm-conv", "pme-ema"]


def test_a_test_set_of_one_row_on_the_stacked_engine(kernel, own_demo, device, tmp_path):
    (own_demo / "test.csv").write_text("qid,question_text\n1,Why are cats so dreadful?\n")
    done = run(kernel, own_demo, "engine=stacked", "models=2", f"device={device}", cwd=tmp_path / "out")
    # Which engine is the faster depends on the machine; any other verdict is a fault.
    assert "passed its check" in done.stdout or "times as long" in done.stdout
    assert (tmp_path / "out/submission.csv").read_text() == "qid,prediction\n1,1\n"
    assert (record_in(tmp_path / "out")["models_finished"], record_in(tmp_path / "out")["device"]) == (2, device)


def test_a_rehearsal_projects_and_submits_nothing(kernel, demo, tmp_path):
    done = run(kernel, demo, "rehearse=true", "models=6", cwd=tmp_path / "out")
    assert done.returncode == 0
    assert "Projected to 900 training and 300 test rows on 1 CPU core" in done.stdout
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["run.json"]


def test_a_dry_run_scores_projects_and_fails_over_budget(kernel, demo, tmp_path, capsys):
    edited = tmp_path / "edited.py"
    edited.write_text(kernel.read_text().replace('"budget_seconds": 7200.0', '"budget_seconds": 5 * 60'))
    with pytest.raises(SystemExit) as exit_:
        main(["dry-run", "--kernel", str(edited), "--input", str(demo), "--rows", "800", "--train-rows", "900000000"])
    assert exit_.value.code == 1
    output = capsys.readouterr().out
    for part in (
        "Trained on 640 rows and scored on 160 (SYNTHETIC",
        "F1 0.",
        "OVER the budget of 300 s",
        "Peak memory",
    ):
        assert part in output


def test_a_dry_run_hides_the_package(kernel, demo, tmp_path, capfd):
    (tmp_path / "leaky.py").write_text("import quora_kernel\n" + kernel.read_text())
    with pytest.raises(SystemExit, match="the kernel failed"):
        main(["dry-run", "--kernel", str(tmp_path / "leaky.py"), "--input", str(demo)])
    assert "Kaggle does not have quora_kernel" in capfd.readouterr().err
