"""Writes model/. The words are written before training, so that only the weights are left for its end."""

import io
import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch

from quora_kernel.data.embedding import Block, FastTextBlock, FileBlock, Lexicon, blocks_of
from quora_kernel.data.hooks import features_key
from quora_kernel.data.narrowing import narrowed_key
from quora_kernel.data.preparation import Files, Preparation
from quora_kernel.runtime.errors import KernelError
from quora_kernel.runtime.run import Run
from quora_kernel.runtime.store import Store, map_array
from quora_kernel.serving.folder import ModelFolder
from quora_kernel.serving.model import SavedModel
from quora_kernel.serving.probes import first_members, hooks_of, make_probes, responses
from quora_kernel.serving.words import WideLexicon, save_words, unfound
from quora_kernel.settings import Member, Method, Recipe
from quora_kernel.training.batches import Dataset
from quora_kernel.training.ensemble import average
from quora_kernel.training.fit import Fit, load_models
from quora_kernel.training.step import Model
from quora_kernel.training.thresholds import ranks

DRAFT, RANK_KNOTS = ".model-", 20_000
UNSAVED_SETTINGS = ("input", "output", "vectors", "cache")  # folders of the machine that trained


def name_of(network: Any) -> str:
    network = getattr(network, "func", network)
    return str(getattr(network, "__name__", type(network).__name__))


def unsaveable(method: Method, probes: list[str]) -> str:
    """Why it can't be saved, or ""."""
    if method.is_classifier() and not hasattr(method.network, "load_state_dict"):
        return "a classifier needs state_dict and load_state_dict, to give and take its arrays, since a pickle runs code"
    for name, hook in ((name, getattr(method, name)) for name in hooks_of(method)):
        if any(repr(hook(one)) != repr(hook(one)) for one in probes[:50]):
            return f"its {name} gives another result each time"
    return ""


def refuse_saving(method: Method, why: str) -> None:
    if why:
        raise KernelError(f"save is on, but {method.name} can't be saved: {why}")


def arrays_of(network: torch.nn.Module) -> dict[str, np.ndarray]:
    state = network.state_dict()
    return {
        name: (one.float() if one.dtype == torch.bfloat16 else one).numpy()
        for name, one in state.items()
    }


def knots(values: np.ndarray, results: np.ndarray) -> np.ndarray:
    """For `np.interp`, to go from the one to the other."""
    picks = np.argsort(values)[
        np.linspace(0, len(values) - 1, min(len(values), RANK_KNOTS)).round().astype(int)
    ]
    return np.stack([values[picks], results[picks]])


