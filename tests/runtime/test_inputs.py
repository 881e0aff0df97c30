import os
from pathlib import Path

import pytest

from quora_kernel.runtime import inputs
from quora_kernel.runtime.errors import KernelError
from quora_kernel.runtime.inputs import find_input, find_model, input_folders

NEEDED = [["train.csv"], ["test.csv", "test.csv.gz"]]
BERT = "google-bert/bert-large-cased"


def lay_out(folder, *names):
    folder.mkdir(parents=True, exist_ok=True)
    for name in names or ("train.csv", "test.csv.gz"):
        (folder / name).touch()
    return folder.resolve()


@pytest.fixture
def mount(tmp_path, monkeypatch):
    """As on Kaggle, both of its names lead to one folder."""
    monkeypatch.chdir(lay_out(tmp_path / "working", "kernel.py"))
    monkeypatch.setattr(inputs, "KAGGLE_MOUNTS", ("../input", str(tmp_path / "input")))
    return tmp_path / "input"


@pytest.mark.parametrize(
    "below", [".", "slug", "competitions/slug", "datasets/owner/slug", "datasets/owner/slug/data"]
)
def test_the_files_are_found_wherever_kaggle_mounts_them(mount, below):
    lay_out(mount / "datasets/owner/another", "train.csv")
    folder = lay_out(mount / below)
    assert find_input("", NEEDED) == folder


def test_a_competition_comes_before_a_copy_and_a_near_folder_before_a_deep_one(mount):
    lay_out(mount / "datasets/owner/copy")
    near = lay_out(mount / "near")
    assert find_input("", NEEDED) == near
    own = lay_out(mount / "competitions/slug")
    assert find_input("", NEEDED) == own
    assert find_input("", NEEDED, last_choice=[own]) == near
    lay_out(mount / "competitions/twin")
    with pytest.raises(KernelError, match=r"both .*slug and .*twin fit"):
        find_input("", NEEDED)


@pytest.mark.parametrize(
    "below",
    [
        "models/google/bert-large-cased/transformers/default/1",
        "models/google/bert/pytorch/bert-large-cased/2",
        "models/google/bert/pytorch/large-cased/1",
        "models/google/berts/pytorch/all/1/bert-large-cased",
        "bert/transformers/large-cased/1",
        "bert-large-cased",
        "datasets/owner/bert-large-cased",
        "datasets/owner/googlebertbertlargecased",
        "datasets/owner/all-berts/BERT_large_cased",
    ],
)
def test_a_model_is_found_by_name_and_its_relatives_are_not_taken_for_it(mount, below):
    for relative in (
        "models/google/bert/pytorch/large-uncased/1",
        "bert-large-cased-whole-word-masking",
    ):
        lay_out(mount / relative, "config.json")
    assert find_model(BERT, "") == BERT
    folder = lay_out(mount / below, "config.json")
    lay_out(folder / "1_Pooling", "config.json")
    assert find_model(BERT, "") == str(folder)


def test_the_latest_version_of_a_model_is_taken(mount):
    for version in ("9", "10", "2"):
        lay_out(mount / "models/google/bert-large-cased/pytorch/default" / version, "config.json")
    assert Path(find_model(BERT, "")).name == "10"


def test_a_link_gives_a_model_its_name_and_a_circle_of_links_ends(mount, tmp_path):
    snapshot = lay_out(tmp_path / "snapshot", "config.json")
    (lay_out(mount) / "bert-large-cased").symlink_to(snapshot)
    (mount / "circle").symlink_to(mount)
    (mount / "loop").symlink_to(mount / "loop")
    assert find_model(BERT, "") == str(snapshot)
    assert list(input_folders("")) == [mount.resolve(), snapshot]


def test_a_folder_of_many_files_is_not_read_to_its_end(mount, monkeypatch):
    folder = lay_out(mount / "competitions/slug")
    lay_out(folder / "train", *(f"{number}.json" for number in range(3 * inputs.MOST_ENTRIES)))
    read, scandir = [], os.scandir

    class Counted:
        def __init__(self, path):
            self.listing = scandir(path)

        def __enter__(self):
            return (read.append(entry.name) or entry for entry in self.listing)

        def __exit__(self, *_):
            self.listing.close()

    monkeypatch.setattr(os, "scandir", Counted)
    assert find_input("", NEEDED) == folder
    assert sum(name.endswith(".json") for name in read) == inputs.MOST_ENTRIES + 1


def test_a_bushy_data_set_neither_prolongs_the_search_nor_hides_a_model(mount, monkeypatch):
    monkeypatch.setattr(inputs, "MOST_BRANCHES", 40)
    for number in range(100):
        lay_out(mount / f"datasets/owner/pictures/{number // 10}/{number % 10}", "cat.png")
    model = lay_out(mount / "models/google/bert/pytorch/large-cased/1", "config.json")
    assert find_model(BERT, "") == str(model)
    assert len(input_folders("")) < 40
