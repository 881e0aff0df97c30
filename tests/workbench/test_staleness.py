"""Which saved fits `cv` makes again."""

import os
import re
import subprocess
import sys
from importlib import import_module

import numpy as np
import pytest
from IPython.core.compilerop import CachingCompiler

from quora_kernel.workbench.api import cross_validate, load_recipe, write_demo_data
from quora_kernel.workbench.validation.staleness import code_digest
from tests.support import QUICK, ROOT

IDEA = """
import re
from dataclasses import dataclass, field
from enum import Enum
from functools import lru_cache, partial
from typing import NamedTuple

import pandas as pd
import torch

from quora_kernel.models.stats_gru import StatsGru
from quora_kernel.settings import Method, Recipe

TABLE, PATTERN, WEIGHT = {"a": "b"}, re.compile("x"), torch.tensor(3.0)
STOP = {"p", "q", ("r", "s"), ("t", "u")}
FRAME = pd.DataFrame({"word": ["cat"], "count": [11]})
UNUSED = word = text = 1

@dataclass
class Shape:
    depth: int = 7
    widths: list = field(default_factory=lambda: [12])

class Kind(Enum):
    SHORT = 15

class Span(NamedTuple):
    kind: Kind = Kind.SHORT
    end: int = 17

@lru_cache
def helper(text, times=2):
    words = [TABLE.get(word) * times for word in PATTERN.split(text) if word not in STOP]
    return words, WEIGHT, FRAME, Shape(), Span()

class Mine(StatsGru):
    def __init__(self, *widths, scale):
        super().__init__(*widths)
        self.head[2].p = 0.3  # why

    @property
    def extra(self):
        return helper("text")

NETWORK = partial(Mine, scale=5)
RECIPE = Recipe("mine", [Method("mine", NETWORK)])
"""
HEADER = """
from pathlib import Path

from quora_kernel.models.stats_gru import StatsGru
from quora_kernel.settings import Method, Recipe

HERE = Path(__file__).parent
"""
SETTINGS = QUICK | {"epochs": 1}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_demo_data(tmp_path_factory.mktemp("data"), train_rows=100, test_rows=10, width=4)


@pytest.fixture
def fits_made(data, in_process, tmp_path, capsys, monkeypatch):
    """`fits_made(recipe)` validates it on two folds, and counts the fits that were not saved."""
    monkeypatch.setattr("quora_kernel.workbench.validation.running.study_page", lambda *_: "")

    def validate(recipe):
        cross_validate(recipe.changed(SETTINGS), data, tmp_path / "out", folds=2)
        return int(re.search(r"(\d+) fits to make", capsys.readouterr().out)[1])

    return validate


@pytest.fixture
def recipe_of(tmp_path):
    def load(source):
        (tmp_path / "idea.py").write_text(source)
        return load_recipe(tmp_path / "idea.py")

    return load


@pytest.fixture
def digest_of(recipe_of):
    return lambda source: code_digest(recipe_of(source).methods[0].network)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("0.3", "0.4"),
        ('"b"', '"c"'),
        ('"x"', '"y"'),
        ('"q"', '"r"'),
        ("3.0", "4.0"),
        ("=2", "=3"),
        ("5)", "6)"),
        ("[11]", "[13]"),
        ('"cat"', '"dog"'),
        ("= 7", "= 8"),
        ("[12]", "[14]"),
        ("= 15", "= 16"),
        ("= 17", "= 18"),
        ("not in", "in"),
    ],
)
def test_a_digest_follows_all_that_the_code_reaches(old, new, digest_of):
    assert digest_of(IDEA) == digest_of(IDEA) != digest_of(IDEA.replace(old, new))


@pytest.mark.parametrize(
    ("old", "new"),
    [("# why", ""), ("text = 1", "text = 2\n\nclass Other: pass"), ('"p", "q"', '"q", "p"')],
)
def test_a_digest_ignores_the_rest(old, new, digest_of):
    assert digest_of(IDEA.replace(old, new)) == digest_of(IDEA)


