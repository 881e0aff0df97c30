"""What a saved model keeps of the vector files, and how any word gets its vector from that."""

import zlib
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
import torch

from quora_kernel.data.embedding import (
    Block,
    FastTextBlock,
    FileBlock,
    Lexicon,
    file_block,
    flag_block,
)
from quora_kernel.data.fasttext import subwords_of
from quora_kernel.data.look_up import LONGEST_CORRECTED, correctable, look_up, wanted_keys
from quora_kernel.data.tokens import TOKEN
from quora_kernel.data.vector_files import Vectors, read_vectors
from quora_kernel.serving.folder import ModelFolder

OTHER_WORDS = (
    100_000  # of each file, besides those of the training text; files list the commonest first
)


class WantedAndCommonest:
    """The keys in `wanted`, and the first others that it is asked about."""

    def __init__(self, wanted: set[str]) -> None:
        self.keys, self.most = set(wanted), len(wanted) + OTHER_WORDS

    def __contains__(self, key: object) -> bool:
        if len(self.keys) < self.most and TOKEN.fullmatch(str(key)):
            self.keys.add(str(key))
        return key in self.keys


class WideLexicon(Lexicon):
    def vectors(self, file: str) -> Vectors:
        if file not in self.loaded:
            self.loaded[file] = read_vectors(
                self.folder, file, WantedAndCommonest(self.wanted), self.tick
            )
        return self.loaded[file]


def hashes_of(texts: Iterable[str]) -> np.ndarray:
    return np.fromiter((zlib.crc32(text.encode()) for text in texts), np.uint32)


def hash_index(texts: Iterable[str], owners: np.ndarray) -> np.ndarray:
    """(2, texts): sorted hashes over their owners. Unlike a dict, it takes no time to load."""
    order = np.argsort(hashes := hashes_of(texts), kind="stable")
    return np.stack([hashes[order], owners[order].astype(np.uint32)])


def owners_in(index: np.ndarray, texts: Iterable[str]) -> list[int]:
    """In order. A hash may bring a stray one, which the look-up then passes over."""
    hashes = hashes_of(texts)
    spans = zip(
        *(index[0].searchsorted(hashes, side).tolist() for side in ("left", "right")), strict=True
    )
    return sorted(
        {owner for start, end in spans if start < end for owner in index[1, start:end].tolist()}
    )


def shortened(word: str) -> list[str]:
    """Itself, and less each letter. Two words that are one edit apart have one of these in common."""
    return [word[:place] + word[place + 1 :] for place in range(len(word) + 1)]


def as_bytes(words: Iterable[str]) -> np.ndarray:
    return np.frombuffer(" ".join(words).encode(), np.uint8)


def save_words(
    folder: ModelFolder, text: str, lexicon: WideLexicon, blocks: Sequence[Block]
) -> None:
    """The vocabulary; and of each file, the rows that it uses and the commonest others."""
    folder[text, "words"] = as_bytes(lexicon.words)
    uses = dict.fromkeys(
        (file, one.steps) for one in blocks if isinstance(one, FileBlock) for file in one.files
    )
    for file in dict.fromkeys(file for file, _ in uses):
        vectors = lexicon.vectors(file)
        rows_by = {steps: lexicon.rows(file, steps) for own, steps in uses if own == file}
        used = set(np.concatenate(list(rows_by.values())).tolist()) - {-1}
        others = [
            row for key, row in vectors.row_of.items() if row not in used and key.isprintable()
        ]
        kept = np.array(sorted([*used, *others[:OTHER_WORDS]]))
        key_of = {row: key for key, row in vectors.row_of.items()}
        keys = [key_of[row] for row in kept.tolist()]
        folder[text, "keys", file], folder[text, "vectors", file] = (
            as_bytes(keys),
            vectors.values[kept],
        )
        folder[text, "key-index", file] = hash_index(map(str.lower, keys), np.arange(len(keys)))
        for steps, rows in rows_by.items():
            folder[text, "rows", file, steps] = np.where(
                rows < 0, -1, kept.searchsorted(rows)
            ).astype(np.int32)
    if any("one-edit" in steps for _, steps in uses):
        near = [
            one.lower() if one.isalpha() and len(one) <= LONGEST_CORRECTED + 1 else ""
            for one in lexicon.words
        ]
        owners = np.repeat(np.arange(len(near)), [len(word) + 1 if word else 0 for word in near])
        folder[text, "edit-index"] = hash_index(
            (form for word in near if word for form in shortened(word)), owners
        )


