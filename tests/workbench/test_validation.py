import json
import os
import re
import shutil
import subprocess
import sys
from collections import Counter
from html.parser import HTMLParser

import nbformat
import numpy as np
import pandas as pd
import pytest
from distributed import LocalCluster
from nbclient import NotebookClient
from sklearn.metrics import f1_score, roc_auc_score

from quora_kernel.runtime.errors import KernelError
from quora_kernel.runtime.output import write_csv
from quora_kernel.runtime.workers import Worker
from quora_kernel.workbench.api import ablate, build, cross_validate, load_recipe, open_study, score
from quora_kernel.workbench.cli import main
from quora_kernel.workbench.old_settings import current_parts
from quora_kernel.workbench.validation import running, staleness
from quora_kernel.workbench.validation.ablation import published_ablations
from quora_kernel.workbench.validation.rules import rule_for, thresholds_from_others
from quora_kernel.workbench.validation.saved import one_fold_of
from quora_kernel.workbench.validation.study import Study
from quora_kernel.workbench.validation.uncertainty import Estimate, f1_difference
from tests.support import QUICK, ROOT, column, record_in, run

RECIPE = load_recipe(settings=QUICK | {"models": 2})
MARKUP = "<script>alert(1)</script>"


@pytest.fixture(scope="module")
def validated(demo, tmp_path_factory):
    folder = tmp_path_factory.mktemp("cv")
    path = shutil.copytree(demo, folder / "input") / "train.csv"
    texts = [f"{text} \u200b {MARKUP}" for text in column(path, "question_text")]
    write_csv(path, {"question_text": texts, "target": column(path, "target")})
    return folder, cross_validate(RECIPE, folder / "input", folder / "out", folds=3)


def test_the_tuned_threshold_reaches_the_script(validated, tmp_path):
    folder, study = validated
    assert study.f1.low < study.f1.value < study.f1.high
    assert study.f1.value == pytest.approx(f1_score(study.labels, study.flagged))
    assert study.f1.value > 0.8
    assert (list(study.by_size.index), list(study.by_epoch.index)) == ([1, 2], [1, 2])
    tuned = load_recipe(config=folder / "out/tuned.toml")
    assert (tuned.methods, tuned.run.device) == (RECIPE.methods, "auto")
    run(build(tuned, tmp_path), folder / "input", "engine=padded", "cores=1", cwd=tmp_path / "out")
    assert record_in(tmp_path / "out")["settings"]["threshold"] == study.threshold
    assert score(tmp_path / "out/submission.csv", folder / "input/solution.csv")["f1"] > 0.8


def test_the_report_is_self_contained_and_escapes_questions(validated):
    tags, texts, links = [], [], []

    class Reader(HTMLParser):
        def handle_starttag(self, tag, attributes):
            tags.append(tag)
            links.extend(value for name, value in attributes if name.endswith(("href", "src")))

        def handle_data(self, data):
            texts.append(data)

    Reader().feed((validated[0] / "out/report.html").read_text("utf-8"))
    assert any(text.endswith(MARKUP) for text in texts)
    assert any("<U+200B> (900)" in text for text in texts)
    assert "script" not in tags
    assert "svg" in tags
    assert all(link.startswith("#") for link in links)


def test_only_missing_or_stale_fits_are_made_again(
    validated, in_process, tmp_path, capsys, monkeypatch
):
    folder, study = validated
    output = shutil.copytree(folder / "out", tmp_path / "out")
    next((output / "fits").glob("*-1.csv")).unlink()
    resumed = cross_validate(RECIPE.changed({"threshold": 0.5}), folder / "input", output, folds=3)
    assert "1 fits to make; 5 are saved" in capsys.readouterr().out
    assert np.array_equal(resumed.probabilities, study.probabilities)

    def reused(recipe=RECIPE, folds=3, flip=False):
        validation = running.Validation(recipe, folder / "input", output, folds, [Worker(tmp_path)])
        validation.questions.labels[0] ^= flip
        return sum(path.exists() for fold in validation.plan(recipe) for path in fold)

    changed = [
        RECIPE.changed({key: value})
        for key, value in (("hidden", 9), ("flags", False), ("seed", 7))
    ]
    assert reused() == 6
    assert [reused(folds=4), reused(flip=True), *map(reused, changed)] == [0] * 5

    package = shutil.copytree(ROOT / "quora_kernel", tmp_path / "quora_kernel")
    monkeypatch.setattr(staleness, "PACKAGE", package)
    before = staleness.code_digest()
    (package / "workbench/cli.py").write_text("")
    assert staleness.code_digest() == before
    (package / "training/loop.py").write_text("")
    assert staleness.code_digest() != before


