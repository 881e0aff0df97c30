"""Ten features of each candidate, from the text's surface: Kaggle's image promises no parser."""

import math
import re
from urllib.parse import unquote

from quora_kernel.extras.pronouns.names import whole
from quora_kernel.extras.pronouns.passages import Passage

# After a full stop that does not end an initial or a title, and before a capital.
SENTENCE_START = re.compile(
    r"(?<!\b[A-Z])(?<!\b[MDS][rst])(?<!\bMrs)[.!?]['\")]*\s+(?=[`\"(]*[A-Z])"
)
OPENS_CLAUSE = re.compile(
    r"(^|[.!?,;:]['\"]*|\b(and|but|that|when|while|because|if|although|where))\s*$"
)
AFTER_PREPOSITION = re.compile(r"\b(of|to|with|by|for|from|in|on|at|as|about|against)\s+$")
POSSESSIVE = re.compile(r"['\u2019]s?(?!['\w])")
CONTEXT = 20  # characters before a mention that decide its role


def sentence_starts(text: str) -> list[int]:
    return [0, *(match.end() for match in SENTENCE_START.finditer(text))]


def candidate_features(passage: Passage, candidate: int) -> list[float]:
    """`candidate` is 1 for A and 2 for B."""
    text = passage.text
    name = passage.mentions()[candidate]
    start, end = passage.spans[candidate]
    pronoun = passage.mentions()[0].lower()
    pronoun_start, _ = passage.spans[0]
    rival_start, _ = passage.spans[3 - candidate]
    near, far = sorted((start, pronoun_start))
    before = text[max(0, start - CONTEXT) : start]
    possessive = bool(POSSESSIVE.match(text, end))
    subject = bool(OPENS_CLAUSE.search(before)) and not possessive
    title = re.split(r"[\W_]+", unquote(passage.url.rpartition("/")[2]).lower())
    return [
        start < pronoun_start,
        math.log1p(len(text[near:far].split())),
        sum(near < place <= far for place in sentence_starts(text)),
        far - near < abs(rival_start - pronoun_start),
        subject,
        bool(AFTER_PREPOSITION.search(before)),
        possessive,
        subject and pronoun in ("he", "she"),  # the same role as the pronoun
        math.log1p(len(whole(name.split()[-1]).findall(text))),
        any(part in title for part in name.lower().split()),  # the page is about this person
    ]
