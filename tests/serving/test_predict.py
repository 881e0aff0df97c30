import csv
import io
import subprocess
import sys
import threading
from subprocess import PIPE

import pandas as pd
import pytest
from sklearn.metrics import f1_score

from quora_kernel.runtime.errors import KernelError
from quora_kernel.runtime.output import write_csv
from quora_kernel.settings import RunSettings
from quora_kernel.tasks.other_data import read_test_rows
from quora_kernel.workbench import predicting
from quora_kernel.workbench.api import build, cross_validate, dry_run, load_model, load_recipe
from quora_kernel.workbench.cli import main
from tests.serving.test_saved_models import FIXTURE, IDEA
from tests.support import QUICK, column, run

TEXTS = ["Why are cats so dreadful?", "NA", 'a "b",\nc', "", "=1+1"]


def predict(*arguments):
    main(["predict", str(FIXTURE), *map(str, arguments), "--set", "engine=padded"])


def rows_of(text):
    return list(csv.DictReader(io.StringIO(text)))


def test_texts_standard_input_and_a_table_give_the_same(tmp_path, capsys, monkeypatch):
    expected = load_model(FIXTURE, settings={"engine": "padded"}).predict_proba(TEXTS)[:, 1]
    ids = ["007", "1e5", "a,b", "NA", "007"]
    write_csv(tmp_path / "in.csv", {"Question Text": TEXTS, "qid": ids})
    (tmp_path / "out.csv").write_text("mine")
    monkeypatch.setattr(predicting, "MOST_FOR_A_THREAD", 1)  # several batches
    predict("--input", tmp_path / "in.csv", "--output", tmp_path / "out.csv")
    assert list(map(float, column(tmp_path / "out.csv", "probability"))) == pytest.approx(
        expected, abs=1e-5
    )
    assert column(tmp_path / "out.csv", "qid") == ids
    assert column(tmp_path / "out.csv", "question_text") == [*TEXTS[:-1], "'=1+1"]
    assert (tmp_path / "earlier-runs/1/out.csv").read_text() == "mine"

    capsys.readouterr()
    predict(*TEXTS[:2])
    given = rows_of(capsys.readouterr().out)
    (tmp_path / "lines").write_bytes("\r\n".join(TEXTS[:2]).encode("utf-8-sig"))
    with (tmp_path / "lines").open() as lines:
        monkeypatch.setattr("sys.stdin", lines)
        predict()
    assert rows_of(capsys.readouterr().out) == given
    assert [float(row["probability"]) for row in given] == pytest.approx(expected[:2], abs=1e-5)


def test_a_bad_row_leaves_no_output_and_names_its_line(tmp_path):
    (tmp_path / "in.csv").write_text("question_text\nfine\nnot,fine\n")
    with pytest.raises(SystemExit, match="line 3: 2 fields"):
        predict("--input", tmp_path / "in.csv", "--output", tmp_path / "out.csv")
    with pytest.raises(SystemExit, match="names a new"):
        predict("--input", tmp_path / "in.csv", "--output", tmp_path / "in.csv")
    for arguments, cause in [
        (["a", "--output", tmp_path], "names a new"),
        ([tmp_path / "in.csv"], "is a file; to score its rows"),
        (["--input", "-"], "there is no file -"),
        (["-o", "out.csv", "a"], "^2$"),
    ]:
        with pytest.raises(SystemExit, match=cause):
            predict(*arguments)
    assert [path.name for path in tmp_path.iterdir()] == ["in.csv"]


def test_an_empty_text_keeps_its_row_number(tmp_path):
    pd.DataFrame({"question_text": ["first", "", "third"]}).to_csv(tmp_path / "in.csv", index=False)
    predict("--input", tmp_path / "in.csv", "--output", tmp_path / "out.csv.gz")
    assert pd.read_csv(tmp_path / "out.csv.gz", index_col="row").question_text[2] == "third"
    read = read_test_rows(tmp_path / "in.csv", None, RunSettings(id_column=""))
    assert (read.texts, read.id_column) == (["first", "", "third"], "row")
    assert read.test_qids == ["0", "1", "2"]


def test_it_leaves_quietly_when_its_reader_does_while_its_input_is_open():
    code = "from quora_kernel.workbench.cli import main; main()"
    command = [sys.executable, "-c", code, "predict", FIXTURE, "--set", "engine=padded"]
    with subprocess.Popen(command, stdin=PIPE, stdout=PIPE, stderr=PIPE, bufsize=0) as process:
        process.stdin.write(b"first\n")
        assert process.stdout.readline().startswith(b"row,probability")
        process.stdout.close()
        process.stdin.write(b"second\n")
        assert (process.wait(60), process.stderr.read()) == (0, b"")


def test_a_slow_pipe_is_answered_before_it_ends():
    answered = threading.Event()

    def rows():
        yield "0", "first"
        assert answered.wait(60)
        yield from ((str(number), "more") for number in range(1, 6))

    batches = predicting.as_they_arrive(rows(), 3)
    assert next(batches) == [("0", "first")]
    answered.set()
    rest = list(batches)
    assert (sum(map(len, rest)), max(map(len, rest)) <= 3) == (5, True)


