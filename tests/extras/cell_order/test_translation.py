import json
import sys

import py3langid
import pytest
import sentencepiece
import torch
from transformers import MarianConfig, MarianMTModel, MarianTokenizer

from quora_kernel.extras.cell_order.encoding import CellEncoder
from quora_kernel.extras.cell_order.notebooks import Notebook
from quora_kernel.extras.cell_order.preparation import prepare_notebooks, shared_words
from quora_kernel.extras.cell_order.translation import Translator
from quora_kernel.runtime.errors import KernelError

PAIRS = {
    "Wir laden zuerst die Daten.": "We load the data.",
    "Danach zeichnen wir ein schönes Bild.": "Then we plot.",
}
GERMAN = list(PAIRS)
ENGLISH = list(PAIRS.values())


@pytest.fixture(scope="module")
def marian(tmp_path_factory):
    """A tiny MarianMT model that has learnt two sentences by heart."""
    folder = tmp_path_factory.mktemp("marian")
    with (folder / "pieces.spm").open("wb") as file:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(GERMAN + ENGLISH),
            model_writer=file,
            model_type="word",
            vocab_size=20,
            minloglevel=2,
        )
    pieces = sentencepiece.SentencePieceProcessor(str(folder / "pieces.spm"))
    words = ["</s>", "<unk>", *map(pieces.id_to_piece, range(3, len(pieces))), "<pad>"]
    (folder / "vocab.json").write_text(
        json.dumps({word: number for number, word in enumerate(words)})
    )
    files = [str(folder / name) for name in ("pieces.spm", "pieces.spm", "vocab.json")]
    tokenizer = MarianTokenizer(*files, source_lang="de", target_lang="en")
    pad = len(words) - 1
    tokenizer.save_pretrained(folder / "de-en")
    torch.manual_seed(0)
    sizes = {
        f"{side}_{size}": value
        for side in ("encoder", "decoder")
        for size, value in (("layers", 1), ("attention_heads", 2), ("ffn_dim", 32))
    }
    tokens = {"pad_token_id": pad, "decoder_start_token_id": pad, "eos_token_id": 0}
    model = MarianMTModel(
        MarianConfig(vocab_size=len(words), d_model=32, dropout=0, init_std=0.2, **sizes, **tokens)
    )
    batch = tokenizer(GERMAN, text_target=ENGLISH, padding=True, return_tensors="pt")
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    for _ in range(60):
        optimizer.zero_grad()
        model(**batch).loss.backward()
        optimizer.step()
    model.save_pretrained(folder / "de-en")
    return str(folder / "de-en")


pytestmark = pytest.mark.filterwarnings("ignore:Recommended")


def test_only_the_markdown_of_notebooks_in_the_models_language_is_translated(
    marian, recipe, device
):
    cells = CellEncoder(recipe.changed({"translator": marian}), device, torch.float32)

    def prepared(notebook):
        return cells.in_english(
            notebook, *prepare_notebooks([notebook], recipe.words, likeness=True)
        )

    german = Notebook(
        "", {"c": GERMAN[0]}, {"a": f"# {GERMAN[1]}\n{GERMAN[0]} 42", "b": "", "d": GERMAN[1]}
    )
    texts, features, likeness, _ = prepared(german)
    assert texts == [GERMAN[0], f"{ENGLISH[1]} {ENGLISH[0]} 42", "", ENGLISH[1]]
    assert features[1, 5] == 1
    assert (likeness == shared_words(texts)).all()
    for text in (
        "We first load the data from the disk, and after that we draw a picture of what it holds.",
        "Nous chargeons d'abord les données, et ensuite nous en dessinons une très belle image.",
        GERMAN[0],
    ):
        assert prepared(Notebook("", {}, {"a": text})).texts == [text]
    assert cells.translated == 1


def test_a_translator_needs_marian_and_a_language_library(marian, competition, monkeypatch):
    with pytest.raises(KernelError, match="is a mpnet model, and must be MarianMT"):
        Translator(str(competition / "tiny"), "cpu", torch.float32)
    monkeypatch.setitem(sys.modules, "langid", py3langid)  # for its forerunner, which is Kaggle's
    monkeypatch.setitem(sys.modules, "py3langid", None)
    translator = Translator(marian, "cpu", torch.float32)
    for language, needed in (("de", True), ("deu", True), ("mul", True), ("zho", False)):
        translator.tokenizer.source_lang = language
        assert translator.is_needed(2 * GERMAN) == needed
    monkeypatch.setitem(sys.modules, "langid", None)
    with pytest.raises(KernelError, match="langid is not installed"):
        Translator(marian, "cpu", torch.float32)
