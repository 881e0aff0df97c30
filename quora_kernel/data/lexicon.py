"""The fitted vocabulary, and which row of a vector file each of its words gets."""

from collections.abc import Callable, Container, Iterable
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from quora_kernel.data.look_up import look_up, wanted_keys
from quora_kernel.data.packing import packed, unpacked
from quora_kernel.data.tokens import Corpus
from quora_kernel.data.vector_files import read_vectors, vector_path
from quora_kernel.runtime.errors import KernelError

LEAST_COVERAGE = 0.05  # of the running words; real files cover over 0.9
Steps = tuple[str, ...]


def rows_name(file: str, steps: Steps) -> str:
    return f"rows {file} {' '.join(steps)}"


class Lexicon:
    """It reads each file, and does each look-up, once. `learned` holds all that is fitted."""

    def __init__(self, learned: dict[str, np.ndarray], steps: Iterable[str]) -> None:
        self.learned = learned
        self.steps = sorted(steps)  # of all the look-ups that will be asked for

    @cached_property
    def vocabulary(self) -> list[str]:
        return unpacked(self.learned["words"])

    @cached_property
    def id_of(self) -> dict[str, int]:
        return {word: place for place, word in enumerate(self.vocabulary)}

    def wanted(self) -> Container[str]:
        """In lower case, the keys to keep of a file."""
        return wanted_keys(self.vocabulary, self.steps)

    def fit(
        self, file: str, steps: Steps, corpus: Corpus, folder: Path, tick: Callable[[], None]
    ) -> None:
        learned = self.learned
        if f"vectors {file}" not in learned or f"keys {file}" not in learned:
            keys, learned[f"vectors {file}"] = read_vectors(folder, file, self.wanted(), tick)
            learned[f"keys {file}"] = packed(keys)
        if rows_name(file, steps) not in learned:
            keys = unpacked(learned[f"keys {file}"]) if len(learned[f"keys {file}"]) else []
            rows = look_up(corpus.words, keys, steps)
            is_word = [word[:1].isalnum() for word in corpus.words]
            counts = np.where(is_word, np.bincount(corpus.tokens), 0)
            coverage = counts[rows >= 0].sum() / (counts.sum() or 1)
            if coverage < LEAST_COVERAGE:
                found = f"{file} has vectors for only {coverage:.1%} of the texts' words"
                raise KernelError(f"{vector_path(folder, file)}: {found}")
            learned[rows_name(file, steps)] = rows

    def rows_of_new(self, words: list[str], file: str, steps: Steps) -> np.ndarray:
        """For words that fitting never saw. Only a saved model keeps vectors for any."""
        return np.full(len(words), -1)


class Words:
    """The distinct words of some texts, as a lexicon sees them. New ones share the last id."""

    def __init__(self, words: list[str], lexicon: Lexicon) -> None:
        self.words = words
        self.lexicon = lexicon
        self.learned = lexicon.learned
        size = len(lexicon.vocabulary)
        self.ids = np.array([lexicon.id_of.get(word, size) for word in words])
        self.is_new = self.ids == size
        self.new = [words[place] for place in np.flatnonzero(self.is_new)]
        self.made: dict[Any, np.ndarray] = {}  # look-ups and inputs, each once

    def rows(self, file: str, steps: Steps) -> np.ndarray:
        """Each word's row of the file's kept vectors, or -1."""
        if (file, steps) not in self.made:
            rows = self.learned[rows_name(file, steps)].take(self.ids, mode="clip")
            if self.new:
                rows[self.is_new] = self.lexicon.rows_of_new(self.new, file, steps)
            self.made[file, steps] = rows
        return self.made[file, steps]

    def array(self, one: Any, texts: Any) -> np.ndarray:
        """What an input makes of these words' texts."""
        if one not in self.made:
            self.made[one] = one.transform(texts, self)
        return self.made[one]
