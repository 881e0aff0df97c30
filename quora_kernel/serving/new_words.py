"""A lexicon that also keeps each file's commonest other words, for texts that come later."""

import zlib
from collections.abc import Container, Iterable, Sequence
from functools import cached_property
from itertools import chain

import numpy as np
import regex

from quora_kernel.data.lexicon import Lexicon, Steps
from quora_kernel.data.look_up import LONGEST_CORRECTED, correctable, look_up, wanted_keys
from quora_kernel.data.packing import packed, unpacked
from quora_kernel.data.tokens import TOKEN

OTHER_WORDS = 100_000  # of each file, which lists the commonest first


class WantedAndCommonest:
    """The keys in `wanted`, and the first other tokens that it is asked about."""

    def __init__(self, wanted: set[str]) -> None:
        self.keys = wanted
        self.most = len(wanted) + OTHER_WORDS
        self.is_token = regex.compile(TOKEN).fullmatch

    def __contains__(self, key: object) -> bool:
        if len(self.keys) < self.most and self.is_token(str(key)):
            self.keys.add(str(key))
        return key in self.keys


def hashes_of(texts: Iterable[str]) -> np.ndarray:
    encoded = (text.encode("utf-8", "surrogateescape") for text in texts)
    return np.fromiter(map(zlib.crc32, encoded), np.uint32)


def hash_index(texts: Iterable[str], owners: np.ndarray) -> np.ndarray:
    """(2, texts): sorted hashes over their owners. Unlike a dict, it takes no time to load."""
    hashes = hashes_of(texts)
    order = np.argsort(hashes, kind="stable")
    return np.stack([hashes[order], owners[order].astype(np.uint32)])


def owners_in(index: np.ndarray, texts: Iterable[str]) -> list[int]:
    """In order. A hash may bring a stray one, which the look-up then passes over."""
    hashes = hashes_of(texts)
    starts = index[0].searchsorted(hashes).tolist()
    ends = index[0].searchsorted(hashes, "right").tolist()
    spans = [index[1, start:end] for start, end in zip(starts, ends, strict=True) if start < end]
    return sorted({owner for span in spans for owner in span.tolist()})


def shortened(word: str) -> list[str]:
    """Itself, and less each letter. Two words that are one edit apart share one of these."""
    return [word[:place] + word[place + 1 :] for place in range(len(word) + 1)]


class OpenLexicon(Lexicon):
    def wanted(self) -> Container[str]:
        return WantedAndCommonest(wanted_keys(self.vocabulary, self.steps))

    def named(self, kind: str) -> list[str]:
        return [name for name in self.learned if name.startswith(f"{kind} ")]

    @cached_property
    def keys(self) -> dict[str, list[str]]:
        names = self.named("keys")
        return {name.removeprefix("keys "): unpacked(self.learned[name]) for name in names}

    def to_save(self) -> dict[str, np.ndarray]:
        """All that is learned, with only the vectors that are used or common, and with indexes."""
        arrays = dict(self.learned.items())
        for file, keys in self.keys.items():
            look_ups = self.named(f"rows {file}")
            is_kept = np.zeros(len(keys) + 1, bool)  # the last takes the -1 of a missing word
            for name in look_ups:
                is_kept[arrays[name]] = True
            is_kept[np.flatnonzero(~is_kept)[:OTHER_WORDS]] = True
            kept = np.flatnonzero(is_kept[:-1])
            for name in look_ups:
                rows = np.where(arrays[name] < 0, -1, kept.searchsorted(arrays[name]))
                arrays[name] = rows.astype(np.int32)
            kept_keys = [keys[row] for row in kept.tolist()]
            arrays[f"keys {file}"] = packed(kept_keys)
            arrays[f"vectors {file}"] = arrays[f"vectors {file}"][kept]
            lower = map(str.lower, kept_keys)
            arrays[f"key-index {file}"] = hash_index(lower, np.arange(len(kept)))
        if self.keys and "one-edit" in self.steps:
            words = [word[: LONGEST_CORRECTED + 1] for word in self.vocabulary]
            forms = [shortened(word.lower()) if word.isalpha() else [] for word in words]
            owners = np.repeat(np.arange(len(forms)), list(map(len, forms)))
            arrays["edit-index"] = hash_index(chain.from_iterable(forms), owners)
        return arrays

    def look_up(self, words: Sequence[str], file: str, steps: Steps) -> np.ndarray:
        """The look-up of training, among the few keys that these words could ask for."""
        rows = owners_in(self.learned[f"key-index {file}"], wanted_keys(words, steps))
        found = look_up(words, [self.keys[file][row] for row in rows], steps)
        return np.asarray(np.array([*rows, -1])[found])

    def rows_of_new(self, words: list[str], file: str, steps: Steps) -> np.ndarray:
        """A spelling is corrected only to the vocabulary, so no text depends on its neighbours."""
        before = steps[: steps.index("one-edit")] if "one-edit" in steps else steps
        rows = self.look_up(words, file, before)
        missing = [words[place] for place in np.flatnonzero(rows < 0).tolist()]
        if missing and before != steps:
            misspelt = map(str.lower, filter(correctable, missing))
            forms = chain.from_iterable(map(shortened, misspelt))
            near = [self.vocabulary[one] for one in owners_in(self.learned["edit-index"], forms)]
            rows[rows < 0] = self.look_up([*near, *missing], file, steps)[len(near) :]
        return rows
