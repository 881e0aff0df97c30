"""Tells whether code is the code that trained, by what it makes of some made-up texts.

A digest of the source could not: a kernel renames things, and an edit to a comment is no other model.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import chain, cycle

import numpy as np

from quora_kernel.data.hooks import clean_some, count_features, measure_some
from quora_kernel.serving.model import SavedModel
from quora_kernel.serving.words import hashes_of
from quora_kernel.settings import Member, Method

SAMPLED_TEXTS, PROBED_PIECES, PROBES, NETWORK_PROBES = 50_000, 10_000, 500, 8


def make_probes(texts: Sequence[str]) -> list[str]:
    """The commonest pieces between spaces and every character, shuffled. So no text of the input is kept.

    They have many lengths, and start and end as texts commonly do.
    """
    split = [one for text in texts[:: len(texts) // SAMPLED_TEXTS + 1] if (one := text.split())]
    rng = np.random.default_rng(0)

    def commonest(pieces: Iterable[str], count: int) -> list[str]:
        return [piece[:100] for piece, _ in Counter(pieces).most_common(count)]

    firsts, lasts = (commonest((one[end] for one in split), 50) for end in (0, -1))
    middles = commonest(chain.from_iterable(split), PROBED_PIECES)
    shuffled = rng.permutation(
        np.array(middles + sorted({*"".join(chain.from_iterable(split))}), object)
    )
    parts = np.split(shuffled, np.sort(rng.integers(len(shuffled), size=PROBES - 1)))
    return [
        " ".join([first, *part, last])
        for first, part, last in zip(cycle(firsts), parts, cycle(lasts[::-1]))
    ]


def hooks_of(method: Method) -> list[str]:
    return [hook for hook in ("clean", "features") if getattr(method, hook)]


def responses(model: SavedModel, member: Member, probes: list[str]) -> dict[str, np.ndarray]:
    """Of each piece of the member's code."""
    method, found = member.method, {}
    if method.clean:
        found["clean"] = hashes_of(clean_some(method.clean, probes))
    if method.features:
        found["features"] = measure_some(
            method.features, count_features(method.features, probes[0]), probes
        )
    return found | {
        "network": model.logits(probes[:NETWORK_PROBES], [member], exact=True)[member].clip(-30, 30)
    }


def first_members(model: SavedModel) -> list[Member]:
    return list({member.method.name: member for member in reversed(model.models)}.values())


def differing_code(model: SavedModel, member: Member) -> str:
    """The first of "clean", "features" and "network" that has changed, or ""."""
    saved = model.folder["responses", member.method.name]
    for name, now in responses(
        model, member, model.folder["probes",].tobytes().decode().split("\n")
    ).items():
        tolerance = {"clean": (0, 0), "features": (1e-6, 1e-9), "network": (2e-3, 2e-3)}[name]
        if now.shape != saved[name].shape or not np.allclose(now, saved[name], *tolerance):
            return name
    return ""
