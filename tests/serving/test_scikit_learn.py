"""A loaded model keeps to scikit-learn's conventions."""

import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from sklearn.base import is_classifier
from sklearn.calibration import CalibratedClassifierCV
from sklearn.frozen import FrozenEstimator
from sklearn.metrics import get_scorer, roc_auc_score

from quora_kernel.workbench.api import KernelError, load_model, load_recipe
from tests.serving.test_saved_models import FIXTURE, IDEA, PADDED, questions_of


@pytest.mark.parametrize(
    ("other", "flagged"), [("good", "bad"), ("ham", "spam"), (2, -1), (9, 10), (0, 1)]
)
def test_classes_are_sorted_and_of_the_labels_type_so_scorers_take_the_model(
    trained, demo, tmp_path, other, flagged
):
    table = pd.read_csv(demo / "train.csv")
    table["target"] = table.target.map({0: other, 1: flagged})
    table.to_csv(tmp_path / "table.csv", index=False)
    out = trained(input=str(tmp_path / "table.csv"), vectors=str(demo), positive=str(flagged))
    model = load_model(out / "model", settings=PADDED)
    texts = table.question_text
    labels = table.target

    assert model.classes_.tolist() == sorted([other, flagged])
    assert is_classifier(model)
    assert roc_auc_score(labels, model.predict_proba(texts)[:, 1]) > 0.9
    assert get_scorer("roc_auc")(model, texts, labels) > 0.9
    assert get_scorer("neg_log_loss")(model, texts, labels) > -0.3
    assert get_scorer("accuracy")(model, texts, labels) == model.score(texts, labels) > 0.9


def test_a_frozen_model_can_be_calibrated(trained, demo):
    model = load_model(trained() / "model", settings=PADDED)
    texts = questions_of(demo)
    labels = pd.read_csv(demo / "solution.csv").target
    calibrated = CalibratedClassifierCV(FrozenEstimator(model)).fit(texts, labels)
    assert calibrated.score(texts, labels) > 0.9
    with pytest.raises(KernelError, match="FrozenEstimator"):
        model.fit(texts, labels)


def test_a_pickled_model_keeps_its_answers_and_its_threshold(demo):
    model = load_model(FIXTURE, settings=PADDED | {"threshold": 0.125})
    texts = questions_of(demo)[:20]
    expected = model.predict_proba(texts)
    copy = pickle.loads(pickle.dumps(model))
    assert np.array_equal(copy.predict_proba(texts), expected)
    assert copy.threshold == 0.125


def test_a_pickle_with_a_users_network_opens_in_another_process_without_the_file(trained, tmp_path):
    (idea := tmp_path / "idea.py").write_text(IDEA)
    model = load_model(trained(load_recipe(idea)) / "model", idea, PADDED)
    idea.unlink()
    code = "import pickle, sys; print(pickle.load(sys.stdin.buffer).predict_proba(['Why?'])[0, 1])"
    printed = subprocess.check_output([sys.executable, "-c", code], input=pickle.dumps(model))
    assert float(printed) == pytest.approx(model.predict_proba(["Why?"])[0, 1])
