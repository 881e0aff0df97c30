import json
import shutil

import numpy as np
import pandas as pd
import pytest
from sklearn.base import BaseEstimator
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.naive_bayes import MultinomialNB
from sklearn.pipeline import make_pipeline

from quora_kernel.data.texts import TextRules
from quora_kernel.models.stats_gru import StatsGru
from quora_kernel.runtime.errors import KernelError
from quora_kernel.serving.folder import (
    Stored,
    facts_checksum,
    file_checksum,
    read_folder,
    write_folder,
)
from quora_kernel.settings import Method, Recipe
from quora_kernel.workbench.api import build, load_model, load_recipe, run_recipe
from quora_kernel.workbench.catalogue import recipe_names
from quora_kernel.workbench.estimator import SHIPPED_NETWORKS
from tests.support import QUICK, ROOT, column, probabilities_in, record_in, run

FIXTURE = ROOT / "tests/model-format-1"
PADDED = {"engine": "padded"}
FORMAT_1_GAVE = {
    "\u092f\u0939 \u0915\u093f\u0924\u093e\u092c \u0905\u091a\u094d\u091b\u0940": 0.151185,
    "\u8fd9\u672c\u4e66\u5f88\u597d": 0.19691,
    "Why are cafe\u0301s so dreadful?": 0.154756,
    "dreadful " * 30 + "How do I paint cats in Oslo? " * 30: 0.056786,
}
WITH_THRESHOLD = """
from quora_kernel.models.stats_gru import StatsGru
from quora_kernel.settings import Method, Recipe, RunSettings

RECIPE = Recipe("own", [Method("own", StatsGru)], RunSettings(threshold=0.999))
"""
ODD = [
    "",
    " ",
    "x" * 100_000,
    "why " * 25_000,
    "\u4e2d\u6587 \u043f\u043e\u0447\u0435\u043c\u0443",
    "\U0001f600",
    "\0",
]
IDEA = """
import torch
from torch import nn
from quora_kernel.settings import Method, Recipe

def clean(text):
    return text.replace("Why", "How")

def features(text):
    return [text.count("?"), len(text), text.startswith("Why")]

class Own(nn.Module):
    def __init__(self, width, statistics, hidden):
        super().__init__()
        self.words = nn.Embedding(50, 4)
        self.head = nn.Linear(width + 4 + statistics, 1)

    def forward(self, batch):
        vectors, mask = batch.padded()
        joined = torch.cat([vectors, self.words(batch.ids().clamp(max=49))], 2) * mask[..., None]
        return self.head(torch.cat([joined.sum(1), batch.statistics], 1))[:, 0]

RECIPE = Recipe("own", [Method("own", Own, clean=clean, features=features)])
"""


def questions_of(folder):
    return column(folder / "test.csv", "question_text")


@pytest.mark.parametrize(
    ("recipe", "settings"),
    [
        (
            "stats-gru",
            {
                "engine": "ragged",
                "fasttext_width": 8,
                "precision": "fp32",
                "pca_width": 16,
                "hidden": 16,
            },
        ),
        ("stats-gru+tfidf", {"models": 4, "folds": 2, "threshold": "tuned", "fasttext_width": 8}),
        ("pme-ema", {"models": 3, "vocabulary_limit": 40}),
        ("lstm-conv", {"models": 3}),
        ("lstm-gru", {"models": 2}),
    ],
)
def test_a_loaded_model_predicts_as_its_kernel_did(trained, own_demo, recipe, settings):
    texts, out = questions_of(own_demo), trained(recipe, input=str(own_demo), **settings)
    shutil.rmtree(own_demo)  # it needs no vector file
    model = load_model(
        out / "model", settings={"precision": "fp32", "engine": settings.get("engine", "padded")}
    )
    probabilities = model.predict_proba(texts)
    errors = np.abs(probabilities[:, 1] - probabilities_in(out))
    # Rounding can move a row by one rank, and so to its neighbour's probability.
    assert np.quantile(errors, 0.95 if model.recipe.run.averaging == "rank" else 1) < 1e-3
    # Ragged, and in bf16 if the CPU has it.
    by_default = load_model(out / "model").predict_proba(texts)
    assert np.abs(by_default - probabilities).mean() < 0.01
    assert probabilities.sum(1) == pytest.approx(1)
    assert model.predict(texts).tolist() == list(
        map(int, column(out / "submission.csv", "prediction"))
    )
    assert model.predict_proba(texts[7:8]) == pytest.approx(probabilities[7:8], abs=1e-4)
    assert all(0 <= model.predict_proba([text])[0, 1] <= 1 for text in ODD)
    assert sorted(path.name for path in out.iterdir() if path.is_dir()) == ["model"]