class Saver(Preparation):
    """Prepares as any run does, and keeps what it takes to prepare other texts alike."""

    def __init__(self, preparation: Preparation, recipe: Recipe, run: Run) -> None:
        super().__init__(**vars(preparation))
        self.recipe, self.output, self.probes = (
            recipe,
            run.folder,
            make_probes(self.questions.texts),
        )
        for method in recipe.methods:
            refuse_saving(method, unsaveable(method, self.probes))
        for stale in run.folder.glob(f"{DRAFT}*/draft"):  # of a run that was killed
            shutil.rmtree(stale.parent)
        self.draft = TemporaryDirectory(
            prefix=DRAFT, dir=run.folder
        )  # it goes with this object, if the run fails
        self.saved = ModelFolder(Path(self.draft.name, "draft"))
        self.saved.path.mkdir()
        self.text_of: dict[str, str] = {}

    @torch.random.fork_rng([])
    def prepare(self, members: Sequence[Member]) -> list[Files]:
        for member, own in zip(members, files := super().prepare(members), strict=True):
            if not (member.turn or (method := member.method).is_classifier()):
                arrays = {name: torch.from_numpy(map_array(path)) for name, path in own.items()}
                network = Model(
                    Dataset(arrays, method, "padded", torch.float32), member.seed, 1
                ).network
                others = [
                    name
                    for name, value in network.state_dict().items()
                    if not isinstance(value, torch.Tensor)
                ]
                refuse_saving(method, f"its {others[0]} is not a tensor" if others else "")
        return files

    def store_vectors(
        self, store: Store, blocks: list[Block], methods: list[Method], lexicon: Lexicon
    ) -> None:
        saved, text = self.saved, methods[0].name
        lexicon = WideLexicon(lexicon.corpus, lexicon.folder, lexicon.steps, lexicon.tick)
        super().store_vectors(store, blocks, methods, lexicon)
        with self.clock.stage("save"):
            save_words(saved, text, lexicon, blocks)
            for block in (
                one for one in blocks if isinstance(one, FileBlock) and one.unknown != "zero"
            ):
                ids = unfound(block, lexicon)[: None if block.unknown == "noise" else 1]
                saved[text, "noise-ids", block], saved[text, "noise", block] = (
                    ids,
                    store[block][ids],
                )

    def fill(self, store: Store, members: Sequence[Member]) -> None:
        super().fill(store, members)
        saved, text = self.saved, members[0].method.name
        with self.clock.stage("save"):
            for member in {(one.method.name, *blocks_of(one)): one for one in members}.values():
                self.text_of[(method := member.method).name] = text
                for block in (one for one in blocks_of(member) if isinstance(one, FastTextBlock)):
                    saved[text, "fasttext", block] = store[block]
                    saved[text, "subwords", block] = store["subwords", block]
                if method.pca_width:
                    saved[text, *narrowed_key(member, "axes")] = store[narrowed_key(member, "axes")]
                if limit := method.vocabulary_limit:  # with a last entry for the words that are new
                    size = np.count_nonzero(store["words"] == ord(" ")) + 2
                    saved[text, "kept", limit] = (
                        np.bincount(store["tokens", limit], minlength=size) > 0
                    )
                if method.statistics != "none":
                    saved[text, "statistics"] = store["scaling"]
                if method.features:
                    saved[text, "features", method.name] = store["scaling", features_key(method)]

    @torch.random.fork_rng([])
    def save_weights(self, fit: Fit) -> dict[str, Any]:
        """Those of the epochs that its prediction is the mean of. Returns its entry in model.json."""
        member, widths = fit.member, []
        epochs = [
            one for one in fit.epochs[-len(member.method.epoch_weights) :] if one.wanted is not None
        ]
        for number, epoch in enumerate(epochs):
            if member.method.is_classifier():
                arrays = dict(np.load(io.BytesIO(epoch.checkpoint)))
            else:
                (model,) = load_models([replace(fit, checkpoint=epoch.checkpoint)], "cpu")
                arrays, widths = arrays_of(model.predictor()), model.dataset.widths
            self.saved["weights", member.number, number] = arrays
        return vars(member) | {
            "method": member.method.name,
            "epochs": len(epochs),
            "widths": widths,
        }

    def classes(self) -> list[Any]:
        positive = self.recipe.run.positive
        if positive == "":
            return [0, 1]
        names: list[dict[str, str]] = [{}, {}]  # each class's labels, in one spelling each
        for written, label in self.questions.classes.items():
            names[label].setdefault(written.strip().lower(), written.strip())
        others, flagged = (list(own.values()) for own in names)
        return [others[0] if len(others) == 1 else f"not {positive}", flagged[0]]

    def finish(self, fits: Sequence[Fit], threshold: float) -> None:
        saved, recipe = self.saved, self.recipe
        if recipe.run.averaging == "rank":
            predicted = {fit.member: fit.probabilities("wanted") for fit in fits}
            ranked = {member: ranks(own) for member, own in predicted.items()}
            for member, own in predicted.items():
                saved["ranks", member.number] = knots(own, ranked[member])
            saved["ranks", "ensemble"] = knots(average(ranked, "mean"), average(predicted, "rank"))
        methods = [
            one for one in recipe.methods if any(fit.member.method.name == one.name for fit in fits)
        ]
        recipe = replace(
            recipe, methods=methods, run=replace(recipe.run, device="cpu", engine="auto")
        )
        saved.facts |= {
            "recipe": recipe.name,
            "threshold": threshold,
            "classes": self.classes(),
            "settings": {
                key: value
                for key, value in recipe.settings().items()
                if key not in UNSAVED_SETTINGS
            },
            "methods": {
                one.name: {
                    "network": name_of(one.network),
                    "hooks": hooks_of(one),
                    "text": self.text_of[one.name],
                }
                for one in methods
            },
            "models": [self.save_weights(fit) for fit in fits],
        }
        model = SavedModel(saved, recipe)
        saved["probes",] = np.frombuffer("\n".join(self.probes).encode(), np.uint8)
        for member in first_members(model):
            saved["responses", member.method.name] = responses(model, member, self.probes)
        saved.seal()
        saved.opened.clear()  # Windows renames no folder whose files are mapped
        saved.path.rename(self.output / "model")
        self.draft.cleanup()
