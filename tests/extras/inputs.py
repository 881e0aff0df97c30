"""Synthetic input for each extra, with a tiny encoder of random weights, and settings to suit."""

import random

import torch
from transformers import (
    BertConfig,
    BertModel,
    BertTokenizerFast,
    MPNetConfig,
    MPNetModel,
    MPNetTokenizerFast,
)

from quora_kernel.extras.pronouns.passages import Passage
from quora_kernel.workbench.extras.conversion import shuffled, write_notebooks

HEADER = "ID\tText\tPronoun\tPronoun-offset\tA\tA-offset\tA-coref\tB\tB-offset\tB-coref\tURL\n"
NAMES = ["Ann", "Beth", "Cleo", "Dora"]
TOPICS = [f"topic{letter}" for letter in "abcdefghijklmnopqrstuvwx"]
SMALL_PRONOUNS = {
    "encoders": ["someone/tiny"],
    "layers": [-2, -3],
    "outer_folds": 2,
    "inner_folds": 2,
    "batch_size": 8,
    "epochs": 8,
    "int8": False,  # nothing to compile
}
SMALL_RANKER = {
    "encoder": "someone/tiny",
    "layers": 2,
    "heads": 2,
    "width": 32,
    "min_steps": 200,
    "learning_rate": 0.005,
    "dropout": 0,
}
TINY = {"num_attention_heads": 2, "intermediate_size": 16}


def write_tokenizer(kind, words, folder):
    folder.mkdir()
    (folder / "vocab.txt").write_text("\n".join(words))
    kind.from_pretrained(folder).save_pretrained(folder)


def passage(marked, url=""):
    """From a text in which [p:...], [a:...] and [b:...] mark the mentions."""
    text = ""
    spans = {}
    for piece in marked.replace("]", "[").split("["):
        if piece[1:2] == ":":
            key, piece = piece.split(":", 1)
            spans[key] = (len(text), len(text) + len(piece))
        text += piece
    return Passage("id", text, tuple(spans[key] for key in "pab"), url)


def gap_line(key, one, label):
    pronoun, a, b = (
        f"{word}\t{start}" for word, (start, _) in zip(one.mentions(), one.spans, strict=True)
    )
    is_a = "TRUE" if label == 0 else "FALSE"
    is_b = "TRUE" if label == 1 else "FALSE"
    return "\t".join([key, one.text, pronoun, a, is_a, b, is_b, "http://x/y\n"])


def write_gap(folder):
    """The pronoun is whoever sings. gap-development.tsv is the solution."""
    rng = random.Random(0)
    lines = []
    for number in range(200):
        a, b = rng.sample(NAMES, 2)
        label = rng.randrange(2)
        if label == 0:
            marked = f"[a:{a}] sings with [b:{b}] . [p:She] is good"
        else:
            marked = f"with [a:{a}] , [b:{b}] sings . [p:He] is good"
        lines.append(gap_line(f"row-{number}", passage(marked), label))
    (folder / "gap-train.tsv").write_text(HEADER + "".join(lines[:150]))
    for name in ("gap-development.tsv", "test_stage_1.tsv"):
        (folder / name).write_text(HEADER + "".join(lines[150:]))

    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
    words += ["she", "he", "sings", "with", "ann", "##a", "beth", ".", "#", '"']
    write_tokenizer(BertTokenizerFast, words, folder / "tiny")
    torch.manual_seed(0)
    config = BertConfig(vocab_size=len(words), hidden_size=16, num_hidden_layers=3, **TINY)
    BertModel(config).save_pretrained(folder / "tiny")
    return folder


def synthetic_notebook(rng):
    """A title, then before each code cell a remark that shares its word, then a closing remark."""
    cells = [(False, "# title")]
    for topic in rng.sample(TOPICS, rng.randint(4, 6)):
        cells += [(False, f"<b>{topic}</b>"), (True, f"{topic} {topic}")]
    return shuffled([*cells, (False, "end")])


def write_ai4code(folder):
    """test_orders.csv is the solution."""
    rng = random.Random(0)
    for part, count in (("train", 120), ("test", 20)):
        notebooks = [synthetic_notebook(rng) for _ in range(count)]
        write_notebooks(folder, part, notebooks, folder / f"{part}_orders.csv")

    words = ["<s>", "<pad>", "</s>", "[UNK]", "<mask>", "title", "end", *TOPICS]
    write_tokenizer(MPNetTokenizerFast, words, folder / "tiny")
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "num_hidden_layers": 2, "max_position_embeddings": 66}
    model = MPNetModel(MPNetConfig(vocab_size=len(words), **sizes, **TINY))
    model.embeddings.word_embeddings.weight.data[5:] *= 50  # so that words, not positions, decide
    model.save_pretrained(folder / "tiny")
    return folder