def test_another_study_and_an_edited_file_are_set_aside_and_still_open(
    validated, in_process, tmp_path
):
    folder, study = validated
    output = shutil.copytree(folder / "out", tmp_path / "out")
    cross_validate(RECIPE, folder / "input", output, folds=3)
    assert not (output / "earlier-runs").exists()
    (output / "tuned.toml").write_text("epochs = 9\n")
    cross_validate(RECIPE, folder / "input", output, folds=3)
    assert {path.name: path.read_text() for path in (output / "earlier-runs/1").iterdir()} == {
        "tuned.toml": "epochs = 9\n"
    }
    cross_validate(RECIPE.changed({"models": 1}), folder / "input", output, folds=3)
    assert repr(open_study(output / "earlier-runs/2")) == repr(study) != repr(open_study(output))


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("fits/first.csv", r",[^,]*$", ""),
        ("fits/first.csv", r",0\.(\d)", r",\g<1>0"),
        ("fits/first.csv", r"\d\n\Z", ""),
        ("fits/first.json", "}", ""),
        ("study.json", r'"rule"[\s\S]*', ""),
        ("rows.csv", r",\d\n\Z", ""),
    ],
)
def test_a_damaged_study_gets_one_line(name, old, new, tmp_path):
    path = shutil.copytree(ROOT / "tests/format-1", tmp_path / "study") / name
    path.write_text(re.sub(old, new, path.read_text(), flags=re.MULTILINE))
    with pytest.raises(KernelError, match=r"damaged|not a whole study"):
        open_study(tmp_path / "study")


def test_the_commands_leave_what_stacking_needs_and_keep_an_ablation(
    own_demo, in_process, tmp_path, capsys
):
    settings = [f"{key}={json.dumps(value)}" for key, value in QUICK.items()]
    common = ["--input", str(own_demo), "--output", str(tmp_path / "out"), "--folds", "2"]
    common += ["--set", *settings]
    blend = ["--recipe", "stats-gru+pme-ema", "--tune-weights"]
    main(["cv", *blend, *common, "models=2", "pme-ema.learning_rate=1e-7"])
    assert column(tmp_path / "out/oof.csv", "qid") == column(own_demo / "train.csv", "qid")
    test = pd.read_csv(tmp_path / "out/test-probabilities.csv")
    assert roc_auc_score(pd.read_csv(own_demo / "solution.csv").target, test.probability) > 0.9
    trained, untrained = load_recipe(config=tmp_path / "out/tuned.toml").methods
    assert trained.weight > 5 * untrained.weight

    (own_demo / "test.csv").unlink()
    main(["ablate", *common, "--versus-set", "seed=1"])
    assert "no verdict: needs 2 models" in capsys.readouterr().out
    assert column(tmp_path / "out/ablation.csv", "configuration") == ["stats-gru", "seed=1"]
    assert load_recipe(config=tmp_path / "out/ablation-1-seed-1.toml").run.seed == 1
    assert re.search(
        r"seed=1 fixed \d+ questions.*seed=1 broke",
        (tmp_path / "out/ablation.html").read_text("utf-8"),
        re.DOTALL,
    )


def test_an_unusable_plotting_backend_does_not_matter():
    command = [sys.executable, "-c", "import quora_kernel.workbench.validation.plots"]
    assert subprocess.call(command, env=os.environ | {"MPLBACKEND": "no-such-backend"}) == 0


def test_a_saved_study_opens_whole(validated):
    folder, study = validated
    assert repr(open_study(folder / "out")) == repr(study)


def test_format_1_still_opens():
    study = open_study(ROOT / "tests/format-1")
    assert study.probabilities.tolist() == pytest.approx([0.2, 0.1, 0.8, 0.7])
    assert (study.f1.value, study.train_seconds, study.recipe.methods[0].epochs) == (1, 3, 2)
    tuned = load_recipe(config=ROOT / "tests/format-1/tuned.toml")
    assert (tuned.run.threshold, tuned.methods[0].epochs) == (study.threshold, 2)


def test_a_released_study_of_best_opens_and_builds_the_blend_that_it_was_tuned_for():
    study = open_study(ROOT / "tests/format-1-best")
    assert (study.f1.value, *study.probabilities[:2]) == pytest.approx(
        (0.297872, 0.511616, 0.508261), abs=1e-6
    )
    tuned = load_recipe(config=ROOT / "tests/format-1-best/tuned.toml")
    assert [method.network.__name__ for method in tuned.methods] == [
        "PmeGru",
        "LstmConv",
        "StatsGru",
    ]
    assert list(study.by_part.index) == ["pme-ema", "lstm-conv", "stats-gru"]
    unused = {"least_length": 1}  # as the stored lengths are numbers
    for name in study.by_part.index:
        assert tuned.settings()[name] | unused == study.recipe.settings()[name] | unused
    assert tuned.run.threshold == study.threshold == "expected-f1"
    assert (
        load_recipe("best", ROOT / "tests/format-1-best/tuned.toml") == tuned != load_recipe("best")
    )


