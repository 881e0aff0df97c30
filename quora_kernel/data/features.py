"""From texts to a model's arrays. Training, validation and saved models all come this way."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Self

import numpy as np

from quora_kernel.data.embedding import blocks_of
from quora_kernel.data.inputs import Fitting, Input
from quora_kernel.data.lexicon import Lexicon, Words
from quora_kernel.data.packing import offsets_of, packed
from quora_kernel.data.statistics import Statistics
from quora_kernel.data.texts import TextRules, Texts
from quora_kernel.runtime.devices import torch_threads
from quora_kernel.settings import Member

STAGES = ("", "statistics", "vectors", "fasttext", "pca")  # in the order of fitting


@dataclass(frozen=True)
class Tokens(Input):
    """With a limit, only the tokens of that many of the training rows' commonest words."""

    limit: int

    def fit(self, texts: Texts, lexicon: Lexicon, fitting: Fitting) -> None:
        if self.limit:
            words, tokens, offsets = texts.corpus
            counts = np.bincount(tokens[: offsets[fitting.training_rows]], minlength=len(words) + 1)
            counts[np.argsort(-counts, kind="stable")[self.limit :]] = 0
            lexicon.learned[f"kept {self.limit}"] = counts > 0

    def kept(self, texts: Texts, words: Words) -> np.ndarray:
        is_kept: np.ndarray = words.learned[f"kept {self.limit}"][words.ids]
        return is_kept.take(texts.corpus.tokens)

    def transform(self, texts: Texts, words: Words) -> np.ndarray:
        tokens = texts.corpus.tokens
        if self.limit:
            tokens = tokens[self.kept(texts, words)]
        return np.append(tokens, np.int32(0))  # never empty, even if all the texts are


class Offsets(Tokens):
    def transform(self, texts: Texts, words: Words) -> np.ndarray:
        offsets = texts.corpus.offsets
        return offsets_of(self.kept(texts, words))[offsets] if self.limit else offsets.copy()


@dataclass(frozen=True)
class WordIds(Input):
    def transform(self, texts: Texts, words: Words) -> np.ndarray:
        return words.ids


@dataclass(frozen=True)
class OwnFeatures(Input):
    """What a method's `features` gave, standardised. A constant column is left at 0."""

    method: str

    def fit(self, texts: Texts, lexicon: Lexicon, fitting: Fitting) -> None:
        table = texts.numbers[self.method]
        spread = np.where(np.ptp(table, 0) > 0, table.std(0), 1)
        lexicon.learned[f"features {self.method}"] = np.stack([table.mean(0), spread])

    def transform(self, texts: Texts, words: Words) -> np.ndarray:
        mean, spread = words.learned[f"features {self.method}"]
        table = texts.numbers[self.method].reshape(len(texts.cleaned), len(mean))
        return np.asarray((table - mean) / spread).clip(-6e4, 6e4).astype(np.float16)


def inputs_of(member: Member) -> dict[str, Input]:
    method = member.method
    limit = method.vocabulary_limit
    inputs = {"tokens": Tokens(limit), "offsets": Offsets(limit), "ids": WordIds()}
    inputs |= blocks_of(member)
    if method.statistics != "none":
        inputs["statistics"] = Statistics()
    if method.features:
        inputs["features"] = OwnFeatures(method.name)
    return inputs


class Features:
    """For some members that clean alike. Options may change `inputs` before it is fitted."""

    def __init__(self, members: Sequence[Member]) -> None:
        self.methods = list({one.method.name: one.method for one in members}.values())
        self.inputs = {member: inputs_of(member) for member in members}
        self.rules = TextRules()
        self.lexicon = Lexicon({}, {step for one in self.methods for step in one.look_up})

    def distinct_inputs(self) -> list[Input]:
        return list(dict.fromkeys(one for own in self.inputs.values() for one in own.values()))

    def inputs_to_fit(self) -> list[Input]:
        inputs = self.distinct_inputs()
        return list(dict.fromkeys([part for one in inputs for part in one.parts()] + inputs))

    def fit(self, texts: Texts, fitting: Fitting) -> Self:
        self.lexicon.learned["words"] = packed(texts.corpus.words)
        inputs = self.inputs_to_fit()
        for one in inputs:
            one.start(texts, self.lexicon, fitting)
        for stage in sorted({one.stage for one in inputs}, key=STAGES.index):
            with fitting.clock.stage(stage) if stage else nullcontext(), torch_threads(1):
                for one in inputs:
                    if one.stage == stage:
                        one.fit(texts, self.lexicon, fitting)
        return self

    def transform(self, texts: Texts) -> dict[Input, np.ndarray]:
        words = Words(texts.corpus.words, self.lexicon)
        return {one: words.array(one, texts) for one in self.distinct_inputs()}


def features_for(members: Sequence[Member]) -> list[Features]:
    """Methods that clean alike share their tokens and vectors."""
    alike: dict[int, list[Member]] = {}
    for member in members:
        alike.setdefault(id(member.method.clean), []).append(member)
    return [Features(own) for own in alike.values()]
