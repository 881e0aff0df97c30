import json

import numpy as np
import pandas as pd
import pytest
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.multioutput import MultiOutputClassifier
from sklearn.pipeline import make_pipeline
from torch import nn

from quora_kernel.settings import Method, Recipe
from quora_kernel.workbench import api
from quora_kernel.workbench.api import KernelError, load_recipe, run_recipe
from quora_kernel.workbench.cli import main
from tests.tasks.competitions import (
    QUICK,
    SIGNS,
    many_classes,
    several_labels,
    write_competition,
    write_encoder,
)

pytestmark = pytest.mark.usefixtures("in_process")
SHARES = {"food": 0.3, "sport": 0.3, "art": 0.4}
TWO_CLASSES = many_classes(names=["sport", "art"])
TASKS = {
    "log-loss": (many_classes(), SHARES),
    "accuracy": (many_classes(), {"answer": "art"}),
    "auc": (several_labels(), SHARES),
    "macro-f1": (several_labels(), dict.fromkeys(SHARES, 0)),
    "f1": (TWO_CLASSES, {"topic": "art"}),
}


@pytest.fixture
def starter(tmp_path, monkeypatch):
    """`starter(metric)` lays out a competition in the current folder, and gives its recipe."""
    monkeypatch.chdir(tmp_path)

    def for_metric(metric, table=None):
        usual, answers = TASKS[metric]
        data = write_competition(tmp_path / "data", usual if table is None else table, answers)
        write_encoder(data / "models/someone/tiny-encoder/pytorch/default/1")
        settings = QUICK | {"metric": metric, "files": ["hf:someone/tiny-encoder"]}
        api.init(data, competition="topics", settings=settings)
        return load_recipe(config="kernel.toml", settings={"input": "data"})

    return for_metric


@pytest.mark.parametrize("metric", TASKS)
def test_from_the_files_to_a_submission_and_a_saved_model(starter, metric, capsys):
    recipe = starter(metric)
    record = run_recipe(recipe.changed({"save": True, "precision": "fp32"}))
    assert record["gave_up"] == []
    assert record["weights"].keys() == {"gru", "terms", "bayes"}
    sample, submission = map(pd.read_csv, ["data/sample_submission.csv", "submission.csv"])
    assert list(submission) == list(sample)
    assert submission.id.equals(sample.id)
    reached = api.score("submission.csv", "solution.csv", positive=recipe.run.positive)[metric]
    assert reached < 0.1 if metric == "log-loss" else reached > 0.97

    trained = pd.read_csv("probabilities.csv", index_col="id")
    run_recipe(
        load_recipe("starter", settings={"load": "model", "input": "data", "output": "again"})
    )
    assert list(pd.read_csv("again/submission.csv")) == list(sample)
    again = pd.read_csv("again/probabilities.csv", index_col="id")
    assert again.to_numpy() == pytest.approx(trained.to_numpy(), abs=0.01)

    model = api.load_model("model", settings={"engine": "padded"})
    text = "we saw the goal and then it again"
    assert model.classes_[model.predict_proba([text]).argmax()] == "sport"
    assert model.explain(text)[0][0] == "goal"
    capsys.readouterr()
    main(["predict", "model", text])
    flag = str(int(recipe.run.positive == "sport"))
    assert capsys.readouterr().out.endswith(f",{flag if metric == 'f1' else 'sport'},{text}\n")


@pytest.mark.parametrize("metric", ["log-loss", "macro-f1", "f1"])
def test_cv_reports_and_its_study_opens(starter, metric, tmp_path):
    study = api.cross_validate(starter(metric), "data", "runs", folds=2)
    assert study.score.value < 0.15 if metric == "log-loss" else study.score.value > 0.95
    assert api.open_study("runs").score == study.score
    assert load_recipe(config="runs/tuned.toml").run.metric == metric
    assert "sport" in (tmp_path / "runs/report.html").read_text()
    if metric != "f1":
        assert set(study.by_class.index) == set(SIGNS)
        assert study.confusion.to_numpy().sum() == 180 * len(study.recipe.run.label_columns())


def test_ablate_knows_that_less_log_loss_is_better(starter):
    recipe = starter("log-loss")
    gru = Recipe("gru", recipe.methods[0], recipe.run).changed({"models": 2, "blend": "fixed"})
    table = api.ablate(gru, "data", "runs", {"idle": gru.changed({"learning_rate": 1e-6})}, 2)
    assert table.verdict[1] == "worse"
    assert float(table["log-loss"][1]) > 1


