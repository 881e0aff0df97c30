"""From a recipe's members to fits on workers: their arrays, their rows, and who trains where."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path
from tempfile import mkdtemp

import numpy as np

from quora_kernel.data.features import Features, features_for
from quora_kernel.data.inputs import Fitting
from quora_kernel.data.texts import map_on_workers
from quora_kernel.data.vector_files import read_width
from quora_kernel.runtime.clock import Clock
from quora_kernel.runtime.devices import allowed_cores, torch_threads
from quora_kernel.runtime.errors import KernelError
from quora_kernel.runtime.output import replacing
from quora_kernel.runtime.run import Run
from quora_kernel.runtime.workers import Worker
from quora_kernel.settings import ENCODER_PREFIX, Member, Recipe, RunSettings
from quora_kernel.tasks.questions import Questions
from quora_kernel.training.dataset import with_length_for
from quora_kernel.training.dispatch import Dispatcher, named
from quora_kernel.training.ensemble import counted
from quora_kernel.training.fit import Fit
from quora_kernel.training.kit import Kit
from quora_kernel.training.trainer import network_epochs

SEEN_ROWS = 10_000  # training rows that are predicted too, to try the threshold on
REST = 20  # times as long as writing the files took, before they are written again


def places_for(
    workers: Sequence[Worker], devices: Sequence[str], run: RunSettings, members: Sequence[Member]
) -> dict[Worker, str]:
    """A worker for each core, or for each GPU and one for classifiers; but none with no model."""
    if devices[0] == "cpu":
        return dict.fromkeys(workers[: min(allowed_cores(run.cores), len(members))], "cpu")
    if run.engine == "ragged":
        raise KernelError('the ragged engine runs only on the CPU; set device to "cpu"')
    networks = sum(not member.method.is_classifier() for member in members)
    places = list(devices[: run.gpus or None][:networks])
    if networks < len(members):
        places.append("cpu")
    return dict(zip(workers, places, strict=False))


def fitting_for(
    recipe: Recipe, questions: Questions, workers: list[Worker], clock: Clock
) -> Fitting:
    folder = Path(recipe.run.vectors or questions.folder).expanduser()
    for file in dict.fromkeys(file for method in recipe.methods for file in method.files):
        if not file.startswith(ENCODER_PREFIX):
            read_width(folder, file)  # so that a missing or unusable one shows at once
    return Fitting(recipe.run, questions.texts, len(questions.labels), folder, workers, clock)


def share(array: np.ndarray, fitting: Fitting) -> Path:
    """As a file that the workers can map into memory."""
    path = Path(mkdtemp(dir=fitting.workers[0].scratch), "array.npy")
    with replacing(path) as draft:
        np.save(draft, array)
    return path


def prepare(features: Features, kit: Kit, fitting: Fitting) -> dict[Member, dict[str, Path]]:
    """Fit the features to the texts, and give each member the files of its arrays."""
    clock = fitting.clock
    mapper = partial(map_on_workers, fitting.workers, clock)
    timed = partial(clock.stage, "tokens")
    texts = features.rules.parse(fitting.texts, features.methods, mapper, timed)
    if not len(texts.corpus.tokens):
        raise KernelError("clean leaves nothing of any text")
    for option in kit.options:
        option.add_inputs(features)
    for option in kit.options:
        option.before_fit(features, texts, fitting)
    features.fit(texts, fitting)
    with clock.stage("arrays"), torch_threads(1):
        paths = {one: share(array, fitting) for one, array in features.transform(texts).items()}
    return {
        member: {name: paths[one] for name, one in own.items()}
        for member, own in features.inputs.items()
    }


def plan_fits(
    recipe: Recipe, questions: Questions, fold_of: np.ndarray, kit: Kit, fitting: Fitting
) -> list[Fit]:
    """Each is to predict the test rows and, with none held out, some rows that it trained on."""
    run = recipe.run
    labels = questions.labels
    wanted = np.arange(len(labels), len(questions.texts))
    if not fold_of.any() or run.averaging == "rank":  # ranks need company, however small the test
        seen = np.random.default_rng(0).permutation(len(labels))[:SEEN_ROWS]
        wanted = np.concatenate([wanted, seen])
    fits = []
    for features in features_for(recipe.members()):
        for member, files in prepare(features, kit, fitting).items():
            lengths = np.diff(np.load(files["offsets"])[: len(labels) + 1])
            member = replace(member, method=with_length_for(member.method, lengths))
            how = kit.task(run, questions.classes), kit.cpu_engine, network_epochs
            fits.append(Fit(member, run, *how, files, labels, fold_of, wanted))
    return sorted(fits, key=lambda fit: fit.member.number)


def train_ensemble(dispatcher: Dispatcher, workers: Sequence[Worker], run: Run) -> Iterator[None]:
    """Yields whenever the fits that count change. A network that no GPU trains tries the CPU."""
    fits = dispatcher.fits
    for worker in set(workers) - set(dispatcher.places):
        worker.close()
    before: list[tuple[Fit, float]] = []
    due = 0.0
    for changed in chain(dispatcher.train(), [None]):
        now = [(fit, fit.epochs_done) for fit in counted(fits)]
        if now != before and (changed is None or time.monotonic() >= due):
            before = now
            began = time.monotonic()
            yield
            due = began + REST * (time.monotonic() - began)
    trained = {fit.member.method.name for fit in fits if counted([fit])}
    networks = [fit for fit in fits if fit.is_network() and fit.member.method.name not in trained]
    if networks and run.devices != ["cpu"] and run.clock.left() > 0:
        run.give_up(f"WARNING: {named(networks)} could not be trained; trying the CPU")
        for fit in networks:
            fit.restart()
        run.devices = ["cpu"]
        members = [fit.member for fit in networks]
        dispatcher.places = places_for(workers, run.devices, fits[0].run, members)
        dispatcher.held.clear()
        yield from train_ensemble(dispatcher, workers, run)
