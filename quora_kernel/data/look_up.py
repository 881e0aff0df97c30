"""Which row of a vector file a word gets."""

import re
from collections.abc import Callable, Iterable, Sequence

import numpy as np

SHORTEST_CORRECTED = 4  # a shorter word is one edit from too many others
LONGEST_CORRECTED = 30  # keeps the work linear in the length of the text


def other_number(word: str) -> list[str]:
    """Possible singulars and plurals by the regular English endings, the likeliest first."""
    if len(word) < 3 or not word.isalpha():
        return []
    if word.endswith("ies"):
        return [word[:-3] + "y", word[:-1]]
    if word.endswith(("ss", "x", "z", "ch", "sh")):
        return [word + "es"]
    if word.endswith("s"):
        return [word[:-1], word.removesuffix("es")]
    return [word + "s", word.removesuffix("y") + "ies"] if word.endswith("y") else [word + "s"]


WORD_FORMS: dict[str, Callable[[str], list[str]]] = {
    "exact": lambda word: [word],
    "lower": lambda word: [word.lower()],
    "any-case": lambda word: [word.lower()],  # among the keys in lower case
    "number": other_number,
    "plain": lambda word: [re.sub("[^A-Za-z0-9]", "", word)],
}


def wanted_keys(words: Sequence[str], steps: Iterable[str]) -> set[str]:
    """In lower case, every key that `look_up` could ask for."""
    wanted = {word.lower() for word in words}
    for step in {"number", "plain"}.intersection(steps):
        wanted.update(form.lower() for word in words for form in WORD_FORMS[step](word))
    return wanted - {""}


def correctable(word: str) -> bool:
    return SHORTEST_CORRECTED <= len(word) <= LONGEST_CORRECTED and word.isalpha()


def edited(word: str, removed: int, inserted: str) -> list[str]:
    """The word with that edit, at each place in turn."""
    places = range(len(word) + 1 - removed)
    return [word[:place] + inserted + word[place + removed :] for place in places]


def one_edit_away(wrong: Sequence[str], known: Sequence[str]) -> list[int]:
    """For each wrong word, the index of the first known word within one edit of it, or -1."""
    # "?" is any one letter: "c?t" is "cut" with a change, and "ct" with an insertion.
    first: dict[str, int] = {}
    for index, word in enumerate(known):
        for pattern in [word, *edited(word, 1, "?")]:
            first.setdefault(pattern, index)
    matches = []
    for word in wrong:
        patterns = edited(word, 1, "") + edited(word, 1, "?") + edited(word, 0, "?")
        matches.append(min((first[one] for one in patterns if one in first), default=-1))
    return matches


def correct_spelling(words: Sequence[str], rows: list[int], missing: list[int]) -> None:
    """Give missing words the row of the most frequent word, one edit away, that has one."""
    row_of: dict[str, int] = {}
    for word, row in zip(words, rows, strict=True):
        if row >= 0 and len(word) <= LONGEST_CORRECTED + 1 and word.isalpha():
            row_of.setdefault(word.lower(), row)
    known = list(row_of)
    wrong = [index for index in missing if correctable(words[index])]
    matches = one_edit_away([words[index].lower() for index in wrong], known)
    for index, match in zip(wrong, matches, strict=True):
        if match >= 0:
            rows[index] = row_of[known[match]]


def look_up(words: Sequence[str], keys: Sequence[str], steps: Sequence[str]) -> np.ndarray:
    """Each word's place in `keys` by the first step that finds one, or -1.

    Both lists have the most frequent first, so of equal keys the earliest wins.
    """
    rows = [-1] * len(words)
    for step in steps:
        missing = [index for index, row in enumerate(rows) if row < 0]
        if step == "one-edit":
            correct_spelling(words, rows, missing)
            continue
        row_of: dict[str, int] = {}
        for row, key in enumerate(keys):
            row_of.setdefault(key.lower() if step == "any-case" else key, row)
        for index in missing:
            forms = WORD_FORMS[step](words[index])
            rows[index] = next((row_of[form] for form in forms if form in row_of), -1)
    return np.array(rows, np.int32)
