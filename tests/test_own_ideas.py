"""A recipe from the user's own file, from `cv` to the generated script."""

import json
import os
import shutil
import subprocess
import sys
import textwrap
from functools import partial

import nbformat
import numpy as np
import pytest
import torch
from nbclient import NotebookClient
from torch import nn

from quora_kernel.models.gru import GRU_CELL
from quora_kernel.models.recurrent import Recurrent
from quora_kernel.models.stats_gru import StatsGru
from quora_kernel.runtime.devices import cpu_has
from quora_kernel.settings import Method, Recipe
from quora_kernel.workbench.api import (
    KernelError,
    build,
    check_recipe,
    cross_validate,
    load_recipe,
    run_recipe,
    score,
)
from quora_kernel.workbench.cli import main
from tests.support import QUICK, ROOT, probabilities_in, record_in, run

EXAMPLES = sorted((ROOT / "examples").glob("*.py"))
WORDS = [f"{key}={json.dumps(value)}" for key, value in QUICK.items()]


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.stem)
def test_an_example_goes_through_cv_into_a_script_that_learns(
    example, demo, in_process, tmp_path, monkeypatch
):
    (tmp_path / "mine").mkdir()
    shutil.copy(example, tmp_path / "mine/idea.py")
    monkeypatch.chdir(tmp_path / "mine")
    check_recipe(load_recipe("idea.py"), embedding_width=20)
    files = ["--recipe", "idea.py", "--input", str(demo), "--output", "runs/cv"]
    main(["cv", *files, "--folds", "2", "--set", *WORDS])
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine").rename(tmp_path / "moved")
    main(["build", "--config", "moved/runs/cv/tuned.toml"])
    source = (tmp_path / "dist/kernel.py").read_text()
    assert source.index("= idea.py =") < source.index("= The training loop =")
    done = run(
        tmp_path / "dist/kernel.py",
        demo,
        "cores=1",
        "engine=padded",
        "epochs=4",
        cwd=tmp_path / "out",
    )
    assert (done.returncode, done.stderr, "WARNING" in done.stdout) == (0, "", False)
    assert score(tmp_path / "out/submission.csv", demo / "solution.csv")["f1"] > 0.8


IDEA = """
import functools
from dataclasses import replace
from time import time

import numpy
import torch.nn.functional as F
from scipy.special import expit
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC

import helpers as h
from quora_kernel.models.stats_gru import StatsGru as Base
from quora_kernel.settings import Method, Recipe

SETTINGS = {"dropout": 0.2}
np = "not numpy"


class Batch(Base):
    def __init__(self, *widths, dropout):
        super().__init__(*widths)
        self.head[2].p = dropout


RULES = []
print = functools.partial(print, flush=True)


@RULES.append
def only_registered(text):
    return text.replace("so", "very")


@functools.lru_cache
def predict(text):
    return RULES[0](h.tokenize(text)) if time() and np else print(text)


FIRST = Method("first", functools.partial(Batch, dropout=SETTINGS["dropout"]), clean=predict)
SECOND = replace(
    FIRST,
    name="second",
    clean=None,
    features=lambda text: expit(numpy.log1p(len(text))),
    loss=F.mse_loss,
)
RECIPE = Recipe(
    "idea", [FIRST, SECOND, Method("svm", make_pipeline(CountVectorizer(), LinearSVC()))]
)

if __name__ == "__main__":
    from quora_kernel.workbench import api
    api.build(RECIPE)
"""


@pytest.fixture
def idea(tmp_path):
    (tmp_path / "helpers.py").write_text(
        'def tokenize(text):\n    return text.replace("\u2019", "\'").lower()\n', "utf-8"
    )
    (tmp_path / "idea.py").write_text(IDEA)
    return tmp_path / "idea.py"


def test_a_file_that_was_not_written_for_a_bundler_predicts_the_same_in_a_kernel(
    idea, demo, tmp_path
):
    recipe = load_recipe(
        f"{idea}+tfidf", settings=QUICK | {"models": 6, "input": str(demo), "output": str(tmp_path)}
    )
    assert [member.method.name for member in recipe.members()] == [
        "first",
        "second",
        "svm",
        "tfidf",
        "first",
        "second",
    ]
    run_recipe(recipe)
    done = run(
        build(recipe, tmp_path / "dist"), demo, f"output={tmp_path / 'out'}", cwd=tmp_path / "out"
    )
    assert (done.stderr, record_in(tmp_path / "out")["gave_up"]) == ("", [])
    assert np.array_equal(probabilities_in(tmp_path), probabilities_in(tmp_path / "out"))
    assert score(tmp_path / "out/submission.csv", demo / "solution.csv")["f1"] > 0.85


