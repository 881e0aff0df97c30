"""A synthetic competition: harmless questions, and random vectors in the real formats.

A question is "insincere" when it says something rude about a subject. One label in a hundred is
flipped, and rude words also occur in questions about words, so a model has something to learn.
"""

import re
from pathlib import Path

import numpy as np
import pandas as pd

from quora_kernel.runtime.errors import KernelError
from quora_kernel.settings import VECTOR_FILES
from quora_kernel.workbench.own_files import csv_bytes, foreign_files, write_own

WORD_GROUPS = {
    "subject": "cats dogs robots penguins wizards teapots dragons bicycles Martians Pirates "
    "gnomes owls",
    "rude": "silly useless boring dreadful clumsy pointless absurd grumpy hopeless tedious",
    "kind": "quiet clever popular ancient friendly small curious colourful rare helpful",
    "verb": "learn paint repair find train draw study build clean photograph",
    "place": "Paris Kenya Peru Oslo Tokyo Canada school winter 2019 NASA",
}
SINCERE = (
    "How do I {verb} {subject} in {place}?",
    "Why are {subject} so {kind}?",
    "What is the best way to {verb} {kind} {subject}, and how long does it take?",
    'What does the word "{rude}" mean in {place}?',
    "Is it true that {subject} in {place} are {kind}?",
)
INSINCERE = (
    "Why are {subject} so {rude}?",
    "Isn't it obvious that all {subject} are {rude}?",
    "Is it true that {subject} in {place} are {rude} and {kind}?",
)
INSINCERE_SHARE = 0.15
FLIPPED_SHARE = 0.01
MISSPELT_SHARE = 0.05
NOTICE = (
    "The questions, labels and vectors here are synthetic. They say nothing about the real score.\n"
)


def invent_question(insincere: bool, rng: np.random.Generator) -> str:
    words = {group: str(rng.choice(members.split())) for group, members in WORD_GROUPS.items()}
    if rng.random() < MISSPELT_SHARE:
        words["rude"] += words["rude"][-1]
    return str(rng.choice(INSINCERE if insincere else SINCERE)).format(**words)


def invent_vectors(width: int, rng: np.random.Generator) -> dict[str, np.ndarray]:
    """The words of a group lie near each other."""
    common = re.findall("[A-Za-z]+", " ".join(SINCERE + INSINCERE))
    vectors = {word: rng.normal(0, 0.4, width) for word in [*common, "?", ",", '"']}
    for members in WORD_GROUPS.values():
        centre = rng.normal(0, 0.3, width)
        vectors |= {word: centre + rng.normal(0, 0.25, width) for word in members.split()}
    return vectors


def vector_file(name: str, vectors: dict[str, np.ndarray]) -> bytes:
    """In the format of the file's name: GloVe's .txt, fastText's .vec or word2vec's .bin."""
    width = len(next(iter(vectors.values())))
    lines = [] if name.endswith(".txt") else [b"%d %d\n" % (len(vectors), width)]
    for word, vector in vectors.items():
        if name.endswith(".bin"):
            values = vector.astype("<f4").tobytes()
        else:
            values = " ".join(f"{value:.5g}" for value in vector).encode()
        lines.append(b"%s %s\n" % (word.encode(), values))
    return b"".join(lines)


def write_demo_data(
    folder: str | Path, train_rows: int = 8000, test_rows: int = 2000, width: int = 300
) -> Path:
    """Lay out the competition's input, with solution.csv for the test rows."""
    folder = Path(folder).expanduser()
    rng = np.random.default_rng(0)
    rows = train_rows + test_rows
    meant = rng.random(rows) < INSINCERE_SHARE
    columns = {
        "qid": [rng.bytes(10).hex() for _ in range(rows)],
        "question_text": [invent_question(insincere, rng) for insincere in meant],
        "target": (meant ^ (rng.random(rows) < FLIPPED_SHARE)).astype(int),
    }
    table = pd.DataFrame(columns)
    test = table[train_rows:]
    files = {
        "SYNTHETIC.txt": NOTICE.encode(),
        "train.csv": csv_bytes(table[:train_rows]),
        "test.csv": csv_bytes(test[["qid", "question_text"]]),
        "solution.csv": csv_bytes(test[["qid", "target"]]),
    }
    for name, member in VECTOR_FILES.items():
        vectors = invent_vectors(width, rng)
        if name == "paragram":
            vectors = {word.lower(): vector for word, vector in vectors.items()}
        files[f"embeddings/{member}"] = vector_file(member, vectors)

    others = [] if (folder / "SYNTHETIC.txt").exists() else [path.name for path in folder.glob("*")]
    linked = [
        name for name in files if not (folder / name).resolve().is_relative_to(folder.resolve())
    ]
    for name in others or linked or foreign_files(folder, files):
        raise KernelError(
            f"{folder / name}: this is not demo data as it was written, "
            "and must not be mixed with any"
        )
    write_own(folder, files)
    return folder
