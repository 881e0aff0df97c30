"""Keeps what is slow to fit, the word vectors above all, for the next run on the same texts."""

from pathlib import Path
from typing import Any

import numpy as np

from quora_kernel.data.features import Features
from quora_kernel.data.inputs import Fitting
from quora_kernel.data.look_up import look_up
from quora_kernel.data.packing import subwords_of
from quora_kernel.data.texts import Texts
from quora_kernel.data.vector_files import read_vectors, vector_path
from quora_kernel.runtime.digests import digest, text_digest
from quora_kernel.runtime.store import Store
from quora_kernel.settings import VECTOR_FILES
from quora_kernel.training.kit import Option

SLOW_KINDS = ("vectors", "keys", "rows", "fasttext", "subwords")  # how their names start


class CachedArrays(dict[str, np.ndarray]):
    """Asked whether it has an array, it looks on the disk too."""

    def __init__(self, store: Store) -> None:
        self.store = store

    def __contains__(self, name: object) -> bool:
        if not super().__contains__(name) and self.store.has(name):
            super().__setitem__(str(name), self.store[name])
        return super().__contains__(name)

    def __setitem__(self, name: str, array: np.ndarray) -> None:
        super().__setitem__(name, array)
        if name.startswith(SLOW_KINDS):
            self.store[name] = array


class Cache(Option):
    setting = "cache"

    def before_fit(self, features: Features, texts: Texts, fitting: Fitting) -> None:
        """An entry goes by the tokens, the vector files, and the text of the code that fits."""
        folder = Path(fitting.run.cache).expanduser().resolve()
        if not fitting.run.cache or folder.is_relative_to("/kaggle/working"):
            return fitting.clock.log("the cache is off, as it is unnamed or in Kaggle's output")
        lexicon = features.lexicon
        files = {*VECTOR_FILES, *(file for method in features.methods for file in method.files)}
        paths = [vector_path(fitting.folder, file).resolve() for file in sorted(files)]
        stamps = [(one, one.stat().st_size, one.stat().st_mtime) for one in paths if one.exists()]
        makers: list[Any] = [read_vectors, look_up, subwords_of, lexicon.fit, lexicon.wanted]
        makers += [one.fit for one in features.inputs_to_fit() if one.stage == "fasttext"]
        words, tokens, offsets = texts.corpus
        arrays = tokens.tobytes(), offsets.tobytes()
        key = digest(text_digest(*makers), repr((stamps, lexicon.steps)), " ".join(words), *arrays)
        lexicon.learned = CachedArrays(Store(folder / key))
