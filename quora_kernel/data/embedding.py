"""The embedding is blocks of columns side by side: vectors from files, and flags."""

import zlib
from dataclasses import dataclass
from itertools import combinations

import numpy as np
import torch

from quora_kernel.data.inputs import Fitting, Input
from quora_kernel.data.lexicon import Lexicon, Steps, Words
from quora_kernel.data.texts import Texts
from quora_kernel.runtime.errors import KernelError
from quora_kernel.settings import Member

SPREAD_SAMPLE = 20_000  # words, evenly spaced, that a file's mean and spread are taken from


@dataclass(frozen=True)
class FileBlock(Input):
    """One file's vectors, or a weighted mean of those files that have the word."""

    files: tuple[str, ...]
    weights: tuple[float, ...]
    steps: Steps
    unknown: str
    stage = "vectors"

    def __str__(self) -> str:
        return " ".join([*self.files, *map(str, self.weights), *self.steps, self.unknown])

    def shares(self, words: Words) -> np.ndarray:
        """(files, words). They add up to 1, or to 0 for a word that no file has."""
        found = [words.rows(file, self.steps) >= 0 for file in self.files]
        weights = np.where(found, np.array(self.weights, np.float32)[:, None], 0)
        return np.asarray(weights / np.maximum(weights.sum(0), 1e-30))

    def mixed(self, words: Words, shares: np.ndarray, places: np.ndarray) -> torch.Tensor:
        """The vectors of the words at `places`, in fp32."""
        total = torch.zeros(())
        for file, share in zip(self.files, shares, strict=True):
            vectors = words.learned[f"vectors {file}"][words.rows(file, self.steps)[places]]
            total = total + torch.from_numpy(vectors) * torch.from_numpy(share[places, None])
        return total

    def fit(self, texts: Texts, lexicon: Lexicon, fitting: Fitting) -> None:
        for file in self.files:
            lexicon.fit(file, self.steps, texts.corpus, fitting.folder, fitting.clock.check)
        widths = {file: lexicon.learned[f"vectors {file}"].shape[1] for file in self.files}
        if len(set(widths.values())) > 1:
            raise KernelError(f"file_weights adds vectors up, so they need one width: {widths}")
        if self.unknown != "zero":
            self.draw_noise(Words(lexicon.vocabulary, lexicon))

    def draw_noise(self, words: Words) -> None:
        """Vectors for the words that no file has, with the mean and spread of the others'."""
        shares = self.shares(words)
        known = np.flatnonzero(shares.any(0))
        sample = self.mixed(words, shares, known[:: len(known) // SPREAD_SAMPLE + 1]).numpy()
        missing = np.flatnonzero(~shares.any(0))[1:]  # but for the padding
        if self.unknown == "shared":
            missing = missing[:1]
        rng = np.random.default_rng(zlib.crc32(" ".join(self.files).encode()))
        noise = rng.normal(sample.mean(), sample.std(), (len(missing), sample.shape[1]))
        words.learned[f"noise {self}"] = noise.astype(np.float16)
        words.learned[f"noise-ids {self}"] = missing

    def transform(self, texts: Texts, words: Words) -> np.ndarray:
        shares = self.shares(words)
        width = words.learned[f"vectors {self.files[0]}"].shape[1]
        table = np.zeros((len(words.ids), width), np.float16)
        known = np.flatnonzero(shares.any(0))
        for places in np.array_split(known, len(known) // 1024 + 1):  # never all of it in fp32
            table[places] = self.mixed(words, shares, places).half().numpy()
        noise = table[:0] if self.unknown == "zero" else words.learned[f"noise {self}"]
        if len(noise):
            # A word keeps the noise that it was trained with, and a new one borrows another's.
            picks = words.learned[f"noise-ids {self}"].searchsorted(words.ids)
            picks[words.is_new] = [zlib.crc32(word.encode()) for word in words.new]
            missing = np.flatnonzero(~shares.any(0))[1:]
            table[missing] = noise[picks[missing] % len(noise)]
        return table


@dataclass(frozen=True)
class FlagBlock(Input):
    """Four columns: all capitals, first letter a capital, only that one, and in no file."""

    files: tuple[str, ...]
    steps: Steps

    def __str__(self) -> str:
        return " ".join(map(" ".join, (self.files, self.steps)))

    def transform(self, texts: Texts, words: Words) -> np.ndarray:
        flags = np.zeros((len(words.ids), 4), np.float16)
        flags[:, 0] = [word.isupper() for word in words.words]
        flags[:, 1] = [word[:1].isupper() for word in words.words]
        flags[:, 2] = [word[:1].isupper() and word[1:] == word[1:].lower() for word in words.words]
        if self.files:
            flags[1:, 3] = np.all([words.rows(file, self.steps)[1:] < 0 for file in self.files], 0)
        return flags


def blocks_of(member: Member) -> dict[str, Input]:
    """Each model of a method gets the next choice of files. Columns go by the order of names."""
    method = member.method
    choices = list(combinations(method.files, method.files_per_model or len(method.files)))
    files = choices[member.turn % len(choices)]
    blocks: dict[str, Input] = {}
    if method.file_weights:
        weights = tuple(method.file_weights[method.files.index(file)] for file in files)
        blocks["block 1: files"] = FileBlock(files, weights, method.look_up, method.unknown)
    else:
        for place, file in enumerate(files):
            block = FileBlock((file,), (1.0,), method.look_up, method.unknown)
            blocks[f"block 1: file {place:02}"] = block
    if method.flags:
        blocks["block 3: flags"] = FlagBlock(files, method.look_up)
    return blocks