def test_every_shipped_network_can_be_loaded_by_its_name():
    shipped = {
        method.network.__name__ for name in recipe_names() for method in load_recipe(name).methods
    }
    assert shipped <= SHIPPED_NETWORKS.keys()


def vectors_of(model, text):
    """(tokens, width): the embedding's rows that the model's one network reads."""
    (features,) = model.model.features
    (inputs,) = features.inputs.values()
    arrays = features.transform(features.rules.parse([text], features.methods))
    blocks = [arrays[inputs[name]] for name in sorted(inputs) if name.startswith("block")]
    return np.hstack(blocks)[arrays[inputs["tokens"]][:-1]]


@pytest.mark.parametrize("recipe", ["stats-gru", "lstm-conv"])
def test_new_words_get_the_vectors_that_they_would_have_had_in_test_csv(trained, own_demo, recipe):
    for file in own_demo.glob("embeddings/*/*.txt"):
        with file.open("a") as end:
            for place, word in enumerate(["Zebra", "gnu", "yak"], 1):
                print(word, *[place] * 12, file=end)
    new = "Zebra zebra ZEBRA gnu yaks dreadfuul draedful qqqqq"
    unseen = load_model(trained(recipe, input=str(own_demo), unknown="zero") / "model")
    with (own_demo / "test.csv").open("a") as file:
        file.write(f"last,{new}\n")
    seen = load_model(trained(recipe, input=str(own_demo), unknown="zero") / "model")

    assert not set(new.split()) & set(unseen.model.features[0].lexicon.vocabulary)
    assert np.array_equal(vectors_of(unseen, new), vectors_of(seen, new))
    assert vectors_of(unseen, "gnu")[0, :12].tolist() == [2] * 12


def test_a_new_word_is_the_mean_of_its_subwords_as_a_rare_one_is(trained, own_demo):
    with (own_demo / "test.csv").open("a") as file:
        file.write("last,dreadfullest\n")
    model = load_model(trained(input=str(own_demo), fasttext_width=8) / "model")
    rare = vectors_of(model, "dreadfullest")
    id_of = model.model.features[0].lexicon.id_of
    id_of["forgotten"] = id_of.pop("dreadfullest")
    assert vectors_of(model, "dreadfullest") == pytest.approx(rare, abs=1e-3)
    assert rare[0, 24:32].any()