def test_a_digest_follows_a_base_class_into_another_module(digest_of, tmp_path):
    source = IDEA.replace("from quora_kernel.models.stats_gru", "from base")
    base = "import sizes\nclass StatsGru:\n    def forward(self): return sizes.WIDTH"

    def digest_with(base, sizes):
        (tmp_path / "base.py").write_text(base)
        (tmp_path / "sizes.py").write_text(sizes)
        return digest_of(source)

    before = digest_with(base, "WIDTH = 1")
    assert digest_with(base, "WIDTH = 1\nOTHER = 2") == before
    assert digest_with(base, "WIDTH = 2") != before
    assert digest_with(f"{base} + 1", "WIDTH = 1") != before


@pytest.mark.parametrize(
    ("module", "file"),
    [("lazy_helpers", "lazy_tables.py"), ("lazy_tools.a.b", "lazy_tools/a/b.py")],
)
def test_a_digest_follows_an_import_inside_a_function(
    module, file, digest_of, tmp_path, monkeypatch
):
    source = f"{HEADER}def network():\n    from {module} import fix\n"
    source += 'RECIPE = Recipe("mine", [Method("mine", network)])'
    (tmp_path / "lazy_tools/a").mkdir(parents=True)
    (tmp_path / "lazy_helpers.py").write_text("from lazy_tables import fix")
    (tmp_path / file).write_text("fix = str.lower")
    monkeypatch.syspath_prepend(tmp_path)
    before = digest_of(source)
    assert digest_of(source) == before
    (tmp_path / file).write_text("fix = str.upper")
    assert digest_of(source) != before


def test_another_process_reuses_the_fits(recipe_of, data, tmp_path):
    """Both are new processes, as this one holds other tests' modules, which count if edited."""
    recipe_of(IDEA)
    recipe = f"api.load_recipe('idea.py', settings={SETTINGS})"
    code = f"api.cross_validate({recipe}, {str(data)!r}, 'out', 2)"
    for hash_seed, expected in (("1", "2 fits to make"), ("7", "0 fits to make")):
        printed = subprocess.check_output(
            [sys.executable, "-c", f"from quora_kernel.workbench import api; {code}"],
            cwd=tmp_path,
            env=os.environ | {"PYTHONPATH": str(ROOT), "PYTHONHASHSEED": hash_seed},
            text=True,
        )
        assert expected in printed


def test_an_edit_refits_and_a_comment_does_not(fits_made, recipe_of):
    assert fits_made(recipe_of(IDEA)) == 2
    assert fits_made(recipe_of(f"# An idea.\n{IDEA}\ndef other(): pass")) == 0
    for old, new in (("0.3", "0.4"), ("not in", "in"), ('"b"', '"c"')):
        assert fits_made(recipe_of(IDEA.replace(old, new))) == 2


