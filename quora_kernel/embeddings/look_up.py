"""Which row of a vector file a word gets."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np

SHORTEST_CORRECTED = 4  # a shorter word is one edit from too many others
LONGEST_CORRECTED = 30  # keeps the work linear in the length of the text
NOT_PLAIN = re.compile(r"[^A-Za-z0-9]")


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
    "number": other_number,
    "plain": lambda word: [NOT_PLAIN.sub("", word)],
}


def wanted_keys(words: Sequence[str], steps: Iterable[str]) -> set[str]:
    """In lower case, every key that `look_up` could ask for."""
    wanted = {word.lower() for word in words}
    for step in {"number", "plain"}.intersection(steps):
        wanted.update(form.lower() for word in words for form in WORD_FORMS[step](word))
    return wanted - {""}


def correctable(word: str) -> bool:
    return SHORTEST_CORRECTED <= len(word) <= LONGEST_CORRECTED and word.isalpha()


def one_edit_away(wrong: Sequence[str], known: Sequence[str]) -> list[int]:
    """For each wrong word, the index of the first known word within one edit of it, or -1."""
    # With "?" for any one letter, "c?t" stands for what a change makes of "cut" or an insertion of "ct".
    first: dict[str, int] = {}
    for index, word in reversed(list(enumerate(known))):
        first[word] = index
        for cut in range(len(word)):
            first[f"{word[:cut]}?{word[cut + 1 :]}"] = index
    matches = []
    for word in wrong:
        edits = [word + "?"]
        for cut in range(len(word)):
            head, tail = word[:cut], word[cut + 1 :]
            edits += head + tail, f"{head}?{tail}", f"{head}?{word[cut:]}"
        matches.append(min([first[edit] for edit in edits if edit in first], default=-1))
    return matches


def correct_spelling(words: Sequence[str], rows: list[int], missing: list[int]) -> None:
    """Give missing words the row of the most frequent word, one edit away, that has one."""
    row_of: dict[str, int] = {}
    for word, row in zip(words, rows, strict=True):
        if row >= 0 and len(word) <= LONGEST_CORRECTED + 1 and word.isalpha():
            row_of.setdefault(word.lower(), row)
    known, wrong = list(row_of), [index for index in missing if correctable(words[index])]
    for index, match in zip(wrong, one_edit_away([words[index].lower() for index in wrong], known), strict=True):
        if match >= 0:
            rows[index] = row_of[known[match]]


def look_up(words: Sequence[str], row_of: Mapping[str, int], steps: Sequence[str]) -> np.ndarray:
    """Each word's row by the first step that finds one, or -1. `words` come most frequent first."""
    rows = [-1] * len(words)
    for step in steps:
        missing = [index for index, row in enumerate(rows) if row < 0]
        if step == "one-edit":
            correct_spelling(words, rows, missing)
        elif step == "any-case":
            # The files list frequent words first, so the earliest spelling wins.
            folded = {key.lower(): row for key, row in reversed(list(row_of.items()))}
            for index in missing:
                rows[index] = folded.get(words[index].lower(), -1)
        else:
            for index in missing:
                rows[index] = next((row_of[form] for form in WORD_FORMS[step](words[index]) if form in row_of), -1)
    return np.array(rows, np.int32)
