"""A synthetic stand-in for the competition: harmless questions, and random vectors in the real formats.

A question is "insincere" when it says something rude about a subject. One label in a hundred is
flipped, and rude words also occur in questions about words, so a model has something to learn.
"""

from pathlib import Path

import numpy as np

from quora_kernel.runtime.errors import KernelError
from quora_kernel.runtime.output import write_csv
from quora_kernel.settings import VECTOR_FILES

WORD_GROUPS = {
    "subject": "cats dogs robots penguins wizards teapots dragons bicycles Martians Pirates gnomes owls",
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
INSINCERE_SHARE, FLIPPED_SHARE, MISSPELT_SHARE = 0.15, 0.01, 0.05
NOTICE = "The questions, labels and vectors here are synthetic. They say nothing about the real score.\n"


def invent_question(insincere: bool, rng: np.random.Generator) -> str:
    words = {group: str(rng.choice(members.split())) for group, members in WORD_GROUPS.items()}
    if rng.random() < MISSPELT_SHARE:
        words["rude"] += words["rude"][-1]
    return str(rng.choice(INSINCERE if insincere else SINCERE)).format(**words)


def invent_vectors(width: int, rng: np.random.Generator) -> dict[str, np.ndarray]:
    """The words of a group lie near each other."""
    frames = "".join(char if char.isalpha() else " " for char in " ".join(SINCERE + INSINCERE))
    vectors = {word: rng.normal(0, 0.4, width) for word in [*frames.split(), "?", ",", '"']}
    for members in WORD_GROUPS.values():
        centre = rng.normal(0, 0.3, width)
        vectors |= {word: centre + rng.normal(0, 0.25, width) for word in members.split()}
    return vectors


def write_vectors(path: Path, vectors: dict[str, np.ndarray]) -> None:
    """In the format that the file's name stands for: GloVe's text, fastText's .vec or word2vec's binary."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        if path.suffix != ".txt":
            file.write(b"%d %d\n" % (len(vectors), len(next(iter(vectors.values())))))
        for word, vector in vectors.items():
            text = " ".join(f"{value:.5g}" for value in vector).encode()
            file.write(
                word.encode() + b" " + (vector.astype("<f4").tobytes() if path.suffix == ".bin" else text) + b"\n"
            )


def write_demo_data(folder: str | Path, train_rows: int = 8000, test_rows: int = 2000, width: int = 300) -> Path:
    """Lay out the competition's input, with solution.csv for the test rows."""
    folder, rng = Path(folder), np.random.default_rng(0)
    notice = folder / "SYNTHETIC.txt"
    if folder.exists() and any(folder.iterdir()) and not notice.exists():
        raise KernelError(f"{folder}: holds other files, which demo data must not replace")
    folder.mkdir(parents=True, exist_ok=True)
    notice.write_text(NOTICE)

    rows = train_rows + test_rows
    meant = rng.random(rows) < INSINCERE_SHARE
    columns = {
        "qid": [rng.bytes(10).hex() for _ in range(rows)],
        "question_text": [invent_question(insincere, rng) for insincere in meant],
        "target": (meant ^ (rng.random(rows) < FLIPPED_SHARE)).astype(int).tolist(),
    }
    write_csv(folder / "train.csv", {name: cells[:train_rows] for name, cells in columns.items()})
    write_csv(folder / "test.csv", {name: columns[name][train_rows:] for name in ("qid", "question_text")})
    write_csv(folder / "solution.csv", {name: columns[name][train_rows:] for name in ("qid", "target")})
    for name, member in VECTOR_FILES.items():
        vectors = invent_vectors(width, rng)
        if name == "paragram":
            vectors = {word.lower(): vector for word, vector in vectors.items()}
        write_vectors(folder / "embeddings" / member, vectors)
    return folder