def test_a_stray_file_changes_nothing(fits_made, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert fits_made(load_recipe()) == 2
    for name in ("tokens", "offsets", "statistics", "cpu", "glove", "exact", "auto"):
        (tmp_path / name).write_text("a note")
    assert fits_made(load_recipe()) == 0


CLEANS_BY_TABLE = """
def clean(text):
    return text.replace("Why", (HERE / ("table" + ".txt")).read_text())

RECIPE = Recipe("mine", [Method("mine", StatsGru, clean=clean)])
"""
DROPS_BY_TABLE = """
class Mine(StatsGru):
    def __init__(self, *widths):
        super().__init__(*widths)
        self.head[2].p = float((HERE / ("table" + ".txt")).read_text())

RECIPE = Recipe("mine", [Method("mine", Mine)])
"""


@pytest.mark.parametrize("source", [CLEANS_BY_TABLE, DROPS_BY_TABLE], ids=["clean", "network"])
def test_a_table_that_is_opened_by_a_joined_path_counts(source, fits_made, recipe_of, tmp_path):
    recipe = recipe_of(HEADER + source)
    (tmp_path / "table.txt").write_text("0")
    assert [fits_made(recipe), fits_made(recipe)] == [2, 0]
    (tmp_path / "table.txt").write_text("0.5")
    assert fits_made(recipe) == 2


def test_code_from_a_notebooks_cell_is_reused_until_it_is_edited(fits_made):
    def run_cell(source, number):
        names = {"__name__": "__main__"}
        exec(compile(source, CachingCompiler().cache(source, number), "exec"), names)
        return names["RECIPE"]

    assert fits_made(run_cell(IDEA, 1)) == 2
    assert fits_made(run_cell(IDEA, 2)) == 0
    assert fits_made(run_cell(IDEA.replace("not in", "in"), 3)) == 2


def test_code_with_no_source_is_never_reused():
    names = {"__name__": "__main__"}
    exec("class Loss:\n    def __call__(self, logits, labels): pass", names)
    assert code_digest(names["Loss"]()) != code_digest(names["Loss"]())


PIPELINE = """
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.naive_bayes import MultinomialNB
from sklearn.pipeline import make_pipeline

def words(text):
    return text.split()  # plainly

PIPELINE = make_pipeline(CountVectorizer(analyzer=words), MultinomialNB(alpha=1))
RECIPE = Recipe("bayes", [Method("bayes", PIPELINE)])
"""


def test_a_pipeline_goes_by_its_parameters_and_the_users_function(fits_made, recipe_of):
    source = HEADER + PIPELINE
    assert fits_made(recipe_of(source)) == 2
    assert fits_made(recipe_of(source.replace("plainly", "simply"))) == 0
    assert fits_made(recipe_of(source.replace("split()", "split()[1:]"))) == 2
    assert fits_made(recipe_of(source.replace("alpha=1", "alpha=2"))) == 2


@pytest.mark.parametrize("edit", ["0.4", "0.3 +"])
def test_a_file_that_is_edited_after_loading_is_not_mistaken(edit, fits_made, recipe_of, tmp_path):
    loaded = recipe_of(IDEA)
    (tmp_path / "idea.py").write_text(IDEA.replace("0.3", edit))
    assert fits_made(loaded) == 2
    assert fits_made(recipe_of(IDEA.replace("0.3", "0.4"))) == 2


def test_nor_is_a_constant_of_a_module_that_workers_import(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    path = tmp_path / "imported_loss.py"
    path.write_text("GAMMA = 2\ndef loss(logits, labels): return GAMMA")
    loss = import_module("imported_loss").loss
    before = code_digest(loss)
    assert code_digest(loss) == before
    path.write_text(path.read_text().replace("2", "3"))
    assert code_digest(loss) != before


def test_arrays_count_by_their_values():
    table = np.arange(5000.0)
    edited = np.where(table == 2500, 0, table)
    assert code_digest(table) == code_digest(table.copy()) != code_digest(edited)


def test_a_file_that_only_the_loss_reads_counts(demo, in_process, tmp_path, capsys):
    factor = tmp_path / "factor.txt"
    idea = tmp_path / "idea.py"
    idea.write_text(
        "import pathlib\n"
        "from quora_kernel.models.max_gru import MaxGru\n"
        "from quora_kernel.settings import Method, Recipe\n"
        "def loss(logits, labels):\n"
        f"    factor = float(pathlib.Path({str(factor)!r}).read_text())\n"
        "    return (logits.sigmoid() - factor * labels).square().mean()\n"
        "RECIPE = Recipe('idea', [Method('idea', MaxGru, loss=loss)])\n"
    )
    made = []
    for content in ("1", "1", "2"):
        factor.write_text(content)
        cross_validate(load_recipe(idea, settings=QUICK), demo, tmp_path / "runs", folds=2)
        made += re.findall(r"(\d) fits to make", capsys.readouterr().out)
    assert made == ["2", "0", "2"]
