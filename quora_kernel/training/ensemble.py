"""Trains the members within the budget, and keeps account of what became of each."""

import math
import time
from collections.abc import Generator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from itertools import compress

import numpy as np

from quora_kernel.runtime.clock import Clock, Progress
from quora_kernel.runtime.store import Store
from quora_kernel.runtime.workers import WorkerProcess, scratch_folder
from quora_kernel.settings import Member
from quora_kernel.training.crew import Crew, Failure
from quora_kernel.training.hardware import Hardware
from quora_kernel.training.loop import Epoch, Task
from quora_kernel.training.probe import stacking_fault
from quora_kernel.training.schedule import Rates, Schedule, Team, form_teams

PROBE_SECONDS = 120


def proven_engine(task: Task, store: Store, members: Sequence[Member], hardware: Hardware, clock: Clock) -> str:
    if task.engine != "stacked":
        return task.engine
    teams = {team.method: team.members for team in reversed(form_teams(members, True, len(hardware.places)))}
    job = partial(stacking_fault, task, store, list(teams.values()), hardware.places[0], hardware.cores)
    # In a process of its own, since a failed capture can leave CUDA unusable.
    with clock.stage("probe"), closing(WorkerProcess(hardware.cores)) as worker:
        try:
            fault = worker.submit(job).result(min(PROBE_SECONDS, clock.left() / 2))
        except Exception as error:
            fault = repr(error)
    clock.log(f"using the padded engine, not the stacked: {fault}" if fault else "the stacked engine passed its check")
    return "padded" if fault else "stacked"


class Ensemble:
    def __init__(self, members: Sequence[Member], task: Task, store: Store, hardware: Hardware, clock: Clock) -> None:
        engine = proven_engine(task, store, members, hardware, clock)
        self.task, self.hardware = replace(task, engine=engine), replace(hardware, engine=engine)
        self.members, self.store, self.clock = members, store, clock
        self.teams = form_teams(members, engine == "stacked", len(hardware.places))
        self.workers = min(len(hardware.places), len(self.teams))
        self.rates = Rates(len(task.train_rows), len(task.predict_rows))
        self.schedule = Schedule(self.teams, self.workers, self.rates)
        self.ended: list[Team] = []  # finished, or stopped in good order
        self.gave_up: list[str] = []
        self.warm_up_seconds = 0.0
        self.worked = {"train": 0.0, "predict": 0.0}
        self.began = time.monotonic()

    def predictions(self) -> dict[Member, np.ndarray]:
        """Of the models that have ended, or until one has finished, of each model's latest sound epoch."""
        teams = self.ended if self.finished() else [team for team in self.teams if team.probabilities]
        pairs = [pair for team in teams for pair in zip(team.members, team.probabilities, strict=True)]
        return dict(sorted(pairs, key=lambda pair: pair[0].number))

    def finished(self) -> int:
        return sum(len(team.members) for team in self.ended if not team.epochs_left())

    def give_up(self, members: Sequence[Member], what: str) -> None:
        if members:
            numbers = ", ".join(str(member.number) for member in members)
            message = f"model{'s' * (len(members) > 1)} {numbers} {what}"
            self.clock.log(message)
            self.gave_up.append(message.partition("\n")[0])

    def take(self, team: Team, epoch: Epoch) -> None:
        self.rates.add(team, epoch)
        team.epochs_done += epoch.share
        sound = [not math.isnan(loss) for loss in epoch.losses]
        self.give_up([one for one, fine in zip(team.members, sound, strict=True) if not fine], "left out: diverged")
        for member, loss in compress(zip(team.members, epoch.losses, strict=True), sound):
            done = f"epoch {team.epochs_done:.3g} of {team.method.epochs}"
            self.clock.log(f"model {member.number} ({team.method.name}): {done}, loss {loss:.4f}")
        team.members, team.checkpoints, team.probabilities = (
            list(compress(team.members, sound)),
            list(compress(epoch.checkpoints, sound)),
            list(compress(epoch.probabilities or team.probabilities, sound)),
        )
        if not team.members or epoch.share < 1 or not team.epochs_left():
            self.schedule.active.remove(team)
            team.checkpoints = []
            if team.members:
                self.ended.append(team)
            if epoch.share < 1 and self.task.most_steps == math.inf:
                self.give_up(team.members, f"stopped after {team.epochs_done:.2f} epochs, to keep to the budget")

    def charge(self, epoch: Epoch, seconds: float) -> None:
        """Workers train and predict side by side, so the time is shared out as they spent it."""
        steady = epoch.row_seconds * epoch.share * len(self.task.train_rows) + epoch.predict_seconds
        self.warm_up_seconds = max(self.warm_up_seconds, seconds - steady)
        self.worked["train"] += seconds - epoch.predict_seconds
        self.worked["predict"] += epoch.predict_seconds
        for stage, worked in self.worked.items():
            share = worked / sum(self.worked.values())
            self.clock.stage_seconds[stage] = share * (time.monotonic() - self.began)

    def fit(self) -> Generator[dict[Member, np.ndarray], None, None]:
        """Yields the predictions whenever they change."""
        rows = len(self.task.train_rows)
        total = rows * sum(member.method.epochs for member in self.members)
        with (
            scratch_folder() as scratch,
            closing(Crew(self.hardware.places[: self.workers], self.hardware.cores, scratch)) as crew,
            closing(Progress("training", total, self.clock)) as progress,
        ):
            self.hand_out(crew)
            while crew.jobs and time.monotonic() < self.clock.cutoff:
                before = self.predictions()
                for team, result, seconds in crew.collect(timeout=0.25):
                    if isinstance(result, Failure):
                        self.schedule.active.remove(team)
                        self.give_up(team.members, f"left out: {result.describe(form_teams.__code__.co_filename)}")
                    else:
                        self.charge(result, seconds)
                        self.take(team, result)
                self.hand_out(crew)  # first, so that no worker waits while files are written
                done = sum(team.epochs_done * len(team.members) for team in self.teams)
                progress.show(int(done * rows) + crew.rows_under_way())
                after = self.predictions()
                if list(map(id, after.values())) != list(map(id, before.values())):
                    yield after
        for teams, what in ((self.schedule.active, "cut off"), (self.schedule.waiting, "not started")):
            self.give_up([member for team in teams for member in team.members], f"{what}, to keep to the budget")
        ended = [member for team in self.ended for member in team.members]
        unended = [member for member in self.predictions() if member not in ended]
        self.give_up(unended, "counted at the last epoch done, as no model finished")

    def hand_out(self, crew: Crew) -> None:
        while crew.idle and (team := self.schedule.next_team(crew.busy(), self.clock.left(), bool(self.predictions()))):
            crew.submit(self.task, self.store, team, then_predict=not self.ended or team.epochs_left() == 1)