def test_a_kernel_saves_an_idea_which_loads_only_with_the_code_that_trained(demo, tmp_path):
    (idea := tmp_path / "idea.py").write_text(IDEA)
    done = run(
        build(load_recipe(idea, settings=QUICK | {"save": True}), tmp_path / "dist"),
        demo,
        cwd=tmp_path / "out",
    )
    assert (done.returncode, done.stderr) == (0, "")
    folder, expected = tmp_path / "out/model", probabilities_in(tmp_path / "out")
    idea.write_text(f"# a comment\n{IDEA}".replace("joined", "both"))
    for engine in ("ragged", "padded"):
        model = load_model(folder, idea, {"engine": engine, "precision": "fp32"})
        assert model.predict_proba(questions_of(demo))[:, 1] == pytest.approx(expected, abs=1e-3)

    mounted = tmp_path / "kaggle/input"
    shutil.copytree(folder, mounted / "notebooks/me/training/model")
    (mounted / "competitions/quora").mkdir(parents=True)
    shutil.copy(demo / "test.csv", mounted / "competitions/quora")
    script = build(
        load_recipe(idea, settings={"load": "model", "engine": "padded", "precision": "fp32"}),
        tmp_path / "inference",
    )
    assert "def optimizer_for" not in script.read_text()
    assert run(script, None, cwd=tmp_path / "kaggle/working").stderr == ""
    assert probabilities_in(tmp_path / "kaggle/working") == pytest.approx(expected, abs=1e-3)
    assert (
        record_in(tmp_path / "kaggle/working")["threshold"]
        == record_in(tmp_path / "out")["threshold"]
    )

    with pytest.raises(
        KernelError,
        match=r"no method called own has the code .* \(Own, clean, features\); .* FILE.py",
    ):
        load_model(folder)
    for old, new, cause in [
        ('"How"', '"Who"', "the clean of own is not the one that trained"),
        ("len(text)", "len(text) + 1", "the features of own is not"),
        ('startswith("Why")', 'startswith("Isn")', "the features of own is not"),
        ("joined.sum(1)", "joined.mean(1)", "the network of own is not"),
        ("(50, 4)", "(60, 4)", "this code does not fit the saved models .*size mismatch"),
        (", clean=clean", "", "no method called own has"),
    ]:
        idea.write_text(IDEA.replace(old, new))
        with pytest.raises(KernelError, match=cause):
            load_model(folder, idea)


class Bayes(BaseEstimator):
    def fit(self, texts, labels):
        counter = CountVectorizer()
        bayes = MultinomialNB().fit(counter.fit_transform(texts), labels)
        odds = np.diff(bayes.feature_log_prob_, axis=0)[0]
        self.state = {"words": counter.get_feature_names_out(), "odds": odds, "bias": -1.5}
        return self

    def decision_function(self, texts):
        counts = CountVectorizer(vocabulary=self.state["words"]).transform(texts)
        return counts @ self.state["odds"] + self.state["bias"]

    def state_dict(self):
        return self.state

    def load_state_dict(self, arrays):
        self.state = arrays


def test_a_users_classifier_is_saved_with_its_words(trained, demo, monkeypatch):
    recipe = Recipe("bayes", [Method("bayes", Bayes())])
    out = trained(recipe)
    found = load_model(out / "model", recipe).predict_proba(questions_of(demo))
    assert found[:, 1] == pytest.approx(probabilities_in(out), abs=1e-6)

    monkeypatch.setattr(Bayes, "state_dict", lambda self: {"table": {"a": 1}})
    with pytest.raises(KernelError, match="table can't be saved"):
        trained(recipe)


class WithExtraState(StatsGru):
    def get_extra_state(self):
        return {"anything": object()}


@pytest.mark.parametrize(
    ("method", "cause"),
    [
        (
            Method("part", make_pipeline(CountVectorizer(), MultinomialNB())),
            "a classifier needs state_dict",
        ),
        (
            Method("part", StatsGru, clean=lambda text: f"{text} {np.random.random()}"),
            "its clean gives another",
        ),
        (Method("part", WithExtraState), "its _extra_state is not a tensor"),
    ],
)
def test_what_cannot_be_saved_is_refused_before_training(trained, method, cause, capsys):
    with pytest.raises(KernelError, match=f"part can't be saved: {cause}"):
        trained(Recipe("mine", [method]))
    assert "epoch" not in capsys.readouterr().out


def test_an_earlier_model_is_set_aside_and_a_failed_run_leaves_none(trained):
    out = trained()
    (out / ".model-draft").mkdir()  # as a killed run leaves it
    (out / ".model-draft/stray").touch()
    with pytest.raises(KernelError, match="no model was trained"):
        trained(learning_rate=1e9)
    trained()
    assert [path.name for path in out.glob("*model*")] == ["model"]
    assert not (out / "model/stray").exists()
    assert [load_model(one).threshold for one in out.glob("earlier-runs/*/model")] == [0.36]


