from dataclasses import replace

import numpy as np
import pytest

from quora_kernel.runtime.errors import is_library
from quora_kernel.runtime.store import Store
from quora_kernel.workbench.api import build, load_recipe, run_recipe
from tests.support import QUICK, probabilities_in, run


@pytest.mark.parametrize(
    "damage",
    [lambda data: data[:200] + bytes(len(data) - 200), lambda data: data[:-9], lambda data: b""],
)
def test_a_damaged_array_counts_as_missing(damage, tmp_path):
    (store := Store(tmp_path))["key"] = np.arange(100)
    assert Store(tmp_path).has("key")
    store.path("key").write_bytes(damage(store.path("key").read_bytes()))
    assert not Store(tmp_path).has("key")


def test_a_library_is_told_by_where_it_is_installed_and_not_by_a_folders_name():
    assert is_library("/home/quora_kernel/.venv/lib/site-packages/torch/nn.py")
    assert not is_library("/home/kaggle-packages/idea.py")
    assert not is_library(r"C:\Python\Lib\site-packages\quora_kernel\settings.py")


@pytest.fixture
def cached_run(own_demo, in_process, tmp_path):
    def probabilities(cache=tmp_path / "cache", **functions):
        places = {"input": str(own_demo), "output": str(tmp_path / "out"), "cache": str(cache)}
        recipe = load_recipe(settings=QUICK | places | {"epochs": 1, "batch_size": 300})
        run_recipe(replace(recipe, methods=[replace(recipe.methods[0], **functions)]))
        return probabilities_in(tmp_path / "out").tolist()

    return probabilities


def stamps(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*.npy")}


def test_the_cache_mends_itself(cached_run, tmp_path):
    first = cached_run()
    contents = {path: path.read_bytes() for path in stamps(tmp_path / "cache")}
    assert contents
    for path, content in contents.items():
        path.write_bytes(content[:128] + bytes(len(content) - 128))
        assert cached_run() == first
        assert path.read_bytes() == content


def test_the_cache_follows_the_texts_the_vectors_and_what_clean_gives(
    cached_run, own_demo, tmp_path
):
    def clean(text):
        return text.replace("dogs", (tmp_path / "tables" / "word").read_text())

    (tmp_path / "tables").mkdir()
    (tmp_path / "tables/word").write_text("dogs")
    results = [cached_run(clean=clean)]
    glove = next(own_demo.rglob("glove*.txt"))
    for path in (tmp_path / "tables/word", own_demo / "test.csv", glove):
        path.write_text(path.read_text().replace("cats", "bats").replace("dogs", "owls"))
        results.append(cached_run(clean=clean))
        assert results[-1] != results[-2]
        assert results[-1] == cached_run(cache="", clean=clean)


def test_the_cache_stays_out_of_kaggles_output(cached_run, monkeypatch, capsys):
    monkeypatch.setattr("quora_kernel.options.cache.Store", None)
    cached_run(cache="/kaggle/working/cache")
    assert "the cache is off" in capsys.readouterr().out


def test_another_process_reuses_the_cache_whatever_lies_in_its_folder(demo, tmp_path):
    settings = QUICK | {"epochs": 1, "cache": str(tmp_path / "cache")}
    kernel = build(load_recipe(settings=settings), tmp_path / "dist")
    assert run(kernel, demo, cwd=tmp_path / "out").returncode == 0
    before = stamps(tmp_path / "cache")
    for name in ("tokens", "vectors", "words", "exact", "glove"):
        (tmp_path / "out" / name).write_text("notes")
    assert run(kernel, demo, cwd=tmp_path / "out").returncode == 0
    assert before
    assert stamps(tmp_path / "cache") == before
