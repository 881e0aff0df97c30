"""Everything before the first training step. What the store already has is not made again."""

import time
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

import numpy as np
import pyarrow as pa

from quora_kernel.data.embedding import (
    Block,
    FastTextBlock,
    FileBlock,
    FlagBlock,
    Lexicon,
    blocks_of,
    file_block,
    flag_block,
)
from quora_kernel.data.fasttext import train_fasttext
from quora_kernel.data.hooks import cleaned_texts, feature_table, features_key
from quora_kernel.data.narrowing import narrowed_key, store_narrowed
from quora_kernel.data.questions import Questions
from quora_kernel.data.statistics import question_statistics
from quora_kernel.data.synonyms import nearest_words, synonyms_key
from quora_kernel.data.tokens import Corpus, keep_frequent, tokenize
from quora_kernel.data.vector_files import vector_path
from quora_kernel.runtime.clock import Clock
from quora_kernel.runtime.devices import torch_threads
from quora_kernel.runtime.digests import digest
from quora_kernel.runtime.store import Store, fingerprint
from quora_kernel.runtime.workers import Worker, result_of
from quora_kernel.settings import VECTOR_FILES, Member, Method
from quora_kernel.training.classifiers import TEXT_ARRAYS, packed_texts

Files = dict[
    str, Path
]  # where each of one model's arrays is, by the name that `Dataset` knows it under


def stored_corpus(store: Store) -> Corpus:
    return Corpus(
        store["words"].tobytes().decode().split(" "), store["tokens", 0], store["offsets", 0]
    )


def store_fasttext(store: Store, blocks: Sequence[FastTextBlock]) -> float:
    began = time.process_time()
    for block in blocks:
        store[block], store["subwords", block] = train_fasttext(
            stored_corpus(store), block.width, block.epochs
        )
    return time.process_time() - began


