"""Saved models, scoring texts as the kernel that trained them scored its test rows."""

import math
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import numpy as np
import torch

from quora_kernel.data.features import Features
from quora_kernel.data.texts import TextRules, map_here
from quora_kernel.engine.padded import padded_engine
from quora_kernel.models.classifiers import probabilities_of, seeded_copy
from quora_kernel.runtime.devices import allowed_cores, torch_threads
from quora_kernel.serving.folder import Stored
from quora_kernel.serving.new_words import OpenLexicon
from quora_kernel.settings import Member, Recipe
from quora_kernel.tasks.averaging import average
from quora_kernel.training.dataset import Dataset, engine_for
from quora_kernel.training.kit import Kit
from quora_kernel.training.model import new_network
from quora_kernel.training.prediction import predict

# Texts that a thread scores at a time. They share one projection of their words.
FEWEST_FOR_A_THREAD = 256
MOST_FOR_A_THREAD = 16_384


class SavedModel:
    def __init__(self, stored: Stored, recipe: Recipe, kit: Kit, device: str = "cpu") -> None:
        self.stored = stored
        self.recipe = recipe
        self.kit = kit
        self.device = device
        self.task = kit.task(recipe.run, stored.facts["classes"])
        self.threshold = stored.facts["threshold"]
        self.cores = allowed_cores(recipe.run.cores)
        self.engine, self.dtype = engine_for(recipe.run, device, kit.cpu_engine)
        methods = {method.name: method for method in recipe.methods}
        self.models: dict[Member, list[Any]] = {}  # each one's last epochs
        alike: dict[str, list[Member]] = {}
        for one in stored.facts["models"]:
            method = methods[one["method"]]
            member = Member(method, one["turn"], one["number"], one["seed"], one["fold"])
            epochs = range(one["epochs"])
            self.models[member] = [self.restored(member, one["widths"], epoch) for epoch in epochs]
            alike.setdefault(stored.facts["methods"][method.name]["text"], []).append(member)
        self.features = []
        for text, members in alike.items():
            features = Features(members)
            features.rules = TextRules(**stored.facts["text_rules"])
            features.lexicon = OpenLexicon(stored.group(f"texts of {text}"), ())
            for option in kit.options:
                option.add_inputs(features)
            self.features.append(features)

    def restored(self, member: Member, widths: list[int], epoch: int) -> Any:
        arrays = self.stored.group(f"model {member.number} epoch {epoch}")
        if member.method.is_classifier():
            classifier = seeded_copy(member.method.network, member.seed)
            classifier.load_state_dict(arrays)
            return classifier
        with torch.random.fork_rng([]):
            network = new_network(member, widths, self.task.outputs, self.dtype, self.device)
        network.load_state_dict({name: torch.from_numpy(one) for name, one in arrays.items()})
        return network.eval().requires_grad_(False)

    def logits(
        self, raw: list[str], first_row: int = 0, exact: bool = False
    ) -> dict[Member, torch.Tensor]:
        """Each member's (epochs, texts). `exact` comes out the same on any machine."""
        engine = (padded_engine, torch.float32) if exact else (self.engine, self.dtype)
        mapper = partial(map_here, first_row=first_row)
        results: dict[Member, torch.Tensor] = {}
        for features in self.features:
            texts = features.rules.parse(raw, features.methods, mapper)
            arrays = features.transform(texts)
            teams: dict[Any, list[Member]] = {}  # those that read the same batches
            for member, inputs in features.inputs.items():
                teams.setdefault((member.method.name, *inputs.values()), []).append(member)
            for team in teams.values():
                models = [model for member in team for model in self.models[member]]
                if team[0].method.is_classifier():
                    outputs = self.task.outputs
                    given = (probabilities_of(model, texts.cleaned, outputs) for model in models)
                    logits = [self.task.logits(torch.from_numpy(one)) for one in given]
                else:
                    own = {
                        name: torch.as_tensor(arrays[one], device=self.device)
                        for name, one in features.inputs[team[0]].items()
                    }
                    dataset = Dataset(own, team[0].method, *engine)
                    logits = predict(models, dataset, np.arange(len(raw)))
                by_member = torch.stack(logits).split([len(self.models[one]) for one in team])
                results.update(zip(team, by_member, strict=True))
        return results

    def score_some(self, texts: list[str], first_row: int) -> np.ndarray:
        """A rank is one among the rows that the kernel predicted, so no text depends on others."""
        each = {}
        for member, logits in self.logits(texts, first_row).items():
            epochs = self.task.probabilities(logits.double()).numpy()
            each[member] = np.average(epochs, 0, member.method.epoch_weights[-len(epochs) :])
        if self.recipe.run.averaging == "mean":
            return self.task.blend(each, self.stored.facts["weights"])
        knots = self.stored.arrays
        ranked = {one: np.interp(own, *knots[f"ranks {one.number}"]) for one, own in each.items()}
        return np.asarray(np.interp(average(ranked, "mean"), *knots["ranks ensemble"]))

    def probabilities(self, texts: list[str], first_row: int = 0) -> np.ndarray:
        """As a kernel's probabilities.csv has them. An error counts rows from `first_row`."""
        threads = self.cores if self.device == "cpu" else 1
        rounds = len(texts) // (threads * MOST_FOR_A_THREAD) + 1
        size = max(math.ceil(len(texts) / (threads * rounds)), FEWEST_FOR_A_THREAD)
        starts = range(0, len(texts), size)

        def score(start: int) -> np.ndarray:
            return self.score_some(texts[start : start + size], first_row + start)

        with torch_threads(1), ThreadPoolExecutor(threads) as pool:
            parts = pool.map(score, starts) if len(starts) > 1 else map(score, starts)
            outputs = self.task.outputs
            return np.concatenate([np.zeros((0, outputs) if outputs > 1 else 0), *parts])
