"""Kernels are built here, and run under an interpreter with Kaggle's versions.

`make test-kaggle` makes that environment. KAGGLE_PYTHON may name the interpreter of another.
"""

import os
from pathlib import Path

import pytest

from quora_kernel.workbench.api import write_demo_data

DEFAULT_PYTHON = Path(__file__).parents[2] / ".venv-kaggle/bin/python"


@pytest.fixture(scope="session")
def python():
    path = Path(os.environ.get("KAGGLE_PYTHON", DEFAULT_PYTHON)).absolute()
    assert path.is_file(), f"there is no {path}; run `make test-kaggle`"
    return str(path)


@pytest.fixture
def working(tmp_path, monkeypatch):
    """The current folder. Processes that start in it, workers too, show every warning."""
    folder = tmp_path / "working"
    folder.mkdir()
    monkeypatch.chdir(folder)
    monkeypatch.delenv("PYTHONPATH", raising=False)
    monkeypatch.setenv("PYTHONWARNINGS", "default")
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("OMP_NUM_THREADS", "1")  # the tests run side by side
    return folder


@pytest.fixture
def mount(tmp_path):
    """Where a kernel that has no arguments finds its input."""
    folder = tmp_path / "input"
    folder.mkdir()
    return folder


@pytest.fixture
def quora(mount):
    return write_demo_data(mount / "quora", train_rows=2000, test_rows=500, width=12)
