"""Writes model/, which holds all that scoring other texts needs."""

import shutil
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import numpy as np
import torch

from quora_kernel.data.features import Features
from quora_kernel.data.inputs import Fitting
from quora_kernel.data.packing import packed
from quora_kernel.data.texts import TextRules, Texts, map_here
from quora_kernel.runtime.errors import KernelError
from quora_kernel.runtime.output import set_aside
from quora_kernel.runtime.run import Run
from quora_kernel.serving.folder import Stored, write_folder
from quora_kernel.serving.model import SavedModel
from quora_kernel.serving.new_words import OpenLexicon
from quora_kernel.serving.probes import hooks_of, make_probes, responses
from quora_kernel.settings import Recipe
from quora_kernel.tasks.averaging import average, ranks
from quora_kernel.tasks.questions import Questions
from quora_kernel.training.fit import Fit
from quora_kernel.training.kit import Kit, Option
from quora_kernel.training.model import new_network, read_checkpoint

RANK_KNOTS = 20_000
UNSAVED_SETTINGS = ("input", "output", "vectors", "cache")  # folders of the machine that trained


def name_of(network: Any) -> str:
    network = getattr(network, "func", network)
    return str(getattr(network, "__name__", type(network).__name__))


def obstacle_to_saving(fit: Fit, probes: list[str]) -> str:
    method = fit.member.method
    for name in hooks_of(method):
        first, second = (map_here(name, getattr(method, name), probes[:50]) for _ in range(2))
        if first != second:
            return f"its {name} gives another result each time"
    if not fit.is_network():
        has_state = hasattr(method.network, "load_state_dict")
        return "" if has_state else "a classifier needs state_dict and load_state_dict"
    with torch.random.fork_rng([]):
        widths = fit.dataset("cpu").widths
        network = new_network(fit.member, widths, fit.task.outputs, torch.float32, "cpu")
    others = [name for name, one in network.state_dict().items() if not torch.is_tensor(one)]
    return f"its {others[0]} is not a tensor" if others else ""


def as_array(name: str, value: Any) -> np.ndarray:
    is_bf16 = torch.is_tensor(value) and value.dtype == torch.bfloat16  # which NumPy lacks
    array = np.asarray(value.float() if is_bf16 else value)
    if array.dtype == object:  # as scikit-learn's lists of words are
        array = np.array(array.tolist())
    if array.dtype == object:
        raise KernelError(f"{name} can't be saved, as it is no array of numbers or of text")
    return array


def knots(values: np.ndarray, results: np.ndarray) -> np.ndarray:
    """For `np.interp`, to go from the one to the other."""
    places = np.linspace(0, len(values) - 1, min(len(values), RANK_KNOTS)).round().astype(int)
    picks = np.argsort(values)[places]
    return np.stack([values[picks], results[picks]])


class Saving(Option):
    setting = "save"

    def __init__(self) -> None:
        self.lexicons: dict[Features, OpenLexicon] = {}

    def before_fit(self, features: Features, texts: Texts, fitting: Fitting) -> None:
        if fitting.run.save:
            features.lexicon = self.lexicons[features] = OpenLexicon({}, features.lexicon.steps)

    def plan(self, fits: Sequence[Fit], fitting: Fitting) -> None:
        """The words are made ready now, so that little is left for the end of the budget."""
        if not fitting.run.save:
            return
        with fitting.clock.stage("save"):
            probes = make_probes(fitting.texts)
            for fit in fits:
                if not fit.member.turn and (obstacle := obstacle_to_saving(fit, probes)):
                    name = fit.member.method.name
                    raise KernelError(f"save is on, but {name} can't be saved: {obstacle}")
            self.stored = Stored({}, {"probes": packed(probes, "\n")})
            self.text_of: dict[str, str] = {}  # for each method, the first that cleans as it does
            while self.lexicons:
                features, lexicon = self.lexicons.popitem()
                text = features.methods[0].name
                self.stored.add(f"texts of {text}", lexicon.to_save())
                self.text_of |= {method.name: text for method in features.methods}

    def add_weights(self, fit: Fit) -> dict[str, Any]:
        """Those of the epochs that its prediction is the mean of. Returns its entry in the JSON."""
        member = fit.member
        last = fit.epochs[-len(member.method.epoch_weights) :]
        epochs = [epoch for epoch in last if epoch.wanted is not None]
        for number, epoch in enumerate(epochs):
            state = read_checkpoint(epoch.checkpoint)["predictor"]
            arrays = {name: as_array(name, one) for name, one in state.items()}
            self.stored.add(f"model {member.number} epoch {number}", arrays)
        widths = fit.dataset("cpu").widths
        return dict(vars(member), method=member.method.name, epochs=len(epochs), widths=widths)

    def add_ranks(self, fits: Sequence[Fit]) -> None:
        predicted = {fit.member: fit.probabilities("wanted") for fit in fits}
        ranked = {member: ranks(own) for member, own in predicted.items()}
        for member, own in predicted.items():
            self.stored.arrays[f"ranks {member.number}"] = knots(own, ranked[member])
        ensemble = knots(average(ranked, "mean"), average(predicted, "rank"))
        self.stored.arrays["ranks ensemble"] = ensemble

    def finish(
        self, run: Run, kit: Kit, questions: Questions, fits: Sequence[Fit], decision: Any
    ) -> None:
        if not fits[0].run.save:
            return
        methods = {fit.member.method.name: fit.member.method for fit in fits}
        recipe = Recipe(run.recipe.name, list(methods.values()), fits[0].run)
        settings = recipe.settings()
        facts = self.stored.facts
        facts["recipe"] = recipe.name
        facts["threshold"] = decision["threshold"]
        facts["weights"] = decision["weights"]
        facts["classes"] = questions.classes
        facts["settings"] = {key: settings[key] for key in settings if key not in UNSAVED_SETTINGS}
        facts["text_rules"] = asdict(TextRules())
        facts["methods"] = {
            name: {
                "network": name_of(one.network),
                "hooks": hooks_of(one),
                "text": self.text_of[name],
            }
            for name, one in methods.items()
        }
        facts["models"] = [self.add_weights(fit) for fit in fits]
        if recipe.run.averaging == "rank":
            self.add_ranks(fits)
        model = SavedModel(self.stored, recipe, kit)
        for name, found in responses(model).items():
            self.stored.add(f"responses {name}", found)

        draft = run.folder / ".model-draft"
        shutil.rmtree(draft, ignore_errors=True)  # of a run that was killed
        draft.mkdir()
        write_folder(draft, self.stored)
        set_aside(run.folder, ["model"], run.aside)
        draft.rename(run.folder / "model")
