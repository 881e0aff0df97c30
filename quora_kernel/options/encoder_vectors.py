"""Word vectors from an encoder's own table: each word is the mean of its pieces.

The encoder itself is never run, so this needs no `transformers`, and no word is unknown.
"""

from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

import huggingface_hub
import numpy as np
import tokenizers
import torch
from safetensors import safe_open
from torch.nn.functional import embedding_bag

from quora_kernel.data.embedding import FileBlock, FlagBlock
from quora_kernel.data.features import Features
from quora_kernel.data.inputs import Fitting, Input
from quora_kernel.data.lexicon import Lexicon, Words
from quora_kernel.data.packing import offsets_of
from quora_kernel.data.texts import Texts
from quora_kernel.runtime.errors import KernelError
from quora_kernel.runtime.inputs import find_model
from quora_kernel.settings import ENCODER_PREFIX
from quora_kernel.training.kit import Option

ENCODER_FILES = ("tokenizer.json", "model.safetensors")
SPREAD = 0.4  # of the table, about that of GloVe


def encoder_files(name: str, given_input: str) -> list[Path]:
    """From a folder, from a model that is attached, or else from the hub."""
    given = Path(given_input).expanduser()
    place = find_model(name, str(given.parent) if given.is_file() else given_input)
    if Path(place).is_dir():
        paths = [Path(place, file) for file in ENCODER_FILES]
        if not all(map(Path.exists, paths)):
            raise KernelError(f"{place}: word vectors need {' and '.join(ENCODER_FILES)} there")
        return paths
    try:
        return [Path(huggingface_hub.hf_hub_download(name, file)) for file in ENCODER_FILES]
    except Exception as error:  # the hub's client has many kinds
        raise KernelError(
            f"{name} is not attached, and the hub failed ({type(error).__name__}); attach it, name "
            "its folder, or build with files = [] to train word vectors on the texts alone"
        ) from None


def piece_table(path: Path) -> np.ndarray:
    """It is the matrix with the most rows, whatever the architecture calls it."""
    with safe_open(path, "pt") as file:
        shapes = {name: file.get_slice(name).get_shape() for name in file.keys()}  # noqa: SIM118
        matrices = [name for name in shapes if len(shapes[name]) == 2]
        table = file.get_tensor(max(matrices, key=lambda name: shapes[name][0])).float()
    table -= table.mean(0)
    return np.asarray((table * SPREAD / table.std()).half())


@lru_cache(4)
def splitter(description: bytes) -> tokenizers.Tokenizer:
    tokenizer = tokenizers.Tokenizer.from_buffer(description)
    tokenizer.no_padding()
    return tokenizer


@dataclass(frozen=True)
class PieceBlock(Input):
    encoder: str
    stage = "vectors"

    def __str__(self) -> str:
        return self.encoder

    def fit(self, texts: Texts, lexicon: Lexicon, fitting: Fitting) -> None:
        tokenizer, weights = encoder_files(self.encoder, fitting.run.input)
        lexicon.learned[f"tokenizer {self}"] = np.fromfile(tokenizer, np.uint8)
        lexicon.learned[f"pieces {self}"] = piece_table(weights)

    def transform(self, texts: Texts, words: Words) -> np.ndarray:
        tokenizer = splitter(words.learned[f"tokenizer {self}"].tobytes())
        spaced = [f" {word}" for word in words.words]  # as in a sentence
        pieces = [one.ids for one in tokenizer.encode_batch_fast(spaced, add_special_tokens=False)]
        ids = torch.tensor([piece for own in pieces for piece in own], dtype=torch.long)
        starts = torch.from_numpy(offsets_of(np.array(list(map(len, pieces))))[:-1])
        table = embedding_bag(ids, torch.from_numpy(words.learned[f"pieces {self}"]), starts)
        table[0] = 0  # the padding
        return table.numpy()


class EncoderVectors(Option):
    setting = ENCODER_PREFIX

    def add_inputs(self, features: Features) -> None:
        for inputs in features.inputs.values():
            for name, one in inputs.items():
                if isinstance(one, FlagBlock):
                    files = [file for file in one.files if not file.startswith(ENCODER_PREFIX)]
                    inputs[name] = replace(one, files=tuple(files))
                elif isinstance(one, FileBlock):
                    encoders = [file for file in one.files if file.startswith(ENCODER_PREFIX)]
                    if encoders and len(one.files) > 1:
                        raise KernelError(f"file_weights can't add {encoders[0]} to other files")
                    if encoders:
                        inputs[name] = PieceBlock(encoders[0].removeprefix(ENCODER_PREFIX))
