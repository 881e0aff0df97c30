import random

import pytest
import torch
from transformers import MPNetConfig, MPNetModel, MPNetTokenizerFast

from quora_kernel.extras.cell_order.conversion import shuffled, write_notebooks
from quora_kernel.extras.encoders import Encoder
from quora_kernel.workbench.catalogue import load_recipe

TOPICS = [f"topic{letter}" for letter in "abcdefghijklmnopqrstuvwx"]
SMALL_RANKER = {
    "layers": 2,
    "heads": 2,
    "width": 32,
    "min_steps": 200,
    "learning_rate": 0.005,
    "dropout": 0,
}


def synthetic_notebook(rng):
    """A title, then a remark before each code cell that shares its word, then a closing remark."""
    topics = rng.sample(TOPICS, rng.randint(4, 6))
    body = [
        cell
        for topic in topics
        for cell in ((False, f"<b>{topic}</b>"), (True, f"{topic} {topic}"))
    ]
    return shuffled([(False, "# title"), *body, (False, "end")])


@pytest.fixture(scope="session")
def competition(tmp_path_factory):
    """Synthetic notebooks, beside a tiny encoder with random weights."""
    folder, rng = tmp_path_factory.mktemp("ai4code"), random.Random(0)
    for part, count in (("train", 120), ("test", 20)):
        write_notebooks(
            folder,
            part,
            [synthetic_notebook(rng) for _ in range(count)],
            folder / f"{part}_orders.csv",
        )
    words = ["<s>", "<pad>", "</s>", "[UNK]", "<mask>", "title", "end", *TOPICS]
    (folder / "tiny").mkdir()
    (folder / "tiny/vocab.txt").write_text("\n".join(words))
    MPNetTokenizerFast.from_pretrained(folder / "tiny").save_pretrained(folder / "tiny")
    torch.manual_seed(0)
    sizes = {
        "hidden_size": 32,
        "num_hidden_layers": 2,
        "num_attention_heads": 2,
        "intermediate_size": 16,
    }
    model = MPNetModel(MPNetConfig(vocab_size=len(words), max_position_embeddings=66, **sizes))
    model.embeddings.word_embeddings.weight.data[5:] *= 50  # so that words, not positions, decide
    model.save_pretrained(folder / "tiny")
    return folder


@pytest.fixture(scope="session")
def encoder(competition):
    return Encoder("tiny", "cpu", torch.float32, str(competition))


@pytest.fixture
def recipe(competition, tmp_path):
    folders = {
        "encoder": "someone/tiny",
        "input": str(competition),
        "output": str(tmp_path / "output"),
    }
    return load_recipe("cell-order", settings=SMALL_RANKER | folders)
