"""Which model trains next, and whether there is time to start another."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from quora_kernel.settings import Member, Method
from quora_kernel.training.loop import Epoch

MOST_STACKED = 6  # models in one step, which keeps well within a T4's memory
CAUTION = 1.05  # on estimates from measured rates


@dataclass(eq=False)
class Team:
    """Models that train in one job: a single one, unless they are stacked."""

    members: list[Member]
    checkpoints: Sequence[bytes | None] = ()
    probabilities: list[np.ndarray] = field(default_factory=list)  # after the last epoch that predicted
    epochs_done: float = 0

    def __post_init__(self) -> None:
        self.method: Method = self.members[0].method
        self.checkpoints = self.checkpoints or [None] * len(self.members)

    def epochs_left(self) -> float:
        return self.method.epochs - self.epochs_done


def form_teams(members: Sequence[Member], stacked: bool, workers: int) -> list[Team]:
    if not stacked:
        return [Team([member]) for member in members]
    teams = []
    for method in dict.fromkeys(member.method for member in members):
        alike = [member for member in members if member.method == method]
        count = min(len(alike), max(workers, -(-len(alike) // MOST_STACKED)))
        teams += [Team(alike[start::count]) for start in range(count)]
    return sorted(teams, key=lambda team: team.members[0].number)


class Rates:
    """What a row has cost one worker for one model, by method."""

    def __init__(self, train_rows: int, predict_rows: int) -> None:
        self.train_rows, self.predict_rows = train_rows, predict_rows
        self.train: dict[str, list[float]] = defaultdict(list)
        self.predict: dict[str, list[float]] = defaultdict(list)

    def add(self, team: Team, epoch: Epoch) -> None:
        self.train[team.method.name].append(epoch.row_seconds / len(team.members))
        if epoch.probabilities:
            self.predict[team.method.name].append(epoch.predict_seconds / self.predict_rows / len(team.members))

    def seconds_left(self, team: Team) -> float:
        """A method that has not been timed yet is taken to be as slow as the slowest."""

        def cost(measured: dict[str, list[float]]) -> float:
            means = {name: float(np.mean(values)) for name, values in measured.items()}
            return means.get(team.method.name, max(means.values(), default=0))

        training = team.epochs_left() * self.train_rows * cost(self.train)
        return len(team.members) * (training + self.predict_rows * cost(self.predict))

    def summary(self) -> dict[str, dict[str, float]]:
        return {
            name: {"train": 1 / float(np.mean(self.train[name])), "predict": 1 / float(np.mean(values))}
            for name, values in self.predict.items()
        }


class Schedule:
    def __init__(self, teams: Sequence[Team], workers: int, rates: Rates) -> None:
        self.waiting, self.workers, self.rates = list(teams), workers, rates
        self.active: list[Team] = []

    def can_finish(self, team: Team, seconds: float) -> bool:
        own = self.rates.seconds_left(team)
        together = (own + sum(map(self.rates.seconds_left, self.active))) / self.workers
        return CAUTION * max(own, together) <= seconds

    def next_team(self, busy: Sequence[Team], seconds: float, anything_to_show: bool) -> Team | None:
        """The team for a free worker, with `seconds` left on the clock.

        Models finish as early as they can, one to a worker. But the last few would leave workers
        idle, so they start early and take turns with those under way, epoch by epoch.
        """
        resting = [team for team in self.active if team not in busy]
        if not resting or len(self.waiting) < self.workers:
            first_ones = not resting and not anything_to_show and seconds > 0
            team = next((team for team in self.waiting if first_ones or self.can_finish(team, seconds)), None)
            if team:
                self.waiting.remove(team)
                self.active.append(team)
                return team
        return max(resting, key=self.rates.seconds_left, default=None)
