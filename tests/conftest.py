import pickle
import shutil
from concurrent.futures import Future

import numpy as np
import pytest
import torch
from hypothesis import settings

from quora_kernel.runtime.clock import Clock
from quora_kernel.runtime.workers import Worker, attempt, pickle_job
from quora_kernel.tasks.other_data import read_questions
from quora_kernel.training.planning import fitting_for, plan_fits
from quora_kernel.workbench.catalogue import load_recipe
from quora_kernel.workbench.demo_data import write_demo_data
from quora_kernel.workbench.kernel_files import build
from quora_kernel.workbench.kits import kit_for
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
    """Workers do their jobs in this process, which saves their start."""

    def submit(worker, job, **arguments):
        if job is not worker.job:
            worker.job, worker.copy = job, pickle.loads(pickle_job(job))
        future = Future()
        future.set_result(attempt(worker.copy, **arguments))
        return future

    monkeypatch.setattr(Worker, "start", lambda worker: None)
    monkeypatch.setattr(Worker, "is_running", lambda worker: worker.job is not None)
    monkeypatch.setattr(Worker, "submit", submit)
    monkeypatch.setattr("quora_kernel.training.trainer.settle_worker", lambda *_: None)


@pytest.fixture(scope="session")
def demo_cache(tmp_path_factory):
    return str(tmp_path_factory.mktemp("cache"))


@pytest.fixture
def fits_of(demo, demo_cache, in_process, tmp_path):
    """`fits_of(recipe)` gives its fits on the demo data. They are to predict the test rows."""
    questions = read_questions(demo)

    def for_recipe(recipe):
        recipe = recipe.changed({"cache": demo_cache})
        kit = kit_for(recipe)
        fitting = fitting_for(recipe, questions, [Worker(tmp_path)], Clock())
        fits = plan_fits(recipe, questions, np.zeros(900, np.int16), kit, fitting)
        for fit in fits:
            fit.wanted = np.arange(900, 1200)
        for option in kit.options:
            option.plan(fits, fitting)
        return fits

    return for_recipe


NEEDS_GPU = [
    pytest.mark.gpu,
    pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU"),
]


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=NEEDS_GPU)])
def device(request):
    return request.param