class Vocabulary:
    """Of the methods that clean alike. `text` is the first one's name."""

    def __init__(self, folder: ModelFolder, text: str) -> None:
        self.folder, self.text, self.lists = folder, text, dict[tuple[str, ...], list[str]]()

    def __getitem__(self, key: tuple[object, ...]) -> np.ndarray:
        return self.folder[self.text, *key]  # type: ignore[no-any-return]

    def listed(self, *key: str) -> list[str]:
        if key not in self.lists:
            self.lists[key] = self[key].tobytes().decode().split(" ")
        return self.lists[key]

    @cached_property
    def id_of(self) -> dict[str, int]:
        return dict(zip(words := self.listed("words"), range(len(words)), strict=True))

    def look_up(self, words: Sequence[str], file: str, steps: tuple[str, ...]) -> np.ndarray:
        """The look-up of training, among the few keys that these words could ask for."""
        rows, keys = (
            owners_in(self["key-index", file], wanted_keys(words, steps)),
            self.listed("keys", file),
        )
        return look_up(words, {keys[row]: row for row in rows}, steps)

    def rows_of_new(self, words: Sequence[str], file: str, steps: tuple[str, ...]) -> np.ndarray:
        """A spelling is corrected to a word of the vocabulary only, so that no text depends on its neighbours."""
        before = steps[: steps.index("one-edit")] if "one-edit" in steps else steps
        rows = self.look_up(words, file, before)
        if before != steps and (
            missing := [words[place] for place in np.flatnonzero(rows < 0).tolist()]
        ):
            forms = (
                form for word in missing if correctable(word) for form in shortened(word.lower())
            )
            near = [self.listed("words")[one] for one in owners_in(self["edit-index",], forms)]
            rows[rows < 0] = self.look_up([*near, *missing], file, steps)[len(near) :]
        return rows


class SavedLexicon(Lexicon):
    """A saved model's view of some new texts' words. Those that training never saw share the id after the last."""

    def __init__(self, vocabulary: Vocabulary, words: list[str]) -> None:
        self.vocabulary, self.words, self.looked_up, size = (
            vocabulary,
            words,
            {},
            len(vocabulary.id_of),
        )
        self.ids = np.array([vocabulary.id_of.get(word, size) for word in words])
        self.known, self.blocks = self.ids < size, dict[Block, np.ndarray]()
        self.new = [words[place] for place in np.flatnonzero(~self.known)]

    def vectors(self, file: str) -> Vectors:
        return Vectors({}, self.vocabulary["vectors", file])

    def rows(self, file: str, steps: tuple[str, ...]) -> np.ndarray:
        if (file, steps) not in self.looked_up:
            rows = self.looked_up[file, steps] = self.vocabulary["rows", file, steps].take(
                self.ids, mode="clip"
            )
            if self.new:
                rows[~self.known] = self.vocabulary.rows_of_new(self.new, file, steps)
        return self.looked_up[file, steps]

    def block(self, block: Block) -> np.ndarray:
        if block not in self.blocks:
            if isinstance(block, FileBlock):
                self.blocks[block] = self.from_files(block)
            elif isinstance(block, FastTextBlock):
                self.blocks[block] = self.from_text(block)
            else:
                self.blocks[block] = flag_block(block, self)
        return self.blocks[block]

    def from_files(self, block: FileBlock) -> np.ndarray:
        """A word that no file has keeps the noise that it was trained with. A new one borrows another's."""
        table = file_block(replace(block, unknown="zero"), self)
        if block.unknown != "zero" and len(noise := self.vocabulary["noise", block]):
            missing = unfound(block, self)
            own = self.vocabulary["noise-ids", block].searchsorted(self.ids[missing])
            borrowed = hashes_of(self.words[place] for place in missing)
            table[missing] = noise[np.where(self.known[missing], own, borrowed) % len(noise)]
        return table

    def from_text(self, block: FastTextBlock) -> np.ndarray:
        table = self.vocabulary["fasttext", block].take(self.ids, 0, mode="clip")
        if self.new:
            subwords = self.vocabulary["subwords", block]
            rows, owners = (torch.from_numpy(one) for one in subwords_of(self.new, len(subwords)))
            sums = torch.zeros(len(self.new), block.width).index_add_(
                0, owners, torch.from_numpy(subwords)[rows].float()
            )
            table[~self.known] = (sums / owners.bincount()[:, None]).half().numpy()
        return table


def unfound(block: FileBlock, lexicon: Lexicon) -> np.ndarray:
    """The words, but for the padding, that none of the block's files has."""
    files = [file for file, weight in zip(block.files, block.weights, strict=True) if weight]
    return np.flatnonzero(np.all([lexicon.rows(file, block.steps) < 0 for file in files], 0))[1:]
