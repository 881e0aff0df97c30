"""Everything before the first training step. What the store already has is not made again."""

import importlib.util
import linecache
import re
from collections.abc import Callable, Sequence
from concurrent.futures import BrokenExecutor, Future, wait
from contextlib import closing
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa

from quora_kernel.data.embedding import (
    FastTextBlock,
    FileBlock,
    FlagBlock,
    Lexicon,
    NeighbourTable,
    blocks_of,
    file_block,
    flag_block,
    neighbours_of,
)
from quora_kernel.data.fasttext import train_fasttext
from quora_kernel.data.look_up import look_up
from quora_kernel.data.questions import Questions
from quora_kernel.data.statistics import question_statistics
from quora_kernel.data.synonyms import nearest_words
from quora_kernel.data.tokens import Corpus, keep_frequent, tokenize
from quora_kernel.data.vector_files import read_vectors, read_width, vector_path
from quora_kernel.runtime.clock import Clock
from quora_kernel.runtime.errors import KernelError
from quora_kernel.runtime.store import Store, digest
from quora_kernel.runtime.workers import WorkerProcess, allowed_cores, scratch_folder
from quora_kernel.settings import VECTOR_FILES, Member, Recipe


def check_needs(recipe: Recipe, folder: Path) -> None:
    """Fail now, not minutes from now, if a vector file or a package is unusable."""
    for file in dict.fromkeys(file for method in recipe.methods for file in method.files):
        read_width(folder, file)
    if any(method.fasttext_width for method in recipe.methods) and not importlib.util.find_spec("gensim"):
        raise KernelError("gensim is not installed; install it, or set fasttext_width to 0")


def preparing_code() -> str:
    """The source of the files that preparation runs. In a kernel that is one file, less its settings."""
    stages = (tokenize, question_statistics, read_vectors, look_up, train_fasttext, nearest_words, file_block, prepare)
    files = dict.fromkeys(stage.__code__.co_filename for stage in stages)
    source = "".join(line for file in files for line in linecache.getlines(file))
    return re.sub(r"(?s)\A.*?\nSETTINGS = \{.*?\n\}\n", "", source)


def input_digest(questions: Questions, folder: Path) -> str:
    """Questions count by their text, and the vector files, which are huge, by place, size and time."""
    paths = [path.resolve() for file in VECTOR_FILES if (path := vector_path(folder, file)).exists()]
    stamps = [(str(path), path.stat().st_size, path.stat().st_mtime_ns) for path in paths]
    texts = ("\0".join(questions.texts[start : start + 10_000]) for start in range(0, len(questions.texts), 10_000))
    return digest(repr(stamps), str(len(questions.labels)), *map(digest, texts))


def keyed_store(parent: Path, recipe: Recipe, questions: Questions, folder: Path) -> Store:
    """The store, below `parent`, for these inputs and this code."""
    return Store(parent / digest(input_digest(questions, folder), preparing_code(), str(recipe.run.reproducible)))


def open_store(recipe: Recipe, questions: Questions, folder: Path, scratch: Path, clock: Clock) -> Store:
    """The cache's store, or else the empty folder `scratch`."""
    cache = Path(recipe.run.cache).expanduser().resolve()
    if recipe.run.cache and cache.is_relative_to("/kaggle/working"):
        clock.log("the cache is off, as it would be written into Kaggle's output")
    elif recipe.run.cache:
        return keyed_store(cache, recipe, questions, folder)
    return Store(scratch)


def stored_corpus(store: Store) -> Corpus:
    return Corpus(store["words"].tobytes().decode().split(" "), store["tokens", 0], store["offsets", 0])


def store_tokens(store: Store, questions: Questions, members: Sequence[Member]) -> None:
    if "words" not in store:
        corpus = tokenize(questions.texts)
        store["tokens", 0], store["offsets", 0] = corpus.tokens, corpus.offsets
        store["words"] = np.frombuffer(" ".join(corpus.words).encode(), np.uint8)
    for limit in {member.method.vocabulary_limit for member in members}:
        if ("offsets", limit) not in store:
            corpus = keep_frequent(stored_corpus(store), len(questions.labels), limit)
            store["tokens", limit], store["offsets", limit] = corpus.tokens, corpus.offsets


def store_fasttext(store: Store, blocks: Sequence[FastTextBlock], threads: int, scratch: Path) -> float:
    """Returns the seconds that grow with the text."""
    total = 0.0
    for block in blocks:
        vectors, seconds = train_fasttext(stored_corpus(store), block.width, block.epochs, threads, scratch)
        store[block] = vectors.astype(np.float16)
        total += seconds
    return total


def store_vectors(store: Store, blocks: Sequence[object], folder: Path, tick: Callable[[], None]) -> None:
    steps = {step for block in blocks if isinstance(block, FileBlock | FlagBlock) for step in block.steps}
    lexicon = Lexicon(stored_corpus(store), folder, steps, tick)
    for block in blocks:
        if isinstance(block, FileBlock):
            for file in block.files:
                store["found", file, block.steps] = lexicon.rows(file, block.steps) >= 0
            store[block] = file_block(block, lexicon)
        elif isinstance(block, FlagBlock):
            found = np.any([store["found", file, block.steps] for file in block.files], axis=0)
            store[block] = flag_block(lexicon.words, found)
        elif isinstance(block, NeighbourTable):
            store[block] = nearest_words(lexicon.words, lexicon.vectors(block.file), tick)


def check_on(fasttext: Future[float] | None, clock: Clock) -> None:
    """End preparation as soon as time is up or fastText has failed."""
    clock.check()
    if fasttext and fasttext.done() and (error := fasttext.exception()):
        cause = "its process died, perhaps for lack of memory" if isinstance(error, BrokenExecutor) else repr(error)
        raise KernelError(f"fastText could not be trained: {cause}; fasttext_width = 0 does without it")


def prepare(recipe: Recipe, questions: Questions, folder: Path, store: Store, clock: Clock) -> None:
    members = recipe.members()
    needed = dict.fromkeys(block for member in members for block in (*blocks_of(member), neighbours_of(member)))
    missing = [block for block in needed if block and block not in store]
    own = [block for block in missing if isinstance(block, FastTextBlock)]
    with clock.stage("tokens"):
        store_tokens(store, questions, members)
        pa.default_memory_pool().release_unused()

    # fastText takes longest, so it starts first and the rest happens beside it.
    threads = 1 if recipe.run.reproducible else allowed_cores(recipe.run.cores)
    with scratch_folder() as scratch, closing(WorkerProcess(1)) as worker:
        fasttext = worker.submit(partial(store_fasttext, store, own, threads, scratch)) if own else None
        tick = partial(check_on, fasttext, clock)
        if "statistics" not in store and any(method.statistics != "none" for method in recipe.methods):
            with clock.stage("statistics"):
                store["statistics"] = question_statistics(questions.texts, stored_corpus(store))
        if len(missing) > len(own):
            with clock.stage("vectors"):
                store_vectors(store, missing, folder, tick)
        if fasttext:
            with clock.stage("fasttext"):
                while not wait([fasttext], timeout=0.2).done:
                    tick()
                tick()
                clock.background_seconds = fasttext.result()
