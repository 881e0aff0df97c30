"""Which row of a vector file a word gets."""

import re
from collections.abc import Callable, Iterable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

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


def edited(words: Sequence[str], edits: Sequence[tuple[int, str]]) -> tuple[pa.Array, np.ndarray]:
    """Each edit (letters out, text in) at each place of each word, word by word, and whose each result is."""
    array, lengths = pa.array(words, pa.string()), np.array([len(word) for word in words], int)
    results, owners = [], []
    for removed, inserted in edits:
        for place in range(lengths.max(initial=0) + 1):
            owners.append(np.flatnonzero(lengths >= place + removed))
            results.append(
                pc.utf8_replace_slice(array.take(owners[-1]), place, place + removed, inserted)
            )
    owner = np.concatenate(owners)
    order = np.argsort(owner, kind="stable")
    return pa.concat_arrays(results).take(order), owner[order]


def one_edit_away(wrong: Sequence[str], known: Sequence[str]) -> list[int]:
    """For each wrong word, the index of the first known word within one edit of it, or -1."""
    # With "?" for any one letter, "c?t" stands for what a change makes of "cut" or an insertion of "ct".
    patterns, pattern_owner = edited(known, [(1, "?")])
    edits, edit_owner = edited(wrong, [(1, ""), (1, "?"), (0, "?")])
    targets = pa.concat_arrays([pa.array(known, pa.string()), patterns])
    target_owner = np.concatenate([np.arange(len(known)), pattern_owner, [len(known)]])
    matches = np.full(len(wrong), len(known))
    np.minimum.at(
        matches, edit_owner, target_owner[pc.index_in(edits, targets).fill_null(-1).to_numpy()]
    )
    return [match if match < len(known) else -1 for match in matches.tolist()]


def correct_spelling(words: Sequence[str], rows: list[int], missing: list[int]) -> None:
    """Give missing words the row of the most frequent word, one edit away, that has one."""
    row_of: dict[str, int] = {}
    for word, row in zip(words, rows, strict=True):
        if row >= 0 and len(word) <= LONGEST_CORRECTED + 1 and word.isalpha():
            row_of.setdefault(word.lower(), row)
    known, wrong = list(row_of), [index for index in missing if correctable(words[index])]
    for index, match in zip(
        wrong, one_edit_away([words[index].lower() for index in wrong], known), strict=True
    ):
        if match >= 0:
            rows[index] = row_of[known[match]]


def look_up(words: Sequence[str], keys: Sequence[str], steps: Sequence[str]) -> np.ndarray:
    """Each word's place in `keys` by the first step that finds one, or -1.

    Both lists have the most frequent first, so of equal keys the earliest wins.
    """
    row_of = {key: row for row, key in reversed(list(enumerate(keys)))}
    rows = [-1] * len(words)
    for step in steps:
        missing = [index for index, row in enumerate(rows) if row < 0]
        if step == "one-edit":
            correct_spelling(words, rows, missing)
        elif step == "any-case":
            folded = {key.lower(): row for row, key in reversed(list(enumerate(keys)))}
            for index in missing:
                rows[index] = folded.get(words[index].lower(), -1)
        else:
            for index in missing:
                rows[index] = next(
                    (row_of[form] for form in WORD_FORMS[step](words[index]) if form in row_of), -1
                )
    return np.array(rows, np.int32)
