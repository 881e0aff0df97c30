import json
import shutil

import numpy as np
import pandas as pd
import pytest
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.naive_bayes import MultinomialNB
from sklearn.pipeline import make_pipeline

from quora_kernel.data.embedding import Lexicon, blocks_of, file_block, flag_block
from quora_kernel.data.tokens import tokenize
from quora_kernel.models.stats_gru import StatsGru
from quora_kernel.runtime.errors import KernelError
from quora_kernel.serving import words
from quora_kernel.serving.folder import facts_checksum, file_checksum
from quora_kernel.settings import Method, Recipe
from quora_kernel.tasks.other_data import read_questions
from quora_kernel.workbench.api import build, load_model, load_recipe
from quora_kernel.workbench.catalogue import recipe_names
from quora_kernel.workbench.predicting import SHIPPED_NETWORKS
from tests.support import QUICK, ROOT, column, probabilities_in, record_in, run

FIXTURE = ROOT / "tests/model-format-1"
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
        self.words, self.head = nn.Embedding(50, 4), nn.Linear(width + 4 + statistics, 1)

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
    by_default = load_model(out / "model").predict_proba(
        texts
    )  # ragged, and in bf16 if the CPU has it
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


@pytest.mark.parametrize("recipe", ["stats-gru", "lstm-conv"])
def test_new_words_get_the_vectors_that_they_would_have_had_in_test_csv(
    trained, own_demo, recipe, monkeypatch
):
    for file in own_demo.glob("embeddings/*/*.txt"):
        with file.open("a") as end:
            end.writelines(
                f"{word} {' '.join([str(place)] * 12)}\n"
                for place, word in enumerate(["Zebra", "gnu", "yak"], 1)
            )
    model = load_model(trained(recipe, input=str(own_demo), unknown="zero") / "model")
    (member,) = model.models
    new = "Zebra zebra ZEBRA gnu yaks dreadfuul draedful qqqqq"
    corpus = tokenize([*read_questions(own_demo).texts, new])
    whole = Lexicon(corpus, own_demo, set(member.method.look_up), lambda: None)
    saved = words.SavedLexicon(model.vocabularies[recipe], ["", *new.split()])
    assert len(saved.new) == 8
    for block in blocks_of(member):
        expected = (file_block if hasattr(block, "weights") else flag_block)(block, whole)[
            corpus.tokens[-8:]
        ]
        assert np.array_equal(saved.block(block)[1:], expected)
    assert saved.block(blocks_of(member)[0])[4].tolist() == [2] * 12


def test_a_new_word_is_the_mean_of_its_subwords_as_a_rare_one_is(trained, own_demo):
    with (own_demo / "test.csv").open("a") as file:
        file.write("last,dreadfullest\n")
    model = load_model(trained(input=str(own_demo), fasttext_width=8) / "model")
    vocabulary, block = model.vocabularies["stats-gru"], blocks_of(*model.models)[2]
    rare = words.SavedLexicon(vocabulary, ["", "dreadfullest"]).block(block)
    vocabulary.id_of["forgotten"] = vocabulary.id_of.pop("dreadfullest")
    assert words.SavedLexicon(vocabulary, ["", "dreadfullest"]).block(block) == pytest.approx(
        rare, abs=1e-3
    )
    assert rare[1].any()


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
    assert "def train_epoch" not in script.read_text()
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
    (trained() / ".model-killed/draft").mkdir(parents=True)
    with pytest.raises(KernelError, match="no model was trained"):
        trained(learning_rate=1e9)
    out = trained()
    assert [path.name for path in out.glob("*model*")] == ["model"]
    assert [load_model(one).threshold for one in out.glob("earlier-runs/*/model")] == [0.36]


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
            lambda data: data.replace(b'"format": 1', b'"format": 2'),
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
