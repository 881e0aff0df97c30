import math
import shutil
from dataclasses import dataclass

import numpy as np
import pytest
import torch
from hypothesis import settings

from quora_kernel.data.preparation import prepare
from quora_kernel.data.questions import read_questions
from quora_kernel.runtime.clock import Clock
from quora_kernel.runtime.store import Store
from quora_kernel.training.dataset import DeviceArrays
from quora_kernel.training.loop import Task
from quora_kernel.workbench.catalogue import load_recipe
from quora_kernel.workbench.demo_data import write_demo_data
from quora_kernel.workbench.kernel_files import build
from tests.support import QUICK

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
torch.set_num_threads(1)


@pytest.fixture(scope="session")
def demo(tmp_path_factory):
    return write_demo_data(tmp_path_factory.mktemp("demo"), train_rows=900, test_rows=300, width=12)


@pytest.fixture
def own_demo(demo, tmp_path):
    """A copy to damage."""
    return shutil.copytree(demo, tmp_path / "input")


@pytest.fixture(scope="session")
def kernel(tmp_path_factory):
    return build(load_recipe(settings=QUICK), tmp_path_factory.mktemp("dist"))


@dataclass
class Prepared:
    store: Store
    labels: np.ndarray

    def arrays(self, device="cpu"):
        return DeviceArrays(self.store, device)

    def task(self, engine, dtype=torch.float32, **limits):
        return Task(self.labels, np.arange(900), np.arange(900, 1200), engine, dtype, **limits)


@pytest.fixture(scope="session")
def prepared(demo, tmp_path_factory):
    """`prepared(recipe)` gives the demo data, ready for that recipe."""
    questions, store = read_questions(demo), Store(tmp_path_factory.mktemp("store"))

    def for_recipe(recipe):
        prepare(recipe, questions, demo, store, Clock(math.inf))
        return Prepared(store, questions.labels)

    return for_recipe


NEEDS_GPU = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")]


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=NEEDS_GPU)])
def device(request):
    return request.param
