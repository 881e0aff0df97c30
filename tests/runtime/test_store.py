import re
import subprocess
import sys
from functools import lru_cache, partial

import numpy as np
import pytest
import torch
from quora_kernel.data.preparation import Preparation

from quora_kernel.models.stats_gru import StatsGru
from quora_kernel.runtime.clock import Clock
from quora_kernel.runtime.errors import is_library
from quora_kernel.runtime.store import Store, fingerprint
from quora_kernel.runtime.workers import Worker
from quora_kernel.tasks.other_data import read_questions
from quora_kernel.training.fit import train_epoch
from quora_kernel.workbench.catalogue import load_recipe
from tests.support import ROOT, SMALL

IDEA = """
TABLE, PATTERN, STOP, WEIGHT = {"a": "b"}, re.compile("x"), {"p", "q"}, torch.tensor(3.0)
UNUSED = 1
@lru_cache
def helper(text, times=2):
    return [TABLE.get(word) * times for word in PATTERN.split(text) if word not in STOP], WEIGHT
class Mine(StatsGru):
    def __init__(self, *widths):
        super().__init__(*widths)
        self.head[2].p = 0.3  # why
    @property
    def extra(self):
        return helper("text")
NETWORK = partial(Mine, 5)
"""


def print_of(source):
    names = {
        "re": re,
        "torch": torch,
        "lru_cache": lru_cache,
        "partial": partial,
        "StatsGru": StatsGru,
        "__name__": "idea",
    }
    exec(source, names)
    return fingerprint(names["NETWORK"])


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
    ],
)
def test_a_fingerprint_follows_all_that_the_code_reaches(old, new):
    assert print_of(IDEA.replace(old, new)) != print_of(IDEA)


@pytest.mark.parametrize(
    ("old", "new"),
    [("# why", ""), ("UNUSED = 1", "UNUSED = 2\n\nclass Other: pass"), ('"p", "q"', '"q", "p"')],
)
def test_a_fingerprint_ignores_the_rest(old, new):
    assert print_of(IDEA.replace(old, new)) == print_of(IDEA)


def test_a_fingerprint_follows_a_base_class_into_another_module(monkeypatch):
    before = print_of(IDEA), fingerprint(Preparation)
    monkeypatch.setattr("quora_kernel.engine.layouts.RaggedBatch.ids", None)
    monkeypatch.setattr(
        "quora_kernel.models.layers.WideDropout.forward", lambda self, inputs: inputs
    )
    assert print_of(IDEA) != before[0]
    assert fingerprint(Preparation) == before[1]


@pytest.mark.parametrize(
    "damage",
    [lambda data: data[:200] + bytes(len(data) - 200), lambda data: data[:-9], lambda data: b""],
)
def test_a_damaged_array_counts_as_missing(damage, tmp_path):
    (store := Store(tmp_path))["key"] = np.arange(100)
    assert Store(tmp_path).has("key")
    store.path("key").write_bytes(damage(store.path("key").read_bytes()))
    assert not Store(tmp_path).has("key")


def test_the_cache_follows_the_inputs_mends_itself_and_stays_out_of_kaggles_output(
    own_demo, in_process, tmp_path
):
    def files(cache=tmp_path / "cache"):
        preparation = Preparation(
            read_questions(own_demo), own_demo, str(cache), [Worker(tmp_path / "scratch")], Clock()
        )
        return preparation.prepare(load_recipe().members()[:1])[0]

    first = files()
    contents = {path: path.read_bytes() for path in first["tokens"].parent.iterdir()}
    for path in contents:
        path.write_bytes(contents[path][:128] + bytes(len(contents[path]) - 128))
        assert files() == first
        assert path.read_bytes() == contents[path]
    folders = {first["tokens"].parent}
    for path in (own_demo / "test.csv", next(own_demo.rglob("glove*.txt"))):
        path.write_text(path.read_text().replace("cats", "bats"))
        folders.add(files()["tokens"].parent)
    assert len(folders) == 3
    assert (
        files("/kaggle/working/cache")["tokens"].parent
        == tmp_path / "scratch" / files()["tokens"].parent.name
    )


def test_fingerprints_are_the_same_in_a_process_that_has_done_no_work(fits_of):
    train_epoch(fits_of(load_recipe(settings=SMALL))[:1], "cpu")
    code = "from tests.runtime.test_store import *; print(fingerprint(Preparation, train_epoch, StatsGru))"
    printed = subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True)
    assert printed.strip() == fingerprint(Preparation, train_epoch, StatsGru)


def test_a_fingerprint_follows_an_import_inside_a_function(tmp_path, monkeypatch):
    def clean(text):
        from lazy_helpers import fix

        return fix(text)

    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "lazy_helpers.py").write_text("from lazy_tables import fix")
    (tmp_path / "lazy_tables.py").write_text("fix = str.lower")
    before = fingerprint(clean)
    (tmp_path / "lazy_tables.py").write_text("fix = str.upper")
    assert fingerprint(clean) != before


def test_a_library_is_told_by_where_it_is_installed_and_not_by_a_folders_name():
    assert is_library("/home/quora_kernel/.venv/lib/site-packages/torch/nn.py")
    assert not is_library("/home/kaggle-packages/idea.py")
    assert not is_library(r"C:\Python\Lib\site-packages\quora_kernel\settings.py")


def test_a_fingerprint_follows_a_file_that_the_code_names(tmp_path, monkeypatch):
    def clean(text):
        with open("table.txt") as file:
            return text + file.read()

    monkeypatch.chdir(tmp_path)
    (tmp_path / "table.txt").write_text("a")
    before = fingerprint(clean)
    (tmp_path / "table.txt").write_text("ab")
    assert fingerprint(clean) != before
