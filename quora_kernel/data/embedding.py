"""A model's embedding is blocks of columns side by side. Models that agree on a block share it."""

import zlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import combinations
from pathlib import Path

import numpy as np
import torch

from quora_kernel.data.look_up import look_up, wanted_keys
from quora_kernel.data.tokens import Corpus
from quora_kernel.data.vector_files import Vectors, read_vectors, read_width, vector_path
from quora_kernel.runtime.errors import KernelError
from quora_kernel.settings import Member

LEAST_COVERAGE = 0.05  # of the running words; real files cover over 0.9
SPREAD_SAMPLE = 20_000  # words, evenly spaced, that a file's mean and spread are taken from


@dataclass(frozen=True)
class FileBlock:
    """One file's vectors, or a weighted sum of several files'."""

    files: tuple[str, ...]
    weights: tuple[float, ...]
    steps: tuple[str, ...]
    unknown: str


@dataclass(frozen=True)
class FastTextBlock:
    width: int
    epochs: int


@dataclass(frozen=True)
class FlagBlock:
    files: tuple[str, ...]
    steps: tuple[str, ...]


Block = FileBlock | FastTextBlock | FlagBlock


def blocks_of(member: Member) -> list[Block]:
    method = member.method
    choices = list(combinations(method.files, method.files_per_model or len(method.files)))
    files = choices[member.turn % len(choices)]
    from_files = partial(FileBlock, steps=method.look_up, unknown=method.unknown)
    blocks: list[Block] = [from_files((file,), (1.0,)) for file in files]
    if method.file_weights:
        blocks = [
            from_files(
                files, tuple(method.file_weights[method.files.index(file)] for file in files)
            )
        ]
    if method.fasttext_width:
        blocks.append(FastTextBlock(method.fasttext_width, method.fasttext_epochs))
    if method.flags:
        blocks.append(FlagBlock(files, method.look_up))
    return blocks


def embedding_width(member: Member, folder: Path) -> int:
    """From the files' first lines, so that a missing or unusable one shows at once."""
    widths = {file: read_width(folder, file) for file in member.method.files}
    files = sum(
        widths[block.files[0]] for block in blocks_of(member) if isinstance(block, FileBlock)
    )
    width = files + member.method.fasttext_width + 4 * member.method.flags
    return min(width, member.method.pca_width or width)


class Lexicon:
    """The vector files' view of a corpus. It reads each file, and does each look-up, once."""

    def __init__(
        self, corpus: Corpus, folder: Path, steps: set[str], tick: Callable[[], None]
    ) -> None:
        self.corpus, self.words, self.folder, self.steps, self.tick = (
            corpus,
            corpus.words,
            folder,
            steps,
            tick,
        )
        self.loaded: dict[str, Vectors] = {}
        self.looked_up: dict[tuple[str, tuple[str, ...]], np.ndarray] = {}

    @cached_property
    def wanted(self) -> set[str]:
        return wanted_keys(self.words, self.steps)

    @cached_property
    def word_counts(self) -> np.ndarray:
        return np.bincount(self.corpus.tokens, minlength=len(self.words)) * [
            word.isalnum() for word in self.words
        ]

    def vectors(self, file: str) -> Vectors:
        if file not in self.loaded:
            self.loaded[file] = read_vectors(self.folder, file, self.wanted, self.tick)
        return self.loaded[file]

    def rows(self, file: str, steps: tuple[str, ...]) -> np.ndarray:
        if (file, steps) not in self.looked_up:
            rows = look_up(self.words, self.vectors(file).row_of, steps)
            coverage = self.word_counts[rows >= 0].sum() / max(self.word_counts.sum(), 1)
            if coverage < LEAST_COVERAGE:
                path = vector_path(self.folder, file)
                raise KernelError(
                    f"{path}: {file} has vectors for only {coverage:.1%} of the questions' words"
                )
            self.looked_up[file, steps] = rows
        return self.looked_up[file, steps]


def file_block(block: FileBlock, lexicon: Lexicon) -> np.ndarray:
    """(words, width). In a weighted sum, the files that have a word make up for those that don't."""
    values = [torch.from_numpy(lexicon.vectors(file).values) for file in block.files]
    if len({part.shape[1] for part in values}) > 1:
        widths = {file: part.shape[1] for file, part in zip(block.files, values, strict=True)}
        raise KernelError(f"file_weights adds vectors up, so they need one width, not {widths}")
    rows = np.stack([lexicon.rows(file, block.steps) for file in block.files])  # (files, words)
    weights = np.array(block.weights, np.float32)[:, None] * (rows >= 0)
    found = weights.sum(0) > 0
    shares = torch.from_numpy(weights / np.maximum(weights.sum(0), 1e-30))[..., None]

    def mixed(words: np.ndarray) -> torch.Tensor:
        return torch.stack(
            [part[rows[file, words]] * shares[file, words] for file, part in enumerate(values)]
        ).sum(0)

    known = np.flatnonzero(found)
    table = torch.zeros(len(found), values[0].shape[1], dtype=torch.float16)
    for words in np.array_split(known, len(known) // 1024 + 1):  # never a whole table in fp32
        table[words] = mixed(words).half()
    if block.unknown != "zero":
        sample = mixed(known[:: len(known) // SPREAD_SAMPLE + 1]).numpy()
        noise = np.random.default_rng(zlib.crc32(" ".join(block.files).encode()))
        shape = (len(found) - len(known) if block.unknown == "noise" else 1, sample.shape[1])
        table.numpy()[~found] = sample.mean() + sample.std() * noise.standard_normal(
            shape, np.float32
        )
    table[0] = 0
    return table.numpy()


def flag_block(block: FlagBlock, lexicon: Lexicon) -> np.ndarray:
    """(words, 4): all upper case, first letter upper, only the first letter upper, and no vector."""
    words, missing = (
        lexicon.words,
        np.all([lexicon.rows(file, block.steps) < 0 for file in block.files], axis=0),
    )
    case = [
        (word.isupper(), word[:1].isupper(), word[:1].isupper() and word[1:] == word[1:].lower())
        for word in words
    ]
    flags = np.column_stack([case, np.resize(missing, len(words)) & bool(block.files)]).astype(
        np.float16
    )
    flags[0] = 0
    return flags