@dataclass
class Preparation:
    questions: Questions
    folder: Path  # of the vector files
    cache: str
    workers: Sequence[Worker]
    clock: Clock
    fasttext_seconds: float = 0  # beside the stages

    def prepare(self, members: Sequence[Member]) -> list[Files]:
        """Methods that clean alike share their tokens and vectors."""
        files: dict[int, Files] = {}
        for clean in {id(member.method.clean): member.method.clean for member in members}.values():
            alike = {
                place: member
                for place, member in enumerate(members)
                if member.method.clean is clean
            }
            store = self.store_for(clean, members)
            self.fill(store, list(alike.values()))
            files |= {place: self.files_of(member, store) for place, member in alike.items()}
        return [files[place] for place in range(len(members))]

    def store_for(self, clean: Callable[[str], str] | None, members: Sequence[Member]) -> Store:
        """A cache's store is named for the questions and for the code that prepares them."""
        parent, texts, scratch = (
            Path(self.cache).expanduser().resolve(),
            self.questions.texts,
            self.workers[0].scratch,
        )
        if not self.cache:
            return Store(scratch / str(id(clean)))
        if parent.is_relative_to("/kaggle/working"):
            self.clock.log("the cache is off, as it would be written into Kaggle's output")
            parent = scratch
        parts = [
            digest("\0".join(texts[start : start + 10_000]))
            for start in range(0, len(texts), 10_000)
        ]
        files = sorted(
            {*VECTOR_FILES, *(file for member in members for file in member.method.files)}
        )
        paths = [vector_path(self.folder, file).resolve() for file in files]
        return Store(
            parent
            / digest(fingerprint(Preparation, clean, paths, len(self.questions.labels)), *parts)
        )

    def fill(self, store: Store, members: Sequence[Member]) -> None:
        methods, workers, clock = [member.method for member in members], self.workers, self.clock
        texts: Callable[[], list[str]] = partial(getattr, self.questions, "texts")
        if methods[0].clean:  # it runs only if something is missing
            texts = cache(partial(cleaned_texts, methods[0].clean, texts(), workers, clock))
        for method in methods:
            if method.features and not store.has(key := features_key(method), ("scaling", key)):
                store[key], store["scaling", key] = feature_table(
                    method.features, self.questions.texts, workers, clock
                )
            if method.is_classifier() and not store.has(*TEXT_ARRAYS):
                store["texts"], store["bounds"] = packed_texts(texts())
        self.store_tokens(
            store, [] if store.has("words", ("tokens", 0), ("offsets", 0)) else texts(), methods
        )

        # fastText runs in a worker, beside the rest.
        blocks = list(dict.fromkeys(block for member in members for block in blocks_of(member)))
        own = [
            one
            for one in blocks
            if isinstance(one, FastTextBlock) and not store.has(one, ("subwords", one))
        ]
        fasttext = workers[-1].submit(partial(store_fasttext, store, own)) if own else None
        if any(method.statistics != "none" for method in methods) and not store.has(
            "statistics", "scaling"
        ):
            with clock.stage("statistics"), torch_threads(1):
                store["statistics"], store["scaling"] = question_statistics(
                    texts(), stored_corpus(store)
                )
        steps = {step for method in methods for step in method.look_up}
        self.store_vectors(
            store, blocks, methods, Lexicon(stored_corpus(store), self.folder, steps, clock.check)
        )
        if fasttext:
            with clock.stage("fasttext"):
                self.fasttext_seconds += result_of(fasttext, "fastText failed: ", clock.check)
        if any(method.pca_width for method in methods):
            store_narrowed(store, members, clock)

    def store_tokens(self, store: Store, texts: Sequence[str], methods: Sequence[Method]) -> None:
        if texts:
            with self.clock.stage("tokens"):
                corpus = tokenize(texts)
            store["tokens", 0], store["offsets", 0] = corpus.tokens, corpus.offsets
            store["words"] = np.frombuffer(" ".join(corpus.words).encode(), np.uint8)
            pa.default_memory_pool().release_unused()
        for limit in {method.vocabulary_limit for method in methods}:
            if not store.has(("tokens", limit), ("offsets", limit)):
                corpus = keep_frequent(stored_corpus(store), len(self.questions.labels), limit)
                store["tokens", limit], store["offsets", limit] = corpus.tokens, corpus.offsets

    def store_vectors(
        self, store: Store, blocks: list[Block], methods: list[Method], lexicon: Lexicon
    ) -> None:
        makers: dict[Hashable, Callable[[], np.ndarray]] = {}
        for block in blocks:
            if isinstance(block, FileBlock):
                makers[block] = partial(file_block, block, lexicon)
                makers |= {
                    ("rows", one, block.steps): partial(lexicon.rows, one, block.steps)
                    for one in block.files
                }
            elif isinstance(block, FlagBlock):
                makers[block] = partial(flag_block, block, lexicon)
        if swapped := {method.files[0] for method in methods if method.synonym_rate}:
            search = torch_threads(len(self.workers))(nearest_words)
            makers |= {synonyms_key(file): partial(search, file, lexicon) for file in swapped}
        if missing := [key for key in makers if not store.has(key)]:
            with self.clock.stage("vectors"), torch_threads(1):
                for key in missing:
                    store[key] = makers[key]()

    def files_of(self, member: Member, store: Store) -> Files:
        method = member.method
        keys: dict[str, Hashable] = {
            name: (name, method.vocabulary_limit) for name in ("tokens", "offsets")
        }
        keys |= {f"block {place}": block for place, block in enumerate(blocks_of(member))}
        if method.pca_width:
            keys = {name: key for name, key in keys.items() if "block" not in name} | {
                "block": narrowed_key(member)
            }
        keys |= {"statistics": "statistics"} if method.statistics != "none" else {}
        if method.features:
            keys["features"] = features_key(method)
        if method.synonym_rate:
            keys["synonyms"] = synonyms_key(method.files[0])
        if method.is_classifier():
            keys |= {name: name for name in TEXT_ARRAYS}
        return {name: store.path(key) for name, key in keys.items()}