def test_a_run_without_save_moves_the_old_model_aside(trained):
    trained()
    out = trained(save=False)
    assert not (out / "model").exists()
    assert load_model(out / "earlier-runs/1/model").threshold == 0.36
    assert (out / "earlier-runs/1/submission.csv").exists()


def test_a_mistyped_input_leaves_the_model_where_it_is(trained, tmp_path):
    out = trained()
    with pytest.raises(KernelError, match="mistyped"):
        trained(input=str(tmp_path / "mistyped"))
    assert load_model(out / "model").threshold == 0.36


def test_training_again_into_its_folder_leaves_a_loaded_model_as_it_was(trained, demo):
    texts = questions_of(demo)
    ranked = {"averaging": "rank", "threshold": "rank:0.85"}  # loading itself uses no ranks
    folder = trained(**ranked) / "model"
    expected = load_model(folder, settings=PADDED).predict_proba(texts)
    running = load_model(folder, settings=PADDED)
    trained(seed=5, epochs=1, **ranked)
    assert np.array_equal(running.predict_proba(texts), expected)
    assert not np.allclose(load_model(folder, settings=PADDED).predict_proba(texts), expected)


def test_an_inference_kernel_keeps_the_saved_threshold_unless_it_is_given_one(
    trained, demo, tmp_path
):
    (idea := tmp_path / "idea.py").write_text(WITH_THRESHOLD)
    out = trained(load_recipe(idea), holdout=0.2, threshold="tuned")
    recipe = load_recipe(idea, settings=PADDED | {"load": str(out / "model")})
    done = run(build(recipe, tmp_path / "dist"), demo, cwd=tmp_path / "inferred")
    assert done.stderr == ""
    for key in ("threshold", "flagged"):
        assert record_in(tmp_path / "inferred")[key] == record_in(out)[key]

    given = {"threshold": 0.25, "input": str(demo), "output": str(tmp_path / "given")}
    assert run_recipe(recipe.changed(given))["threshold"] == 0.25


def test_a_saved_model_reads_a_long_text_whole_unless_it_had_a_length(trained):
    padding = " How do I paint cats in Oslo?" * 20
    texts = [f"{word} {padding}" for word in ("dreadful", "friendly")]
    whole = load_model(trained(statistics="none") / "model", settings=PADDED)
    rude, kind = whole.predict_proba(texts)[:, 1]
    assert rude > 2 * kind

    cut = load_model(trained(statistics="none", predict_length=70) / "model", settings=PADDED)
    rude, kind = cut.predict_proba(texts)[:, 1]
    assert rude == pytest.approx(kind)


def test_a_model_of_format_1_keeps_its_tokens_and_its_lengths():
    """The probabilities are those that release 0.1.0 gives."""
    model = load_model(FIXTURE, settings=PADDED)
    assert "auto" not in {method.predict_length for method in model.recipe.methods}
    assert model.predict_proba(list(FORMAT_1_GAVE))[:, 1] == pytest.approx(
        list(FORMAT_1_GAVE.values()), abs=2e-5
    )


def test_a_model_keeps_its_tokens_when_the_default_pattern_changes(trained, demo, monkeypatch):
    out = trained("stats-gru+tfidf", models=2)
    monkeypatch.setattr(TextRules.__init__, "__defaults__", (".", True))
    monkeypatch.setattr("quora_kernel.models.tfidf.TOKEN", ".")
    found = load_model(out / "model", settings=PADDED).predict_proba(questions_of(demo))
    assert found[:, 1] == pytest.approx(probabilities_in(out), abs=1e-3)