@pytest.mark.parametrize("metric", ["log-loss", "auc", "f1"])
def test_a_dry_run_of_the_built_kernel(starter, metric, tmp_path):
    kernel = api.build(starter(metric))
    metadata = json.loads((tmp_path / "dist/kernel-metadata.json").read_text())
    assert metadata["competition_sources"] == ["topics"]
    assert kernel.read_text().startswith("# Topics: starter")
    reached = api.dry_run(kernel, "data").scores[metric]
    assert reached < 0.3 if metric == "log-loss" else reached > 0.9


def test_the_quora_kernel_has_none_of_it(kernel):
    names = ["Classification(", "table_rows", "grouped_folds", "PieceBlock", "fitted_weights"]
    assert [name for name in names if name in kernel.read_text()] == []


def test_a_class_of_one_row_trains(starter):
    table = many_classes()
    table.loc[100, "topic"] = "alone"
    assert run_recipe(starter("accuracy", table))["out_of_fold"]["accuracy"] > 0.97


@pytest.mark.parametrize("name", ["trio", "lstm-gru", "sprint", "tfidf"])
def test_the_shipped_recipes_take_many_classes(starter, name):
    run = starter("accuracy").run
    settings = {
        key: getattr(run, key)
        for key in ("text_column", "label_column", "id_column", "metric", "input")
    }
    settings |= QUICK | {"files": ["hf:tiny-encoder"], "file_weights": [], "files_per_model": 0}
    settings |= {"easy_below": 0, "averaging": "mean", "positive_weight": 1, "fasttext_width": 0}
    record = run_recipe(
        load_recipe(name, settings=settings | {"models": 2, "learning_rate": 0.02, "epochs": 6})
    )
    assert record["gave_up"] == []
    assert record["out_of_fold"]["accuracy"] > 0.8


@pytest.mark.parametrize("metric", ["accuracy", "auc"])
def test_a_users_classifier(starter, metric):
    regression = (
        LogisticRegression()
        if metric == "accuracy"
        else MultiOutputClassifier(LogisticRegression())
    )
    method = Method("own", make_pipeline(CountVectorizer(), regression))
    record = run_recipe(Recipe("own", method, starter(metric).run))
    assert record["out_of_fold"][metric] > 0.97


class OneLogit(nn.Module):
    def __init__(self, embedding_width, statistics_width, hidden):
        super().__init__()
        self.head = nn.Linear(statistics_width, 1)

    def forward(self, batch):
        return self.head(batch.statistics)


@pytest.mark.parametrize(
    "setting",
    [{"easy_below": 0.1}, {"positive_weight": 2}, {"threshold": 0.4}, {"averaging": "rank"}],
)
def test_a_setting_for_two_classes_says_so(starter, setting):
    with pytest.raises(KernelError, match="suits only two classes"):
        run_recipe(starter("accuracy").changed(setting))


def test_a_network_with_one_logit_is_told_what_to_add(starter):
    with pytest.raises(KernelError, match="the parameter `outputs`"):
        run_recipe(Recipe("own", Method("own", OneLogit), starter("accuracy").run))


def test_with_no_hub_and_no_encoder_the_error_names_the_way_out(starter, monkeypatch):
    def offline(*_):
        raise ConnectionError

    monkeypatch.setattr("huggingface_hub.hf_hub_download", offline)
    recipe = starter("accuracy")
    with pytest.raises(KernelError, match=r"files = \[\]"):
        run_recipe(recipe.changed({"files": ["hf:no/such"]}))
    assert run_recipe(recipe.changed({"files": []}))["models_used"] == 6


def test_vectors_are_found_in_an_attached_data_set(starter, tmp_path):
    recipe = starter("accuracy")
    mount = tmp_path / "mount"
    (mount / "competitions").mkdir(parents=True)
    (tmp_path / "data").rename(mount / "competitions/topics")
    (mount / "datasets/someone/glove").mkdir(parents=True)
    rows = [
        " ".join([word, *map(str, row)])
        for word, row in zip(SIGNS.values(), np.eye(3), strict=True)
    ]
    (mount / "datasets/someone/glove/glove.840B.300d.txt").write_text("\n".join([*rows, ""]))
    record = run_recipe(recipe.changed({"input": str(mount), "files": ["glove"]}))
    assert record["gave_up"] == []
