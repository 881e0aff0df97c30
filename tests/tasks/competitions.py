"""Synthetic competitions, in which each class has words of its own; and a stand-in encoder."""

import string

import numpy as np
import pandas as pd
from safetensors.numpy import save_file
from tokenizers import Tokenizer, models, pre_tokenizers

SIGNS = {"sport": "goal", "art": "canvas", "food": "soup"}
FILLER = ["the", "a", "of", "we", "saw", "it", "today", "and", "then", "some", "more", "again"]
QUICK = {"folds": 2, "hidden": 8, "epochs": 3, "batch_size": 16, "cores": 1, "engine": "padded"}


def text_with(signs, rng):
    return " ".join(rng.permutation([*signs, *rng.choice(FILLER, 7)]))


def many_classes(rows=240, names=tuple(SIGNS)):
    rng = np.random.default_rng(0)
    topics = rng.choice(names, rows)
    texts = [text_with([SIGNS[topic]], rng) for topic in topics]
    return pd.DataFrame({"id": [f"r{row}" for row in range(rows)], "body": texts, "topic": topics})


def several_labels(rows=240):
    rng = np.random.default_rng(0)
    table = pd.DataFrame((rng.random((rows, 3)) < 0.3).astype(int), columns=list(SIGNS))
    texts = [text_with(np.array([*SIGNS.values()])[row == 1], rng) for row in table.to_numpy()]
    return pd.concat([pd.DataFrame({"id": range(rows), "body": texts}), table], axis=1)


def write_competition(folder, table, answers):
    """The sample submission has the ids in another order than the test table."""
    folder.mkdir(parents=True)
    train, test = table[60:], table[:60]
    train.to_csv(folder / "train.csv", index=False)
    test[["id", "body"]].to_csv(folder / "test.csv", index=False)
    test[["id"]].assign(**answers)[::-1].to_csv(folder / "sample_submission.csv", index=False)
    test.drop(columns="body").to_csv(folder.parent / "solution.csv", index=False)
    return folder


def write_encoder(folder):
    pieces = ["[UNK]", *FILLER, *SIGNS.values(), *string.ascii_lowercase]
    pieces += [f"##{letter}" for letter in string.ascii_lowercase]
    numbers = {piece: number for number, piece in enumerate(dict.fromkeys(pieces))}
    tokenizer = Tokenizer(models.WordPiece(numbers, unk_token="[UNK]"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    folder.mkdir(parents=True)
    tokenizer.save(str(folder / "tokenizer.json"))
    table = np.random.default_rng(0).normal(size=(len(numbers), 24)).astype(np.float32)
    save_file({"positions": table[:9].copy(), "words": table}, folder / "model.safetensors")
    (folder / "config.json").write_text("{}")
    return folder
