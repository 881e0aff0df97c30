import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import f1_score

from quora_kernel.runtime.errors import KernelError
from quora_kernel.settings import parse_threshold
from quora_kernel.tasks.averaging import average, ranks
from quora_kernel.tasks.thresholds import best_cut, cut_for
from quora_kernel.workbench.catalogue import load_recipe
from quora_kernel.workbench.cli import main
from quora_kernel.workbench.scoring import score
from quora_kernel.workbench.validation.rules import least_loss


def test_ranks_share_ties():
    assert ranks(np.array([0.9, 0.1, 0.5, 0.5])).tolist() == [0.875, 0.125, 0.5, 0.5]


def test_a_blend_weighs_methods_and_not_models():
    members = load_recipe(
        "stats-gru+pme-ema", settings={"models": 3, "pme-ema.weight": 3}
    ).members()
    predictions = dict(zip(members, np.array([[0.2], [0.8], [0.6]]), strict=True))
    assert average(predictions, "mean") == pytest.approx(0.25 * 0.4 + 0.75 * 0.8)


def test_rank_averaging_orders_by_ranks_and_gives_probabilities():
    rows = np.array([[0.1, 0.2, 0.3], [0.1, 0.2, 0.3], [0.97, 0.5, 0.99]])
    predictions = dict(zip(load_recipe().members(), rows, strict=False))
    assert average(predictions, "mean") == pytest.approx([0.39, 0.3, 0.53])
    assert average(predictions, "rank") == pytest.approx([0.3, 0.39, 0.53])


def test_a_rank_threshold_flags_the_top_share():
    probabilities = np.random.default_rng(0).random(1000) ** 9
    assert (probabilities > cut_for(parse_threshold("rank:0.927"), probabilities)).sum() == 73


def test_expected_f1():
    # Flagging the first 1, 2, 3 or 4 is expected to score 1.8/2.8, 3/3.8, 3.4/4.8 or 3.6/5.8.
    probabilities = np.array([0.9, 0.6, 0.2, 0.1])
    assert cut_for(parse_threshold("expected-f1"), probabilities) == pytest.approx(0.4)


@given(st.lists(st.tuples(st.integers(0, 1), st.integers(1, 9)), min_size=1, max_size=20))
def test_the_best_cut_equals_a_search_with_scikit_learn(pairs):
    labels, scores = np.array(pairs).T
    cut, best = best_cut(labels, scores / 10)
    searched = max(f1_score(labels, scores > below, zero_division=0) for below in range(9))
    assert (best, f1_score(labels, scores / 10 > cut, zero_division=0)) == pytest.approx(
        (searched, searched)
    )


def test_least_loss_takes_what_suits_every_fold():
    # One fold is perfect from 0.1 to 0.5, and the other from 0.4 to 0.9.
    folds = [(np.array([0, 1]), np.array([0.1, 0.5])), (np.array([0, 1]), np.array([0.4, 0.9]))]
    assert least_loss(folds) == pytest.approx(0.45)


@pytest.fixture
def files(tmp_path):
    contents = {
        "submission": "qid,prediction\n01 ,0\n 1,1\nc,1\nd,1\n",
        "solution": "qid,target\nd,0\nc,0\n1,1\n01,1\n",
        "probabilities": "qid,probability\n01,0.3\n1,0.9\nc,0.2\nd,0.1\n",
    }
    for name, content in contents.items():
        (tmp_path / name).write_text(content)
    return [tmp_path / name for name in contents]


def test_the_score_command_matches_rows_by_qid(files, capsys):
    main(["score", str(files[0]), str(files[1]), "--probabilities", str(files[2])])
    expected = "F1 0.4000, precision 0.3333, recall 0.5000, best threshold 0.2500, best F1 1.0000\n"
    assert capsys.readouterr().out == expected


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("d,1\n", "", "no row for 1"),
        ("d,1", "d,1\ne,0", "line 6: the qid 'e'"),
        ("d,1", "d,0.7", "'0.7'"),
    ],
)
def test_an_invalid_submission_is_refused(old, new, cause, files):
    files[0].write_text(files[0].read_text().replace(old, new))
    with pytest.raises(KernelError, match=cause):
        score(*files)