def test_saved_fits_follow_the_users_code_and_only_that(idea, demo, in_process, tmp_path, capsys):
    def fits_made():
        cross_validate(
            load_recipe(f"{idea}+stats-gru", settings=QUICK | {"models": 4, "epochs": 1}),
            demo,
            tmp_path / "cv",
            2,
        )
        return int(capsys.readouterr().out.split(" fits to make")[0].split()[-1])

    assert [fits_made(), fits_made()] == [8, 0]
    (helpers := tmp_path / "helpers.py").write_text(
        helpers.read_text("utf-8").replace("lower", "upper"), "utf-8"
    )
    assert fits_made() == 2
    idea.write_text(IDEA.replace("p = dropout", "p = dropout / 2"))
    assert fits_made() == 4


def test_each_method_has_its_own_cleaning_and_features(fits_of):
    plain = Method("plain", StatsGru, statistics="counts", fasttext_width=0)
    own = Method(
        "own",
        StatsGru,
        statistics="none",
        fasttext_width=0,
        clean=lambda text: text[:3],
        features=lambda text: (len(text), 1),
    )
    first, second = (fit.dataset("cpu") for fit in fits_of(Recipe("two", [plain, own]))[:2])
    assert first.lengths.min() > 4
    assert second.lengths.max() <= 2
    features = second.window(torch.arange(1200), 2, "end").statistics
    assert features.mean(0).tolist() == pytest.approx([0, 0], abs=0.01)
    assert features.std(0).tolist() == pytest.approx([1, 0], abs=0.01)


@pytest.mark.parametrize(
    ("hooks", "message"),
    [
        ({"clean": str.split}, r"clean failed on row 0, .*it must return text, but gave \["),
        ({"clean": lambda text: ""}, "clean leaves nothing"),
        (
            {"features": lambda text: [1] * len(text)},
            r"features must always return as many numbers",
        ),
        ({"features": lambda text: np.nan}, r"features failed on row 0, .*but gave \[nan\]"),
    ],
)
def test_a_hook_that_returns_the_wrong_thing_is_named(hooks, message, fits_of):
    with pytest.raises(KernelError, match=message):
        fits_of(Recipe("wrong", [Method("wrong", StatsGru, **hooks)]))


class Mistaken(nn.Module):
    def __init__(self, embedding_width, statistics_width, hidden, finish):
        super().__init__()
        self.recurrent = Recurrent(GRU_CELL, embedding_width, 4)
        self.plain = nn.GRU(8, 1, batch_first=True)
        self.finish = finish

    def forward(self, batch):
        return self.finish(self, batch, batch.read(self.recurrent).float())


@pytest.mark.parametrize(
    ("finish", "message"),
    [
        (
            lambda self, batch, states: batch.pool(self.plain(states)[0]).max[:, 0],
            "depends on the other questions",
        ),
        (
            lambda self, batch, states: batch.padded(states)[0].softmax(0).sum((1, 2)),
            "depends on the other questions",
        ),
        (
            lambda self, batch, states: batch.pool(states).max[:, :2],
            r"a logit for each row, \(8,\), and not .*\(8, 2\)",
        ),
        (
            lambda self, batch, states: states.mean() * 0 + batch.ids().cumsum(0)[:, 0],
            "depends on the other questions",
        ),
        (
            lambda self, batch, states: nn.functional.dropout(batch.pool(states).max).sum(1),
            "predicts at random",
        ),
    ],
)
def test_a_network_that_would_be_silently_wrong_is_refused(finish, message):
    with pytest.raises(KernelError, match=message):
        check_recipe(Method("mistaken", partial(Mistaken, finish=finish)), 12)


def test_a_loss_must_be_one_number():
    with pytest.raises(KernelError, match="the loss must be one finite number"):
        check_recipe(Method("each", StatsGru, loss=nn.BCEWithLogitsLoss(reduction="none")), 12)


