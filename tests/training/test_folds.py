import numpy as np
import pytest

from quora_kernel.runtime.errors import KernelError
from quora_kernel.tasks.folds import assign_folds
from quora_kernel.workbench.catalogue import load_recipe

TEXTS, LABELS = (
    [f"Question {number}" for number in range(1000)],
    (np.arange(1000) % 10 == 0).astype(np.int8),
)


def test_folds_and_a_holdout_have_each_class_in_proportion():
    assert (
        np.bincount(2 * assign_folds(TEXTS, LABELS, folds=5) + LABELS).tolist()
        == [0, 0] + [180, 20] * 5
    )
    assert np.bincount(2 * assign_folds(TEXTS, LABELS, holdout=0.1) + LABELS).tolist() == [
        810,
        90,
        90,
        10,
    ]


@pytest.mark.parametrize("split", [{"folds": 4}, {"holdout": 0.3}])
def test_equal_questions_stay_together_whatever_their_case_or_label(split):
    texts = [*TEXTS, *(f" {text.upper()}" for text in TEXTS), *TEXTS]
    first, second, third = assign_folds(
        texts, np.r_[LABELS, LABELS, np.roll(LABELS, 1)], **split
    ).reshape(3, -1)
    assert first.tolist() == second.tolist() == third.tolist()


@pytest.mark.parametrize("split", [{"folds": 101}, {"holdout": 0.001}])
def test_a_part_without_both_classes_is_refused(split):
    with pytest.raises(KernelError, match="1,000 distinct questions can't put both classes"):
        assign_folds(TEXTS, LABELS, **split)


def test_the_parts_of_a_blend_each_take_every_fold_and_cover_them_early():
    members = load_recipe("stats-gru+pme-ema", settings={"folds": 4, "models": 8}).members()
    assert [member.fold for member in members] == [1, 3, 2, 4, 3, 1, 4, 2]
