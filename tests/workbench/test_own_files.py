"""Nothing is replaced but what we wrote and nobody changed."""

import pytest

from quora_kernel.runtime.errors import KernelError
from quora_kernel.workbench.api import build, load_recipe, write_demo_data


def test_a_build_replaces_its_own_files_and_sets_edited_ones_aside(tmp_path):
    build(load_recipe(), tmp_path)
    (tmp_path / "kernel-metadata.json").write_text("edited")
    build(load_recipe(settings={"epochs": 9}), tmp_path)
    assert {path.name: path.read_text() for path in (tmp_path / "earlier-runs/1").iterdir()} == {
        "kernel-metadata.json": "edited"
    }
    assert '"epochs": 9' in (tmp_path / "kernel.py").read_text()


def test_demo_data_replaces_only_demo_data(tmp_path):
    folder, real = write_demo_data(tmp_path / "demo", 20, 5, 3), tmp_path / "real"
    assert len((write_demo_data(folder, 30, 5, 3) / "train.csv").read_text().splitlines()) == 31
    real.mkdir()
    (real / "train.csv").write_text("real")
    with pytest.raises(KernelError, match=r"train\.csv: this is not demo data"):
        write_demo_data(real, 20, 5, 3)

    (folder / "train.csv").write_text("real")
    with pytest.raises(KernelError, match=r"train\.csv: this is not demo data"):
        write_demo_data(folder, 20, 5, 3)
    assert (folder / "train.csv").read_text() == "real"

    (folder / "train.csv").unlink()
    (folder / "embeddings").rename(tmp_path / "old")
    (folder / "embeddings").symlink_to(real)
    with pytest.raises(KernelError, match=r"glove\S+: this is not demo data"):
        write_demo_data(folder, 20, 5, 3)
    assert [path.name for path in real.iterdir()] == ["train.csv"]
