import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax
from sklearn import metrics

from quora_kernel.settings import Member, Method, RunSettings
from quora_kernel.tasks.classification import Classification
from quora_kernel.tasks.grouped_folds import grouped_folds
from quora_kernel.tasks.metrics import METRICS
from quora_kernel.workbench.api import KernelError, score

RNG = np.random.default_rng(0)
CLASSES = RNG.integers(4, size=500)
CHANCES = softmax(RNG.normal(size=(500, 4)) + np.eye(4)[CLASSES], 1)
LABELS = (RNG.random((500, 4)) < CHANCES).astype(int)
ROUNDED = CHANCES.round(1)  # with ties


@pytest.mark.parametrize(
    ("metric", "labels", "given", "theirs"),
    [
        ("accuracy", CLASSES, CHANCES.argmax(1), metrics.accuracy_score),
        ("accuracy", LABELS, CHANCES > 0.3, metrics.accuracy_score),
        (
            "macro-f1",
            CLASSES,
            CHANCES.argmax(1),
            lambda *both: metrics.f1_score(*both, average="macro"),
        ),
        ("macro-f1", LABELS, CHANCES > 0.3, lambda *both: metrics.f1_score(*both, average="macro")),
        ("log-loss", CLASSES, CHANCES, metrics.log_loss),
        ("log-loss", LABELS[:, 0], CHANCES[:, 0], metrics.log_loss),
        ("auc", LABELS, ROUNDED, metrics.roc_auc_score),
        ("auc", CLASSES, CHANCES, lambda *both: metrics.roc_auc_score(*both, multi_class="ovr")),
    ],
)
def test_a_metric_is_scikit_learns(metric, labels, given, theirs):
    assert METRICS[metric].score(labels, given) == pytest.approx(theirs(labels, given))


def test_folds_spread_each_class_and_take_one_of_a_single_row():
    labels = np.repeat([0, 1, 2], [50, 10, 1])
    counts = pd.crosstab(labels, grouped_folds(np.arange(61), labels, 5, 0)).to_numpy()
    assert counts[:2].tolist() == [[10] * 5, [2] * 5]
    assert counts[2].sum() == 1


def test_folds_keep_a_group_together_and_spread_a_rare_label():
    groups = np.arange(500) // 5
    labels = np.column_stack([LABELS[:, 0], np.arange(500) % 50 == 0])
    fold_of = grouped_folds(groups, labels, 5, 0)
    assert (fold_of.reshape(-1, 5) == fold_of[::5, None]).all()
    assert np.bincount(fold_of, labels[:, 1])[1:].tolist() == [2] * 5


def test_a_tuned_blend_finds_the_part_that_knows():
    task = Classification(RunSettings(metric="log-loss", blend="tuned"), range(4))
    good, noise = (Member(Method(name, None), 0, 1, 0, 1) for name in ("good", "noise"))
    predictions = {good: CHANCES, noise: CHANCES[::-1]}
    weights = task.tuned_weights(CLASSES, [(np.arange(500), predictions)])
    assert weights["good"] > 5 * weights["noise"]
    tuned, even = (task.score(CLASSES, task.blend(predictions, one)) for one in (weights, {}))
    assert tuned < even - 0.05


@pytest.mark.parametrize(
    ("metric", "classes", "header", "test", "expected"),
    [
        ("log-loss", "abc", "cab", [[0.2, 0.3, 0.5]], {"c": [0.5], "a": [0.2], "b": [0.3]}),
        (
            "log-loss",
            [1, 2],
            ["class_2", "class_1"],
            [0.75],
            {"class_2": [0.75], "class_1": [0.25]},
        ),
        ("accuracy", list("abc"), ["y"], [[0.2, 0.5, 0.3]], {"y": ["b"]}),
        ("accuracy", "abc", "abc", [[0.2, 0.5, 0.3]], {"a": [0], "b": [1], "c": [0]}),
        ("f1", ["spam", "ham"], ["y"], [0.9, 0.1], {"y": ["ham", "spam"]}),
        ("auc", [0, 1], ["y"], [0.9], {"y": [0.9]}),
    ],
)
def test_answers_follow_the_sample_submission(metric, classes, header, test, expected):
    answers = Classification(RunSettings(metric=metric), classes).answers(
        header, np.array(test), 0.5
    )
    assert [(name, list(own)) for name, own in answers.items()] == list(expected.items())


def scored(folder, submission, solution, **options):
    (folder / "a.csv").write_text(submission)
    (folder / "b.csv").write_text(solution)
    return score(folder / "a.csv", folder / "b.csv", **options)


@pytest.mark.parametrize(
    "solution", ["id,y,Usage\n1,a,Public\n2,b,Private\n", "id,a,b,c\n1,1,0,0\n2,0,1,0\n"]
)
def test_score_takes_a_solution_of_names_or_of_columns(tmp_path, solution):
    scores = scored(tmp_path, "id,c,b,a\n2,0.5,0.25,0.25\n1,0.25,0.25,0.5\n", solution)
    assert scores["log-loss"] == pytest.approx(np.log(8) / 2)
    assert scores["accuracy"] == 0.5


def test_score_asks_which_class_a_probability_is_of(tmp_path):
    files = "id,y\n1,0.9\n2,0.2\n", "id,y\n1,bad\n2,good\n"
    with pytest.raises(KernelError, match="--positive"):
        scored(tmp_path, *files)
    assert scored(tmp_path, *files, positive="bad")["auc"] == 1


def test_score_refuses_a_missing_row(tmp_path):
    with pytest.raises(KernelError, match="no row for 1 of the ids"):
        scored(tmp_path, "id,y\n1,a\n", "id,y\n1,a\n2,b\n")


def test_score_takes_flags_for_other_numbers_and_any_class_name(tmp_path):
    assert scored(tmp_path, "id,y\n1,0\n2,1\n", "id,y\n1,1\n2,2\n", positive="2")["f1"] == 1
    both = "id,y\n1,neither\n2,hate\n"
    assert scored(tmp_path, both, both)["accuracy"] == 1


def test_score_finds_the_id_in_any_column_and_past_a_last_comma(tmp_path):
    assert scored(tmp_path, "y,id,\na,1,\nb,2,\n", "id,y\n1,a\n2,b\n")["accuracy"] == 1