def test_arrays_of_any_type_come_back_as_they_were_written(tmp_path):
    arrays = {
        "model 1 epoch 0/words": np.array([["caf\xe9", ""], ["a", "bc"]]),
        "model 1 epoch 0/name": np.array("one"),
        "model 1 epoch 0/bytes": np.array([b"ab", b"c"]),
        "model 1 epoch 0/steps": np.array(3),
        "texts of a/b/turned": np.arange(6, dtype=np.float16).reshape(2, 3).T,
        "texts of a/b/none": np.zeros((0, 4), bool),
    }
    write_folder(tmp_path, Stored({"threshold": 0.1 + 0.2}, arrays))
    stored = read_folder(tmp_path)
    assert stored.facts["threshold"] == 0.1 + 0.2
    assert stored.arrays.keys() == arrays.keys()
    for name, array in arrays.items():
        np.testing.assert_array_equal(stored.arrays[name], array, strict=True)


@pytest.mark.parametrize("name", ["weights.safetensors", "features.safetensors"])
def test_a_damaged_file_of_format_2_is_named(trained, name):
    path = trained() / "model" / name
    content = path.read_bytes()
    for damaged in (content[:-9], content[:-1] + bytes([content[-1] ^ 1]), b""):
        path.write_bytes(damaged)
        with pytest.raises(KernelError, match=f"damaged, as {name} is not as it was written$"):
            load_model(path.parent)
    path.unlink()
    with pytest.raises(KernelError, match=f"damaged, as {name} is missing$"):
        load_model(path.parent)


def test_a_model_of_format_1_gives_the_probabilities_that_it_gave():
    expected = pd.read_csv(FIXTURE / "expected.csv", keep_default_na=False)
    model = load_model(FIXTURE, settings={"precision": "fp32"})
    assert len({method.network for method in model.recipe.methods}) == 7
    assert model.predict_proba(expected.question_text)[:, 1] == pytest.approx(
        expected.probability.tolist(), abs=1e-3
    )
    assert model.predict_proba([]).shape == (0, 2)
    for wrong in ("one text", ["a", None], expected, ["\udce9"]):
        with pytest.raises(KernelError, match=r"give a list of texts|is not Unicode text"):
            model.predict(wrong)


@pytest.mark.parametrize(
    ("name", "change", "cause"),
    [
        ("3.npy", lambda data: data[:-9], "damaged, as 3.npy is not as it was written"),
        ("3.npy", lambda data: data[:-9] + bytes(9), "damaged, as 3.npy is not"),
        ("3.npy", None, "damaged, as 3.npy is missing"),
        ("model.json", lambda data: data[:-9], "damaged, as model.json is not"),
        (
            "model.json",
            lambda data: data.replace(b'"hidden": 4', b'"hidden": 5'),
            "damaged, as model.json is not",
        ),
        (
            "model.json",
            lambda data: data.replace(b'"format": 1', b'"format": 99'),
            "in a newer format; upgrade",
        ),
        ("model.json", None, "not a saved model"),
    ],
)
def test_a_damaged_or_newer_folder_gets_one_line(tmp_path, name, change, cause):
    path = shutil.copytree(FIXTURE, tmp_path / "model") / name
    path.write_bytes(change(path.read_bytes())) if change else path.unlink()
    with pytest.raises(KernelError, match=f"^[^\n]*{cause}[^\n]*$"):
        load_model(path.parent)


class MakesAFile:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


def test_a_pickle_in_the_folder_is_never_run(tmp_path):
    folder = shutil.copytree(FIXTURE, tmp_path / "model")
    facts = json.loads((folder / "model.json").read_text())
    entry = facts["arrays"]["weights 1 0"]
    np.savez(folder / entry["file"], weight=np.array([MakesAFile(tmp_path / "ran")]))
    entry["crc32"] = file_checksum(folder / entry["file"])
    del facts["crc32"]
    (folder / "model.json").write_text(json.dumps(facts | {"crc32": facts_checksum(facts)}))
    with pytest.raises(KernelError, match="Object arrays cannot be loaded"):
        load_model(folder)
    assert not (tmp_path / "ran").exists()
