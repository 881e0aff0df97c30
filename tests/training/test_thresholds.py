"""The guard on a recipe's threshold."""

import numpy as np
import pytest

from quora_kernel.settings import parse_threshold
from quora_kernel.tasks.thresholds import Scored, best_cut, choose_cut, cut_for, f1
from quora_kernel.workbench.api import load_recipe, run_recipe, score


def scored(rows, rate=0.06, shift=0.0, seed=0):
    """Labels, and probabilities that are calibrated until their logits are shifted."""
    rng = np.random.default_rng(seed)
    labels = (rng.random(rows) < rate).astype(int)
    logits = 2.5 * rng.normal(2.5 * labels - 1.25) + np.log(rate / (1 - rate)) + shift
    return labels, 1 / (1 + np.exp(-logits))


def chosen(setting, test, known):
    """`known` are training rows."""
    return choose_cut(parse_threshold(setting), test, Scored(*known, unseen=False))


@pytest.mark.parametrize("published", [0.36, "rank:0.927", "expected-f1"])
def test_a_healthy_run_keeps_the_published_threshold(published):
    _, test = scored(9000, seed=1)
    assert chosen(f"auto:{published}", test, scored(9000)) == (
        cut_for(parse_threshold(published), test),
        "",
    )


@pytest.mark.parametrize("published", [0.36, "rank:0.927", "expected-f1"])
@pytest.mark.parametrize(("rate", "shift"), [(0.06, -6), (0.06, 5), (0.5, 0), (0.5, -4), (0.01, 3)])
def test_a_guarded_threshold_stays_near_the_best_however_the_models_are_off(published, rate, shift):
    labels, test = scored(20_000, rate, shift, seed=1)
    cut, _ = chosen(f"auto:{published}", test, scored(9000, rate, shift))
    assert f1(labels, test > cut) > best_cut(labels, test)[1] - 0.05


@pytest.mark.parametrize("published", ["rank:0.927", "expected-f1"])
@pytest.mark.parametrize(
    ("test", "flagged"), [([0.19], False), ([0.8, 0.85, 0.9, 0.95, 0.99], True)]
)
def test_a_tiny_test_set_is_judged_as_in_a_large_one(published, test, flagged):
    cut, _ = chosen(f"auto:{published}", np.array(test), scored(9000))
    assert set(np.array(test) > cut) == {flagged}


def test_a_threshold_that_the_user_wrote_is_kept_with_a_warning():
    cut, remark = chosen(0.36, scored(9000, shift=-6, seed=1)[1], scored(9000, shift=-6))
    assert (cut, remark[:29]) == (0.36, "WARNING: the threshold scores")


def test_an_undertrained_run_submits_at_another_threshold_and_says_so(
    demo, in_process, tmp_path, capsys
):
    settings = {
        "input": str(demo),
        "output": str(tmp_path),
        "models": 1,
        "epochs": 3,
        "hidden": 16,
        "device": "cpu",
    }
    record = run_recipe(load_recipe("pme-ema", settings=settings))
    scores = score(
        tmp_path / "submission.csv", demo / "solution.csv", tmp_path / "probabilities.csv"
    )
    assert scores["f1"] > scores["best_f1"] - 0.1
    assert record["threshold_remark"].endswith(f"it is replaced by {record['threshold']:.4f}")
    assert record["threshold_remark"] in capsys.readouterr().out


@pytest.mark.parametrize("rate", [0.01, 0.02, 0.15, 0.3])
def test_a_rank_gives_way_to_another_share_of_positives_among_the_test_rows(rate):
    # The models still expect 6%.
    shift = np.log(0.06 / 0.94) - np.log(rate / (1 - rate))
    labels, test = scored(20_000, rate, shift, seed=1)
    cut, remark = chosen("auto:rank:0.93", test, scored(9000))
    assert f1(labels, test > cut) > best_cut(labels, test)[1] - 0.03
    assert "the rank is replaced" in remark


@pytest.mark.parametrize(("rows", "most"), [(300, 0.035), (20_000, 0.005)])
def test_a_rank_flags_next_to_nothing_of_a_test_set_with_no_positives(rows, most):
    labels, test = scored(rows, seed=1)
    test = test[labels == 0]
    cut, _ = chosen("auto:rank:0.93", test, scored(9000))
    assert np.mean(test > cut) < most
    assert np.mean(test > chosen("rank:0.93", test, scored(9000))[0]) == pytest.approx(
        0.07, abs=0.01
    )


def test_on_held_out_rows_a_misfit_gives_way_to_the_cut_that_is_tuned_on_them():
    held_out = Scored(*scored(9000, shift=-6))
    labels, test = scored(20_000, shift=-6, seed=1)
    cut, remark = choose_cut(parse_threshold("auto:0.36"), test, held_out)
    assert cut == choose_cut(parse_threshold("tuned"), test, held_out)[0]
    assert f1(labels, test > cut) > best_cut(labels, test)[1] - 0.02
    assert "on held-out rows" in remark