@pytest.mark.parametrize("engine", ["ragged", "padded"])
@pytest.mark.parametrize("name", ["attentive", "convolutional"])
def test_plain_pytorch_trains_on_every_engine(name, engine, demo, in_process, tmp_path):
    settings = QUICK | {"engine": engine, "input": str(demo), "output": str(tmp_path)}
    first, second = run_recipe(load_recipe(ROOT / f"examples/{name}.py", settings=settings))[
        "curves"
    ]
    assert second["loss"] < 0.8 * first["loss"]


@pytest.mark.skipif(not cpu_has("avx512bf16"), reason="needs bf16 instructions")
def test_torchs_own_layers_take_states_and_vectors_in_16_bits():
    class SideBySide(nn.Module):
        def __init__(self, embedding_width, statistics_width, hidden):
            super().__init__()
            self.rnns = nn.ModuleList(
                Recurrent(GRU_CELL, 6, size, nn.Linear(embedding_width, 6)) for size in (3, 5)
            )
            self.head = nn.Sequential(nn.LayerNorm(16), nn.Linear(16, 1))

        def forward(self, batch):
            states = torch.cat([batch.read(rnn) for rnn in self.rnns], -1)
            seen.add(states.dtype)
            return batch.pool(self.head(states)).max[:, 0]

    seen = set()
    check_recipe(Method("side", SideBySide), 12)
    assert seen == {torch.bfloat16, torch.float32}


def test_a_script_beside_a_recipes_file_can_send_it_to_workers(idea, tmp_path):
    (tmp_path / "script.py").write_text(
        "from quora_kernel.workbench.api import load_recipe\n"
        "recipe = load_recipe('idea.py')  # the first to import torch\n"
        "from quora_kernel.runtime.workers import pickle_job\n"
        "print(len(pickle_job(recipe)))\n"
    )
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    printed = subprocess.check_output([sys.executable, "script.py"], cwd=tmp_path, env=environment)
    assert int(printed) > 0


def test_a_plus_sign_in_a_path_is_no_blend(tmp_path):
    (tmp_path / "c++").mkdir()
    path = shutil.copy(ROOT / "examples/focal.py", tmp_path / "c++/a+b.py")
    assert load_recipe(f"tfidf+{path}+sprint").name == "tfidf+focal+sprint"
    with pytest.raises(KernelError, match=r"there is no recipe 'sprnt' .*nearest is 'sprint'"):
        load_recipe("tfidf+sprnt")


def test_an_error_in_a_file_shows_its_line(tmp_path):
    (tmp_path / "idea.py").write_text("import re\n\nPATTERN = re.compile('(')\n")
    with pytest.raises(
        KernelError, match=r"idea.py:3: .*unterminated subpattern.*\n    PATTERN = "
    ):
        load_recipe(tmp_path / "idea.py")
    (tmp_path / "idea.py").write_text("recipe = 1\n")
    with pytest.raises(KernelError, match="must define RECIPE"):
        load_recipe(tmp_path / "idea.py")


def test_a_network_from_a_notebook_validates_and_its_error_shows_its_line_once(demo, tmp_path):
    cell = f"""
        from quora_kernel.models.stats_gru import StatsGru
        from quora_kernel.settings import Method, Recipe
        from quora_kernel.workbench import api
        class Mine(StatsGru):
            def forward(self, batch):
                if len(batch.statistics) == 40:
                    1 / 0  # the culprit
                return super().forward(batch)
        method = Method("mine", Mine, clean=lambda text: text.lower())
        recipe = Recipe("mine", [method]).changed({QUICK!r})
        study = api.cross_validate(recipe.changed({{"epochs": 3}}), {str(demo)!r}, "cv", folds=2)
        print("F1", study.f1.value)
        failing = recipe.changed({{"input": {str(demo)!r}, "models": 3, "batch_size": 40}})
        try:
            api.run_recipe(failing)
        except api.KernelError as error:
            print(error)
    """
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(textwrap.dedent(cell))])
    NotebookClient(notebook, resources={"metadata": {"path": tmp_path}}).execute()
    printed = "".join(output.get("text", "") for output in notebook.cells[0].outputs)
    assert (
        "\nF1 0.9" in printed,
        printed.count("# the culprit"),
        printed.count("ZeroDivisionError"),
    ) == (True, 1, 4)
    with pytest.raises(KernelError, match="no file defined"):
        load_recipe(config=tmp_path / "cv/tuned.toml")
