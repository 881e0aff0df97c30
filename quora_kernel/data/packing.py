"""Texts and ragged rows as flat arrays."""

from collections.abc import Iterable, Sequence

import numpy as np


def offsets_of(lengths: np.ndarray) -> np.ndarray:
    return np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])


def code_points(texts: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """All the texts' characters end to end, and where each text starts."""
    points = np.frombuffer("".join(texts).encode("utf-32-le"), np.int32)
    return points, offsets_of(np.fromiter(map(len, texts), np.int64, len(texts)))


def packed(words: Iterable[str], between: str = " ") -> np.ndarray:
    return np.frombuffer(between.join(words).encode("utf-8", "surrogateescape"), np.uint8)


def unpacked(array: np.ndarray, between: str = " ") -> list[str]:
    return array.tobytes().decode("utf-8", "surrogateescape").split(between)


def subwords_of(words: Sequence[str], buckets: int) -> tuple[np.ndarray, np.ndarray]:
    """The bucket of each run of 3 to 6 characters in "<word>", and the word that it is from."""
    points, bounds = code_points([f"<{word}>" for word in words])
    owners = np.repeat(np.arange(len(words)), np.diff(bounds))
    room = bounds[owners + 1] - np.arange(len(points))  # to the end of the word
    hashes = np.zeros(len(points), np.uint64)
    found = []
    found_owners = []
    for length in range(1, 7):
        last = np.roll(points, 1 - length).astype(np.uint64)
        hashes = (hashes ^ last) * np.uint64(0x9E3779B97F4A7C15)
        if length >= 3:
            found.append((hashes[room >= length] >> 32).astype(np.int64) % buckets)
            found_owners.append(owners[room >= length])
    return np.concatenate(found), np.concatenate(found_owners)
