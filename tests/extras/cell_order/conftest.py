import pytest
import torch

from quora_kernel.extras.encoders import Encoder
from quora_kernel.workbench.catalogue import load_recipe
from tests.extras.inputs import SMALL_RANKER, write_ai4code


@pytest.fixture(scope="session")
def competition(tmp_path_factory):
    return write_ai4code(tmp_path_factory.mktemp("ai4code"))


@pytest.fixture(scope="session")
def encoder(competition):
    return Encoder("tiny", "cpu", torch.float32, str(competition))


@pytest.fixture
def recipe(competition, tmp_path):
    folders = {"input": str(competition), "output": str(tmp_path / "output")}
    return load_recipe("cell-order", settings=SMALL_RANKER | folders)
