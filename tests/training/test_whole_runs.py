"""Runs on texts and labels that are unlike Quora's."""

import unicodedata

import numpy as np
import pytest
from sklearn.metrics import f1_score, roc_auc_score

from quora_kernel.runtime.output import write_csv
from quora_kernel.training.model import Model
from quora_kernel.workbench.api import load_recipe, run_recipe
from tests.support import QUICK, column, probabilities_in

SIGNED = np.arange(300) % 2
FILLER = ["when", "will", "the", "train", "come"]


@pytest.fixture
def run_on(in_process, tmp_path):
    def run(texts, labels, tests, recipe="stats-gru", words=(), **settings):
        """With a vector file of the `words`. Gives run.json, with the test rows' probabilities."""
        write_csv(tmp_path / "train.csv", {"question_text": texts, "target": labels})
        write_csv(tmp_path / "test.csv", {"qid": range(len(tests)), "question_text": tests})
        settings |= {"input": str(tmp_path), "output": str(tmp_path / "out")}
        if words:
            rows = zip(words, np.eye(len(words), dtype=int), strict=True)
            lines = [" ".join([word, *map(str, row)]) for word, row in rows]
            (tmp_path / "words.txt").write_text("\n".join(lines), "utf-8")
            settings = (
                QUICK | {"files": ["words.txt"], "statistics": "none", "epochs": 4} | settings
            )
        record = run_recipe(load_recipe(recipe, settings=settings))
        return record | {"probabilities": probabilities_in(tmp_path / "out")}

    return run


def filler(count, seed):
    return " ".join(np.random.default_rng(seed).choice(FILLER, count))


def test_a_sign_at_the_start_of_long_texts_is_learned_and_a_given_length_stands(run_on):
    texts = [f"{['nice', 'rude'][sign]} {filler(90, row)}" for row, sign in enumerate(SIGNED)]
    data = texts[:200], SIGNED[:200], texts[200:]
    words = ["nice", "rude", *FILLER]
    whole = run_on(*data, words=words)["probabilities"]
    cut = run_on(*data, words=words, train_length=55, predict_length=70)["probabilities"]
    assert roc_auc_score(SIGNED[200:], whole) > 0.99
    assert roc_auc_score(SIGNED[200:], cut) < 0.7


def test_prediction_reads_a_text_whole_and_past_the_limit_both_of_its_ends(run_on):
    texts = [
        f"{filler(row % 5, row)} {['nice', 'rude'][sign]} {filler(row % 7, row)}"
        for row, sign in enumerate(SIGNED)
    ]
    some, many = filler(400, 0), filler(1500, 0)
    tests = [f"nice {some}", f"nice {many} rude {many}", f"nice {many} {many}"]
    tests += [f"{some} rude {some}", f"rude {many}", f"{many} rude"]
    settings = {"pca_width": 0, "easy_below": 0, "epochs": 8, "learning_rate": 0.05}
    record = run_on(texts, SIGNED, tests, "sprint", ["nice", "rude", *FILLER], **settings)
    probabilities = record["probabilities"]
    assert probabilities[1] == pytest.approx(probabilities[2])
    assert probabilities[3:].min() > probabilities[:3].max() + 0.3


@pytest.mark.parametrize(
    ("words", "between"),
    [(["किला", "कुली", "पानी", "नदी"], " "), (["好", "坏", "天", "气"], "")],
    ids=["hindi", "chinese"],
)
def test_other_scripts_are_learned_from_their_words_vectors(words, between, run_on):
    rng = np.random.default_rng(0)
    texts = [between.join([*rng.choice(words[2:], 12), words[sign]]) for sign in SIGNED]
    record = run_on(texts[:200], SIGNED[:200], texts[200:], words=words)
    assert f1_score(SIGNED[200:], record["probabilities"] > record["threshold"]) == 1


@pytest.mark.parametrize("form", ["NFC", "NFD"])
def test_accents_score_alike_however_the_texts_and_the_vector_file_spell_them(form, run_on):
    words = ["caf\xe9", "th\xe9i\xe8re"]
    tests = [*words, *(unicodedata.normalize("NFD", word) for word in words)]
    keys = [unicodedata.normalize(form, word) for word in words]
    texts = [words[sign] for sign in SIGNED]
    probabilities = run_on(texts, SIGNED, tests, words=keys, statistics="counts")["probabilities"]
    assert probabilities[:2] == pytest.approx(probabilities[2:], abs=1e-6)
    assert (probabilities > 0.5).tolist() == [False, True] * 2


def noisy_texts(rows):
    """A weak sign, among rare words that a classifier can learn by heart."""
    rng = np.random.default_rng(0)
    labels = (rng.random(rows) < 0.3).astype(int)
    signs = rng.binomial(4, 0.35 + 0.25 * labels)
    rare = [" ".join(rng.bytes(3).hex() for _ in range(8)) for _ in range(rows)]
    return [
        f"{'odd ' * n}{'even ' * (4 - n)}{own}" for n, own in zip(signs, rare, strict=True)
    ], labels


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("split", [{}, {"holdout": 0.3}], ids=["cross-predicted", "held-out"])
def test_the_guard_tries_thresholds_on_rows_that_tfidf_has_not_seen(split, run_on, tmp_path):
    texts, labels = noisy_texts(2500)
    record = run_on(texts[:1500], labels[:1500], texts[1500:], "tfidf", **split)
    flagged = np.array(column(tmp_path / "out/submission.csv", "prediction"), int)
    cuts = np.quantile(record["probabilities"], np.linspace(0.05, 0.95, 40))
    best = max(f1_score(labels[1500:], record["probabilities"] > cut) for cut in cuts)
    assert f1_score(labels[1500:], flagged) > best - 0.03
    assert "on held-out rows" in record["threshold_remark"]


def test_every_part_of_a_blend_has_a_model_however_few_are_asked_for(demo, in_process, tmp_path):
    settings = QUICK | {"input": str(demo), "output": str(tmp_path), "epochs": 1}
    record = run_recipe(load_recipe("stats-gru+pme-ema+tfidf", settings=settings))
    assert (record["members"], record["models_used"]) == (["stats-gru", "pme-ema", "tfidf"], 3)


def test_models_that_move_between_workers_give_what_those_that_stay_do(
    demo, in_process, tmp_path, monkeypatch
):
    built = []

    def counted_model(fit, device):
        built.append(fit.member.number)
        return Model(fit, device)

    def probabilities(cores):
        built.clear()
        places = {"input": str(demo), "output": str(tmp_path)}
        run_recipe(load_recipe(settings=QUICK | places | {"models": 3, "cores": cores}))
        return probabilities_in(tmp_path).tolist()

    monkeypatch.setattr("quora_kernel.training.trainer.Model", counted_model)
    staying = probabilities(cores=1)
    assert built == [1, 2, 3]
    assert probabilities(cores=2) == staying
    assert len(built) > 3
