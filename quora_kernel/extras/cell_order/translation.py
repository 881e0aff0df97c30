"""Markdown in other languages, put into English by a MarianMT model."""

import re
import warnings
from collections.abc import Sequence

import torch

from quora_kernel.extras.pretrained import Pretrained, importing_extras
from quora_kernel.runtime.errors import KernelError

SENTENCE_BREAK = re.compile("\n\\s*\n\\s*|(?<=[.!?])\\s+|(?<=[\u3002\uff01\uff1f])")
FEWEST_LETTERS = 60  # to tell a language by
# Some models name their language in three letters, as the models of a whole family do.
TWO_LETTER_CODES = {
    "ara": "ar", "deu": "de", "fra": "fr", "ita": "it", "jpn": "ja", "kor": "ko",
    "por": "pt", "rus": "ru", "spa": "es", "tur": "tr", "vie": "vi", "zho": "zh",
}  # fmt: skip
LONGEST_SENTENCE = 128  # tokens


class Translator(Pretrained):
    role = "translator"

    def __init__(self, name: str, device: str, dtype: torch.dtype, given_input: str = "") -> None:
        try:
            from py3langid import classify
        except ImportError:
            with importing_extras():
                from langid import classify  # its forerunner, which Kaggle has
        self.classify = classify
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Recommended: pip install sacremoses")
            super().__init__(name, device, dtype, given_input)
        if self.config.model_type != "marian":
            raise KernelError(
                f"the translator {name} is a {self.config.model_type} model, and must be MarianMT"
            )
        if self.tokenizer.target_lang not in (None, "en", "eng"):
            raise KernelError(
                f"the translator {name} writes {self.tokenizer.target_lang}, and must write English"
            )
        self.load_weights(self.library.MarianMTModel)

    def is_needed(self, markdown: Sequence[str]) -> bool:
        """By the whole notebook, as one cell is often too short to tell."""
        text = "\n".join(markdown)
        if sum(map(str.isalpha, text)) < FEWEST_LETTERS:
            return False
        language: str = self.classify(text)[0]
        named = self.tokenizer.source_lang or "mul"
        source = TWO_LETTER_CODES.get(named, named)
        reads_many = len(source) != 2
        return language != "en" and (reads_many or language == source)

    def translate(self, texts: Sequence[str]) -> list[str]:
        """A sentence at a time, which is how these models were trained."""
        split = [[part for part in SENTENCE_BREAK.split(text) if part.strip()] for text in texts]
        distinct = dict.fromkeys(part for parts in split for part in parts)
        sentences = [part for part in distinct if any(map(str.isalpha, part))]
        inputs = [
            self.tokenizer(part, truncation=True, max_length=LONGEST_SENTENCE)["input_ids"]
            for part in sentences
        ]
        english: dict[str, str] = {}
        for batch, padded in self.batches(inputs):
            limit = 2 * padded["input_ids"].shape[1] + 8
            written = self.model.generate(
                **padded, num_beams=1, do_sample=False, max_new_tokens=limit
            )
            decoded = self.tokenizer.batch_decode(written, skip_special_tokens=True)
            for index, text in zip(batch, decoded, strict=True):
                english[sentences[index]] = text
        return [" ".join(english.get(part, part) for part in parts) for parts in split]