def test_format_2_opens_with_the_parts_that_were_trained():
    """It was saved with the engine "stacked", and with two models for three parts."""
    study = open_study(ROOT / "tests/format-2")
    assert str(study.f1) == "0.6429 (0.4000 to 0.8235)"
    assert study.probabilities[:3] == pytest.approx([0.23381079, 0.10182359, 0.25338343])
    assert study.test_probabilities[:2] == pytest.approx([0.17515868, 0.10904074])
    assert study.by_part.weight.to_dict() == {"stats-gru": 0.108, "tfidf": 0.892}
    assert [method.name for method in study.tuned().methods] == ["stats-gru", "tfidf"]
    assert study.recipe.run.engine == "auto"
    assert repr(study).endswith("tunes the threshold to auto:rank:0.7.")

    tuned = load_recipe(config=ROOT / "tests/format-2/tuned.toml")
    assert tuned.run.threshold == study.threshold
    assert [method.weight for method in tuned.methods[:2]] == [0.108, 0.892]
    assert (tuned.methods[0].train_length, tuned.methods[0].predict_length) == (55, 70)


@pytest.mark.filterwarnings("error")
def test_every_part_is_validated_and_no_library_warns(demo, in_process, tmp_path):
    recipe = load_recipe("stats-gru+tfidf", settings=QUICK)
    study = cross_validate(recipe, demo, tmp_path, 2, tune_weights=True)
    assert list(study.by_part.index) == ["stats-gru", "tfidf"]
    assert repr(open_study(tmp_path)) == repr(study)
    table = ablate(recipe, demo, tmp_path, {"the same": recipe}, 2)
    assert table.verdict[1] == "within noise"


def test_shuffled_labels_score_at_chance(own_demo, in_process, tmp_path):
    path = own_demo / "train.csv"
    labels = np.random.default_rng(0).permutation(column(path, "target"))
    # Each row has a word of its own to be learned by, and comes twice, so that a leak would show.
    texts = [
        f"{text} {qid}"
        for text, qid in zip(column(path, "question_text"), column(path, "qid"), strict=True)
    ]
    write_csv(path, {"question_text": texts * 2, "target": [*labels] * 2})
    recipe = RECIPE.changed({"models": 1, "epochs": 5, "unknown": "noise", "decay": 1})
    study = cross_validate(recipe, own_demo, tmp_path / "out", folds=3)
    rate = study.labels.mean()
    assert study.f1.value < 2 * rate / (1 + rate) + 0.03  # the F1 of flagging every row
    assert roc_auc_score(study.labels, study.probabilities) == pytest.approx(0.5, abs=0.07)


def test_fits_on_a_dask_cluster_equal_local_ones(validated, in_process, tmp_path):
    folder, study = validated
    data = folder / "input"
    settings = QUICK | {"easy_below": 0.5, "epoch_weights": [1, 2]}
    blend = load_recipe(f"{ROOT / 'examples/focal.py'}+tfidf", settings=settings)
    with LocalCluster(
        n_workers=1, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
    ) as cluster:
        address = cluster.scheduler_address
        remote = cross_validate(RECIPE, data, tmp_path, folds=3, scheduler=address)
        assert cluster.scheduler.n_tasks >= 6
        ablate(RECIPE, data, tmp_path, {"blend": blend}, folds=3, scheduler=address)
    assert remote.probabilities == pytest.approx(study.probabilities, abs=1e-6)

    saved = set((tmp_path / "fits").iterdir())
    remote = cross_validate(blend, data, tmp_path, folds=3)
    assert set((tmp_path / "fits").iterdir()) == saved
    local = cross_validate(blend, data, tmp_path / "local", folds=3)
    assert remote.probabilities == pytest.approx(local.probabilities, abs=1e-6)
    assert remote.test_probabilities == pytest.approx(local.test_probabilities, abs=1e-6)


def test_an_ablation_tells_a_real_loss_from_noise(validated, in_process):
    folder, _ = validated
    others = {
        "the same": RECIPE,
        "one token": RECIPE.changed({"train_length": 1, "predict_length": 1, "statistics": "none"}),
    }
    table = ablate(RECIPE, folder / "input", folder / "out", others, folds=3)
    assert table.verdict.tolist() == ["", "within noise", "worse"]