def test_an_explanation_is_what_the_probability_loses_without_each_word(trained, capsys):
    model = load_model(folder := trained() / "model", settings={"engine": "padded"})
    with_it, without = model.predict_proba(["Why are cats so dreadful?", "Why are cats so?"])[:, 1]
    assert model.explain("Why are cats so dreadful?")[0] == (
        "dreadful",
        pytest.approx(with_it - without, abs=1e-5),
    )
    assert model.explain("?") == []
    capsys.readouterr()
    main(
        [
            "predict",
            str(folder),
            "--set",
            "engine=padded",
            "threshold=0.99999",
            "--explain",
            "Why are cats so dreadful?",
        ]
    )
    (row,) = rows_of(capsys.readouterr().out)
    assert (row["explanation"].split(";")[0], row["prediction"]) == (
        f"dreadful {with_it - without:+.3f}",
        "0",
    )


@pytest.fixture
def messages(demo, tmp_path):
    labels = [("ham", " Spam")[int(label)] for label in column(demo / "train.csv", "target")]
    write_csv(
        tmp_path / "sms.csv",
        {"Category": labels, "Message": column(demo / "train.csv", "question_text")},
    )
    return tmp_path / "sms.csv"


OWN_COLUMNS = {"text_column": "message", "label_column": "category", "positive": "spam"}


def test_from_a_table_of_ones_own_to_predictions_with_no_vector_file(messages, tmp_path):
    settings = (
        QUICK
        | OWN_COLUMNS
        | {"files": [], "fasttext_width": 16, "fasttext_epochs": 30, "save": True, "epochs": 4}
    )
    done = run(
        build(load_recipe(settings=settings), tmp_path / "dist"), messages, cwd=tmp_path / "out"
    )
    assert "wrote model from 1 of 1 models" in done.stdout
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == ["model", "run.json"]
    model = load_model(tmp_path / "out/model", settings={"engine": "padded"})
    assert model.classes_.tolist() == ["Spam", "ham"]
    predicted = model.predict(column(messages, "Message"))
    assert (
        sum(
            one == label.strip()
            for one, label in zip(predicted, column(messages, "Category"), strict=True)
        )
        > 830
    )


def test_any_vector_file_and_a_test_table_with_no_ids(messages, demo, trained, tmp_path):
    (folder := tmp_path / "own").mkdir()
    (folder / "train.csv").write_bytes(messages.read_bytes())
    write_csv(folder / "test.csv", {"message": column(demo / "test.csv", "question_text")})
    files = [str(next(demo.glob("embeddings/*/*.bin")))]
    out = trained(input=str(folder), files=files, save=False, **OWN_COLUMNS)
    assert column(out / "submission.csv", "row") == list(map(str, range(300)))
    assert (
        f1_score(
            column(demo / "solution.csv", "target"),
            column(out / "submission.csv", "prediction"),
            pos_label="1",
        )
        > 0.7
    )
    recipe = load_recipe(settings=QUICK | OWN_COLUMNS | {"files": files})
    assert cross_validate(recipe, messages, tmp_path / "cv", 2).f1.value > 0.7
    for changes, cause in [
        ({"id_column": "id"}, "no column 'id'"),
        (
            {"positive": "junk"},
            "'ham' .*'Spam' .*; training needs both classes, and 'junk' is to be flagged",
        ),
        ({"positive": ""}, "`quora-kernel init` finds the settings"),
        ({"files": ["none.vec"]}, "none.vec: the file is missing"),
    ]:
        with pytest.raises(KernelError, match=cause):
            trained(**{"input": str(folder), "files": files} | OWN_COLUMNS | changes)


def test_a_dry_run_of_other_data_finds_a_relative_vector_file_and_projects_to_its_size(
    messages, demo, tmp_path, monkeypatch
):
    monkeypatch.chdir(demo / "embeddings")
    settings = (
        QUICK
        | OWN_COLUMNS
        | {"files": ["glove.840B.300d/glove.840B.300d.txt"], "vectors": "/not/here"}
    )
    result = dry_run(build(load_recipe(settings=settings), tmp_path / "dist"), messages)
    assert (result.projection.train_rows, result.scores["f1"] > 0.7) == (900, True)


def test_an_id_like_a_formula_is_made_text_and_a_number_is_left_as_it_is(tmp_path):
    formulas = ["=1+1", "+A1", "-1+1", "@SUM(A1)"]
    numbers = ["-5", "+7", "-1.5e-3", "-.5", "007"]
    cells = formulas + numbers
    write_csv(tmp_path / "in.csv", {"qid": cells, "question_text": cells})
    predict("--input", tmp_path / "in.csv", "--output", tmp_path / "out.csv")
    for name in ("qid", "question_text"):
        assert column(tmp_path / "out.csv", name) == [f"'{one}" for one in formulas] + numbers


def test_a_blank_line_is_a_row_of_a_table_with_one_column(tmp_path):
    (tmp_path / "in.csv").write_text("question_text\nfirst\n\nthird\n\n")
    predict("--input", tmp_path / "in.csv", "--output", tmp_path / "out.csv")
    assert column(tmp_path / "out.csv", "row") == ["0", "1", "2"]
    assert column(tmp_path / "out.csv", "question_text") == ["first", "", "third"]


def test_an_error_in_features_names_its_row(trained, tmp_path, monkeypatch):
    (idea := tmp_path / "idea.py").write_text(IDEA.replace("len(text)", '1 / (text != "boom")'))
    folder = trained(load_recipe(idea)) / "model"
    write_csv(tmp_path / "in.csv", {"question_text": ["fine"] * 700 + ["boom"]})
    monkeypatch.setattr(predicting, "MOST_FOR_A_THREAD", 300, raising=False)  # a later batch
    arguments = ["--recipe", str(idea), "--input", str(tmp_path / "in.csv")]
    with pytest.raises(SystemExit, match="features failed on row 700, 'boom': ZeroDivisionError"):
        main(["predict", str(folder), *arguments, "--set", "engine=padded"])
