"""The real dispatcher, with workers that only pretend. An epoch takes a second of a mock clock."""

import heapq
from concurrent.futures import Future
from types import SimpleNamespace

import numpy as np
import pytest

from quora_kernel.options.projection import project
from quora_kernel.runtime.clock import Clock
from quora_kernel.training import dispatch
from quora_kernel.training.dispatch import Dispatcher
from quora_kernel.training.fit import Epoch, Fit
from quora_kernel.training.planning import places_for
from quora_kernel.workbench.catalogue import load_recipe


@pytest.fixture
def simulate(monkeypatch, tmp_path):
    def run(devices, budget=1000, broken=None, fault="CUDA error", recipe=None, **settings):
        """`broken` is a device, or a device and the one method that fails on it."""
        time = SimpleNamespace(now=0)
        done = SimpleNamespace(gave_up=[], finishes=[], built=[], places=set())
        ends = []

        class Pretender:
            counter = tmp_path / "done"

            def __init__(self, device):
                self.device = device

            def is_running(self):
                return True

            def submit(self, job, predicts, new_fit):
                if new_fit:
                    self.fit = fits[new_fit[0]]
                    done.built.append(self.fit.member.number)
                future = Future()
                heapq.heappush(ends, (time.now + 1, self.fit.member.number, future, self.device))
                return future

            def close(self):
                pass

        def wait(*_):
            time.now, number, future, device = heapq.heappop(ends)
            fit = fits[number - 1]
            place = device, fit.member.method.name
            if broken in (device, place):
                future.set_result((None, (fault, [])))
            else:
                future.set_result((Epoch(b"", 0.1, 1, none, none, 1, 0, 0), None))
                done.places.add(place)
                if fit.epochs_left() == 1:
                    done.finishes.append(time.now)
            return SimpleNamespace(done=[future])

        monkeypatch.setattr(dispatch, "wait", wait)
        monkeypatch.setattr(Clock, "left", lambda _: budget - time.now)
        chosen = load_recipe(recipe, settings=settings)
        none = np.zeros(0)
        rows = {"labels": np.zeros(1), "fold_of": np.zeros(1), "wanted": np.zeros(1)}
        fits = [Fit(one, chosen.run, None, None, None, {}, **rows) for one in chosen.members()]
        places = {Pretender(device): device for device in devices}
        list(Dispatcher(fits, places, len(devices), Clock(), done.gave_up.append).train())
        done.states = {fit.state for fit in fits}
        return done

    return run


@pytest.mark.parametrize(
    ("models", "workers", "seconds"), [(6, 2, 15), (6, 4, 8), (3, 2, 8), (7, 2, 18), (10, 4, 13)]
)
def test_workers_stay_busy_when_the_models_do_not_divide_evenly(models, workers, seconds, simulate):
    finishes = simulate(["cpu"] * workers, models=models).finishes
    assert (len(finishes), finishes[-1]) == (models, seconds)


def test_the_first_models_finish_before_later_ones_start(simulate):
    assert simulate(["cpu"] * 2).finishes == [5, 5, 10, 10, 15, 15]


def test_no_model_starts_that_cannot_finish(simulate):
    done = simulate(["cpu"] * 2, budget=14)
    assert (done.finishes, done.gave_up) == (
        [5, 5, 10, 10],
        ["models 5, 6 not started, to keep to the budget"],
    )
    assert simulate(["cpu"] * 4, budget=6).finishes == [5, 5, 5, 5]


def test_the_models_of_a_gpu_that_fails_move_to_the_other(simulate):
    done = simulate(["cuda:0", "cuda:1"], broken="cuda:1")
    assert (done.states, len(done.finishes)) == ({"finished"}, 6)
    assert done.gave_up == ["cuda:1 left out, and its models move to another GPU: CUDA error"]


def test_a_models_own_error_costs_no_gpu(simulate):
    done = simulate(["cuda:0", "cuda:1"], broken="cuda:1", fault="IndexError", models=2)
    assert done.gave_up == ["model 2 left out: IndexError"]


def test_a_gpu_that_fails_one_network_is_kept_for_the_others(simulate):
    done = simulate(["cuda:0", "cuda:1"], broken=("cuda:1", "pme-ema"), recipe="stats-gru+pme-ema")
    assert done.states == {"finished"}
    assert ("cuda:1", "stats-gru") in done.places
    assert done.gave_up == [
        "cuda:1 left out of pme-ema, and its models move to another GPU: CUDA error"
    ]


def test_a_classifier_has_a_worker_on_the_cpu_and_the_networks_have_the_gpus(simulate):
    recipe = load_recipe("tfidf+stats-gru", settings={"models": 5})
    devices = list(places_for("abcd", ["cuda:0", "cuda:1"], recipe.run, recipe.members()).values())
    done = simulate(devices, recipe="tfidf+stats-gru", models=5)
    assert done.places == {("cpu", "tfidf"), ("cuda:0", "stats-gru"), ("cuda:1", "stats-gru")}


def test_a_model_is_built_once_unless_it_is_among_the_last_few(simulate):
    assert simulate(["cpu"] * 2).built == [1, 2, 3, 4, 5, 6]
    built = simulate(["cpu"] * 2, models=7).built
    assert [built.count(number) for number in (1, 2, 3, 4)] == [1] * 4
    assert len(built) > 7


RECORD = {
    "settings": {"models": 6, "epochs": 5, "holdout": 0, "folds": 0},
    "stage_seconds": {
        "start": 2,
        "read": 1,
        "vectors": 20,
        "fasttext": 3,
        "train": 16,
        "predict": 1,
    },
    "rows_per_second": {"stats-gru": {"train": 1000, "predict": 4000}},
    "train_rows": 1000,
    "test_rows": 200,
    "workers": 2,
    "hardware": "an abacus",
    "fasttext_pass_seconds": 1,
    "members": ["stats-gru"] * 6,
}


def test_the_projection():
    projection = project(RECORD, 100_000, 20_000, budget_seconds=1000)
    # 30 epochs of 100 s on two workers; 6 predictions of 5 s, and 8 more before any model ends.
    expected = {
        "start": 2,
        "read": 100,
        "vectors": 20,
        "fasttext": 102,
        "train": 1500,
        "predict": 35,
    }
    assert projection.projected == expected
    assert (projection.models_that_fit, projection.fits()) == (2, False)
    assert "an abacus" in projection.table()
    assert project(RECORD, 100_000, 20_000, budget_seconds=1900).fits()


def test_the_projection_counts_each_method_as_often_as_it_trains():
    rates = RECORD["rows_per_second"] | {"quick": {"train": 1e12, "predict": 1e12}}
    blend = RECORD | {
        "rows_per_second": rates,
        "members": ["stats-gru", "quick", *["stats-gru"] * 5],
    }
    assert project(blend, 100_000, 20_000, 1000).projected["train"] == pytest.approx(1500)
