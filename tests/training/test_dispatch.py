"""The real dispatcher, with workers that only pretend: an epoch takes a second of a clock that the test moves."""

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
from quora_kernel.workbench.catalogue import load_recipe


@pytest.fixture
def simulate(monkeypatch, tmp_path):
    def run(devices, budget=1000, broken=None, fault="CUDA error", recipe=None, **settings):
        """Each job's end, device and models; and what was given up."""
        time, ends, log, gave_up = SimpleNamespace(now=0), [], [], []

        class Pretender:
            counter = tmp_path / "done"

            def submit(self, job, team, device, **_):
                heapq.heappush(
                    ends, (time.now + 1, [place for place, *_ in team], future := Future(), device)
                )
                return future

            def close(self):
                pass

        def wait(*_):
            time.now, places, future, device = heapq.heappop(ends)
            team, none = [fits[place] for place in places], np.zeros(0)
            epochs = [Epoch(b"", 0.1, 1, none, none, 1 / len(team), 0, 0) for _ in team]
            future.set_result((None, fault, []) if device == broken else (epochs, "", []))
            log.append(
                (time.now, device, [fit.member.number for fit in team], team[0].epochs_left() == 1)
            )
            return SimpleNamespace(done=[future])

        monkeypatch.setattr(dispatch, "wait", wait)
        monkeypatch.setattr(Clock, "left", lambda _: budget - time.now)
        chosen = load_recipe(recipe, settings=settings)
        fits = [
            Fit(member, chosen.run, {}, np.zeros(1), np.zeros(1), np.zeros(1))
            for member in chosen.members()
        ]
        list(
            Dispatcher(
                fits, {Pretender(): one for one in devices}, len(devices), Clock(), gave_up.append
            ).train()
        )
        finishes = [end for end, device, _, last in log if last and device != broken]
        return SimpleNamespace(
            log=log, gave_up=gave_up, finishes=finishes, states={fit.state for fit in fits}
        )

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


def test_stacked_teams_hold_one_method_and_at_most_six_models(simulate):
    done = simulate(["cuda:0"], recipe="stats-gru+pme-ema", models=13, epochs=1, engine="stacked")
    assert [team for _, _, team, _ in done.log] == [[1, 3, 5, 7], [2, 4, 6, 8, 10, 12], [9, 11, 13]]


RECORD = {
    "settings": {"models": 6, "epochs": 5, "holdout": 0, "folds": 0},
    "stage_seconds": {"start": 2, "read": 1, "vectors": 20, "fasttext": 3, "train": 16, "predict": 1},
    "rows_per_second": {"stats-gru": {"train": 1000, "predict": 4000}},
    "train_rows": 1000, "test_rows": 200, "workers": 2, "hardware": "an abacus", "fasttext_pass_seconds": 1,
    "members": ["stats-gru"] * 6,
}  # fmt: skip


def test_the_projection():
    projection = project(RECORD, 100_000, 20_000, budget_seconds=1000)
    # 30 epochs of 100 s on two workers; 6 predictions of 5 s, and 8 more before the first models end.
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
