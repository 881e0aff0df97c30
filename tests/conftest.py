import shutil
from concurrent.futures import Future

import numpy as np
import pytest
import torch
from hypothesis import settings

from quora_kernel.data.preparation import Preparation
from quora_kernel.data.questions import read_questions
from quora_kernel.runtime.clock import Clock
from quora_kernel.runtime.workers import Worker, pickle_job, run_job
from quora_kernel.training.fit import Fit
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


@pytest.fixture
def in_process(monkeypatch):
    """Workers do their jobs in this process, for tests that are not about processes. It saves their start."""

    def submit(worker, job, **plain):
        (future := Future()).set_result(
            run_job(job if isinstance(job, bytes) else pickle_job(job), **plain)
        )
        return future

    monkeypatch.setattr(Worker, "submit", submit)
    monkeypatch.setattr("quora_kernel.training.dispatch.settle_worker", lambda *_: None)
    monkeypatch.setattr("quora_kernel.training.stacking.settle_worker", lambda *_: None)


@pytest.fixture(scope="session")
def demo_cache(tmp_path_factory):
    return str(tmp_path_factory.mktemp("cache"))


@pytest.fixture
def fits_of(demo, demo_cache, in_process, tmp_path):
    """`fits_of(recipe)` gives its fits on the demo data, ready to train and to predict the test rows."""
    questions = read_questions(demo)

    def for_recipe(recipe):
        files = Preparation(questions, demo, demo_cache, [Worker(tmp_path)], Clock()).prepare(
            recipe.members()
        )
        rows = questions.labels, np.zeros(900, np.int16), np.arange(900, 1200)
        return [
            Fit(member, recipe.run, own, *rows)
            for member, own in zip(recipe.members(), files, strict=True)
        ]

    return for_recipe


NEEDS_GPU = [
    pytest.mark.gpu,
    pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU"),
]


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=NEEDS_GPU)])
def device(request):
    return request.param