def test_the_luck_of_the_seeds_widens_an_interval():
    # In each fold one model scores 1 and the other 0: a variance of 1/4, and 1/8 for the mean.
    recipe = RECIPE.changed({"threshold": "expected-f1"})
    fold = dict(zip(recipe.members(), np.array([[[0.1, 0.9]], [[0.8, 0.2]]]), strict=True))
    labels, fold_of = np.array([[0, 1, 0, 1], [0, 0, 1, 1]])
    study = Study(recipe, labels, fold_of, [fold, fold], [], 1, False, [0, 1], "expected-f1")
    assert study.seed_luck == pytest.approx((1 / 8, 2))
    noise = (4 / 2.776) ** 2 / 2, 2  # 2.776 is Student's t with 4 degrees of freedom
    widened = Estimate(1, -2, 4).widened(noise, noise)
    assert (widened.low, widened.high) == pytest.approx((-4, 6), abs=1e-3)


def test_a_folds_threshold_is_chosen_without_it():
    low, high = (np.array([0, 1]), np.array([0.1, 0.3])), (np.array([0, 1]), np.array([0.7, 0.9]))
    assert thresholds_from_others([low, high], "pooled") == pytest.approx([0.8, 0.2])


def test_a_rank_recipe_gets_a_rank_threshold():
    run_settings = load_recipe("lstm-conv").run
    assert rule_for(run_settings) == "least-loss-rank"
    with pytest.raises(KernelError, match="gives a probability"):
        rule_for(run_settings, "pooled")


def test_the_paired_interval_equals_a_plain_bootstrap():
    rng = np.random.default_rng(1)
    labels = (rng.random(1500) < 0.2).astype(int)
    first = (labels == 1) ^ (rng.random(1500) < 0.1)
    second = first ^ (rng.random(1500) < 0.03)

    def plain_f1(flagged, rows):
        return (
            2
            * (labels[rows] * flagged[rows]).sum(-1)
            / (labels[rows].sum(-1) + flagged[rows].sum(-1))
        )

    rows = rng.integers(1500, size=(2000, 1500))
    low, high = np.quantile(plain_f1(first, rows) - plain_f1(second, rows), [0.025, 0.975])
    estimate = f1_difference(labels, first, second)
    assert estimate.value == pytest.approx(f1_score(labels, first) - f1_score(labels, second))
    assert (estimate.low, estimate.high) == pytest.approx((low, high), abs=0.003)


@pytest.mark.parametrize("name", ["quick-start", "study"])
def test_the_notebooks_run(name, tmp_path):
    notebook = nbformat.read(ROOT / "notebooks" / f"{name}.ipynb", 4)
    NotebookClient(notebook, resources={"metadata": {"path": tmp_path}}).execute()
    assert (tmp_path / "runs/dist/kernel.py").exists()


def test_cv_ignores_the_kernels_own_folds():
    recipe = load_recipe("stats-gru+tfidf", settings={"folds": 5, "threshold": "tuned"})
    members = one_fold_of(recipe).members()
    assert Counter(member.method.name for member in members) == {"stats-gru": 6, "tfidf": 1}


def test_a_study_with_a_classifier_and_a_pilot_opens_and_resumes_alike(demo, in_process, tmp_path):
    settings = {"files_per_model": 1, "easy_below": 0.5, "models": 3}
    recipe = load_recipe("stats-gru+tfidf", settings=QUICK | settings)
    study = cross_validate(recipe, demo, tmp_path, 2)
    assert open_study(tmp_path).recipe.settings() == study.recipe.settings()
    (tmp_path / json.loads((tmp_path / "study.json").read_text())["fits"][0][2]).unlink()
    assert np.array_equal(
        cross_validate(recipe, demo, tmp_path, 2).probabilities, study.probabilities
    )


def test_ablations_suit_a_recipe_with_no_files_and_need_the_same_rows(demo, in_process, tmp_path):
    assert list(published_ablations(load_recipe(settings={"files": []}))) == [
        "without the flags",
        "without statistics",
    ]
    with pytest.raises(KernelError, match="must agree on text_column"):
        ablate(
            load_recipe(), demo, tmp_path, {"other": load_recipe(settings={"text_column": "qid"})}
        )


def test_a_settings_file_of_todays_best_is_not_taken_for_the_released_one():
    assert current_parts(
        ["best", "idea.py"], {"stats-gru": {"weight": 1}, "gru": {"weight": 1}}
    ) == [
        "best",
        "idea.py",
    ]
