import heapq

import pytest

from quora_kernel.training.projection import project
from quora_kernel.training.schedule import Rates, Schedule, form_teams
from quora_kernel.workbench.catalogue import load_recipe


def simulate(models, workers, budget=1000):
    """The instant at which each model ends, where an epoch takes a second and a model has five."""
    rates = Rates(train_rows=1, predict_rows=1)
    schedule = Schedule(form_teams(load_recipe(settings={"models": models}).members(), False, workers), workers, rates)
    now, jobs, ends = 0, [], []
    while True:
        while len(jobs) < workers and (team := schedule.next_team([job[2] for job in jobs], budget - now, now > 0)):
            heapq.heappush(jobs, (now + 1, team.members[0].number, team))
        if not jobs:
            return ends
        now, _, team = heapq.heappop(jobs)
        rates.train["stats-gru"].append(1)
        team.epochs_done += 1
        if not team.epochs_left():
            schedule.active.remove(team)
            ends.append(now)


@pytest.mark.parametrize(("models", "workers", "seconds"), [(6, 2, 15), (6, 4, 8), (3, 2, 8), (7, 2, 18), (10, 4, 13)])
def test_workers_stay_busy_when_the_models_do_not_divide_evenly(models, workers, seconds):
    ends = simulate(models, workers)
    assert (len(ends), ends[-1]) == (models, seconds)


def test_the_first_models_finish_before_later_ones_start():
    assert simulate(6, 2) == [5, 5, 10, 10, 15, 15]


def test_no_model_starts_that_cannot_finish():
    assert simulate(6, 2, budget=14) == [5, 5, 10, 10]
    assert simulate(6, 4, budget=6) == [5, 5, 5, 5]


def test_stacked_teams_hold_one_method_and_at_most_six_models():
    teams = form_teams(load_recipe("stats-gru+pme-ema", settings={"models": 13}).members(), True, 1)
    assert [[member.number for member in team.members] for team in teams] == [
        [1, 5, 9, 13],
        [2, 4, 6, 8, 10, 12],
        [3, 7, 11],
    ]


RECORD = {
    "settings": {"models": 6, "epochs": 5, "holdout": 0},
    "stage_seconds": {"start": 2, "read": 1, "vectors": 20, "fasttext": 3, "train": 16, "predict": 1},
    "rows_per_second": {"stats-gru": {"train": 1000, "predict": 4000}},
    "train_rows": 1000, "test_rows": 200, "workers": 2, "models_at_once": 2, "hardware": "an abacus",
    "fasttext_pass_seconds": 1, "warm_up_seconds": 5,
}  # fmt: skip


def test_the_projection():
    projection = project(RECORD, 100_000, 20_000, budget_seconds=1000)
    # 30 epochs of 100 s on two workers; 6 predictions of 5 s, and 8 more before the first models end.
    assert projection.projected == {
        "start": 2,
        "read": 100,
        "vectors": 20,
        "fasttext": 102,
        "train": 1505,
        "predict": 35,
    }
    assert (projection.models_that_fit, projection.fits()) == (2, False)
    assert "an abacus" in projection.table()
    assert project(RECORD, 100_000, 20_000, budget_seconds=1900).fits()
