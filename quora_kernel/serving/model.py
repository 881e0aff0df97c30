"""Saved models, scoring texts as the kernel that trained them scored its test rows."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cache, cached_property
from itertools import groupby
from typing import Any

import numpy as np
import torch
from scipy.special import expit, logit

from quora_kernel.data.embedding import blocks_of
from quora_kernel.data.hooks import clean_some, measure_some, standardised
from quora_kernel.data.narrowing import narrowed, narrowed_key
from quora_kernel.data.statistics import COUNT_COLUMNS, count_block
from quora_kernel.data.tokens import offsets_of, tokenize
from quora_kernel.engine.layouts import RaggedBatch
from quora_kernel.engine.scan import in_panels
from quora_kernel.engine.simd import LANES
from quora_kernel.models.layers import take_any_precision
from quora_kernel.models.recurrent import Batch, Recurrent
from quora_kernel.runtime.devices import allowed_cores, torch_threads
from quora_kernel.runtime.errors import KernelError
from quora_kernel.serving.folder import ModelFolder
from quora_kernel.serving.words import SavedLexicon, Vocabulary
from quora_kernel.settings import Member, Recipe
from quora_kernel.training.batches import Dataset
from quora_kernel.training.classifiers import probabilities_of, seeded_copy
from quora_kernel.training.ensemble import average
from quora_kernel.training.fit import engine_for
from quora_kernel.training.prediction import prediction_batches

TEXTS_FOR_A_THREAD = range(256, 16_384)  # at a time; they share one projection of their words
LETTERS = r"[^\s!-/:-@\[-`{-~\u2010-\u2027]+"  # all but punctuation, since \w lacks the vowel signs of many scripts
EXPLAINED_WORD, MOST_EXPLAINED = re.compile(rf"{LETTERS}(?:['\u2019]{LETTERS})*"), 200


class Texts:
    """Some texts as arrays, for the methods that clean alike. Words have ids of their own here."""

    def __init__(
        self, raw: list[str], clean: Callable[[str], str] | None, vocabulary: Vocabulary
    ) -> None:
        self.raw, self.cleaned, self.vocabulary = (
            raw,
            clean_some(clean, raw) if clean else raw,
            vocabulary,
        )
        self.corpus = tokenize(self.cleaned)
        self.lexicon = SavedLexicon(vocabulary, self.corpus.words)

    @cached_property
    def statistics(self) -> np.ndarray:
        counts, characters = count_block(self.cleaned, self.corpus.tokens, self.corpus.offsets)
        scaling = self.vocabulary["statistics",]
        points = scaling[0, COUNT_COLUMNS:].astype(int)
        characters.resize(len(counts), max(characters.shape[1], points.max(initial=0) + 1))
        return standardised(
            np.log1p(np.column_stack([counts, characters[:, points].toarray()])), scaling[1:]
        )

    def arrays(self, member: Member) -> dict[str, np.ndarray]:
        """As `Dataset` wants them."""
        method, tokens, offsets = member.method, self.corpus.tokens, self.corpus.offsets
        if method.vocabulary_limit:
            kept = self.vocabulary["kept", method.vocabulary_limit][self.lexicon.ids][tokens]
            tokens, offsets = tokens[kept], offsets_of(kept)[offsets]
        blocks = [self.lexicon.block(block) for block in blocks_of(member)]
        if method.pca_width:
            blocks = [narrowed(blocks, self.vocabulary[narrowed_key(member, "axes")])]
        arrays = {
            "tokens": np.r_[tokens, 0],
            "offsets": np.array(offsets),
        }  # all the texts may be empty
        arrays |= {f"block {place}": block for place, block in enumerate(blocks)}
        if method.statistics != "none":
            arrays["statistics"] = self.statistics
        if method.features:
            scaling = self.vocabulary["features", method.name]
            arrays["features"] = standardised(
                measure_some(method.features, scaling.shape[1], self.raw), scaling
            )
        return arrays

    def with_trained_ids(self, batch: Any) -> Batch:
        if isinstance(batch, RaggedBatch):
            return replace(batch, vocabulary=self.lexicon.ids[batch.vocabulary])
        return replace(
            batch, tokens=torch.from_numpy(self.lexicon.ids).to(batch.tokens.device)[batch.tokens]
        )  # type: ignore[no-any-return]


def restored(
    member: Member,
    arrays: Mapping[str, np.ndarray],
    widths: Sequence[int],
    device: str,
    dtype: torch.dtype,
) -> Any:
    method = member.method
    if method.is_classifier():
        (classifier := seeded_copy(method.network, member.seed)).load_state_dict(arrays)
        return classifier
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(
            member.seed
        )  # for what it draws and does not count as its state
        network = method.network(*widths, method.hidden)
    network.load_state_dict({name: torch.from_numpy(array) for name, array in arrays.items()})
    network.to(device).eval().requires_grad_(False)
    if dtype != torch.float32:
        take_any_precision(network)
    for layer in network.modules():
        if isinstance(layer, Recurrent):
            layer.both = cache(layer.both)  # type: ignore[method-assign]  # the weights no longer change
            if device == "cpu" and layer.hidden % LANES == 0:
                weight = layer.both("weight_hh")
                vars(weight)["panels"] = [
                    in_panels(own.flatten(0, 1).T.to(dtype)) for own in weight
                ]
    return network


def checked_texts(texts: Iterable[str]) -> list[str]:
    if isinstance(texts, str | bytes) or getattr(texts, "ndim", 1) != 1:
        raise KernelError("give a list of texts, or one column of a table")
    for place, text in enumerate(texts := list(texts)):
        if not isinstance(text, str) or (not text.isascii() and re.search("[\ud800-\udfff]", text)):
            raise KernelError(f"text {place} is not Unicode text: {text!r:.60}")
    return texts


class SavedModel:
    """It has scikit-learn's `predict`, `predict_proba` and `classes_`, on a list of texts."""

    def __init__(self, folder: ModelFolder, recipe: Recipe, device: str = "cpu") -> None:
        facts, methods = folder.facts, {method.name: method for method in recipe.methods}
        self.folder, self.recipe, self.device, self.cores = (
            folder,
            recipe,
            device,
            allowed_cores(recipe.run.cores),
        )
        self.engine = engine_for(recipe.run, device)
        self.threshold: float = facts["threshold"]
        self.classes_ = np.array(facts["classes"])
        self.text_of = {name: own["text"] for name, own in facts["methods"].items()}
        self.vocabularies = {text: Vocabulary(folder, text) for text in self.text_of.values()}
        self.cleans = {self.text_of[name]: method.clean for name, method in methods.items()}
        self.models: dict[Member, list[Any]] = {}  # each one's last epochs
        for one in facts["models"]:
            member = Member(
                methods[one["method"]], one["turn"], one["number"], one["seed"], one["fold"]
            )
            weights = (folder["weights", member.number, epoch] for epoch in range(one["epochs"]))
            self.models[member] = [
                restored(member, arrays, one["widths"], device, self.engine[1])
                for arrays in weights
            ]

    @torch.inference_mode()
    def logits(
        self, raw: list[str], members: Iterable[Member], exact: bool = False
    ) -> dict[Member, np.ndarray]:
        """Each member's (epochs, texts). `exact` comes out the same on any machine."""
        results, engine = {}, ("padded", torch.float32) if exact else self.engine
        texts_for = cache(lambda text: Texts(raw, self.cleans[text], self.vocabularies[text]))
        by_method = sorted(members, key=lambda member: member.method.name)
        for _, (first, *others) in groupby(
            by_method, lambda member: (member.method.name, blocks_of(member))
        ):
            texts = texts_for(self.text_of[first.method.name])
            if first.method.is_classifier():
                for member in (first, *others):
                    results[member] = logit(
                        [probabilities_of(self.models[member][0], texts.cleaned)]
                    )
                continue
            arrays = {
                name: torch.from_numpy(array).to(self.device)
                for name, array in texts.arrays(first).items()
            }
            dataset = Dataset(arrays, first.method, *engine)
            order = np.argsort(-dataset.lengths, kind="stable")
            batches = list(map(texts.with_trained_ids, prediction_batches(dataset, order)))
            for member in (first, *others):
                results[member] = np.empty((len(self.models[member]), len(raw)))
                for logits, network in zip(results[member], self.models[member], strict=True):
                    logits[order] = (
                        torch.cat([network(batch) for batch in batches]).float().cpu().numpy()
                    )
                    getattr(batches[0], "projections", {}).clear()
        return results

    def probabilities(self, texts: list[str]) -> np.ndarray:
        """A rank is one among the rows that the kernel predicted, so that no text depends on the others."""
        each = {
            member: np.average(expit(logits), 0, member.method.epoch_weights[-len(logits) :])
            for member, logits in self.logits(texts, self.models).items()
        }
        if self.recipe.run.averaging == "mean":
            return average(each, "mean")
        ranked = {
            member: np.interp(own, *self.folder["ranks", member.number])
            for member, own in each.items()
        }
        return np.asarray(np.interp(average(ranked, "mean"), *self.folder["ranks", "ensemble"]))

    def predict_proba(self, texts: Iterable[str]) -> np.ndarray:
        """(texts, 2). The second column is the flagged class's."""
        texts, threads = checked_texts(texts), self.cores if self.device == "cpu" else 1
        count = threads * (len(texts) // (threads * TEXTS_FOR_A_THREAD.stop) + 1)
        size = max(-(-len(texts) // count), TEXTS_FOR_A_THREAD.start)
        parts = [texts[start : start + size] for start in range(0, len(texts), size)]
        with torch_threads(1), ThreadPoolExecutor(threads) as pool:
            flagged = np.concatenate(
                [[], *(pool.map if len(parts) > 1 else map)(self.probabilities, parts)]
            )
        return np.column_stack([1 - flagged, flagged])

    def predict(self, texts: Iterable[str]) -> np.ndarray:
        return np.asarray(self.classes_[1 * (self.predict_proba(texts)[:, 1] > self.threshold)])

    def explain(self, text: str) -> list[tuple[str, float]]:
        """Each word, with how much higher the probability is than it would be without it. The largest come first."""
        return self.explanations([text])[0]

    def explanations(self, texts: Iterable[str]) -> list[list[tuple[str, float]]]:
        """`explain` for many texts at once. Of a very long one, only the words at its two ends are tried."""
        tried, variants = [], []
        for text in checked_texts(texts):
            found = EXPLAINED_WORD.findall(text)
            tried.append(
                list(dict.fromkeys(found[: MOST_EXPLAINED // 2] + found[-MOST_EXPLAINED // 2 :]))
            )
            variants += [text, *(without(word, text) for word in tried[-1])]
        scores = np.split(
            self.predict_proba(variants)[:, 1], np.cumsum([1 + len(words) for words in tried])
        )
        effects = (
            zip(words, (own[0] - own[1:]).tolist(), strict=True)
            for words, own in zip(tried, scores, strict=False)
        )
        return [sorted(pairs, key=lambda pair: -abs(pair[1])) for pairs in effects]


def without(word: str, text: str) -> str:
    return re.sub(
        rf"\s?({EXPLAINED_WORD.pattern})", lambda found: found[0] * (found[1] != word), text
    ).lstrip()
