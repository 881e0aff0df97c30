"""Tells whether code is the code that trained, by what it makes of some made-up texts.

A digest of the source could not: a kernel renames things, and an edit to a comment is no other model.
"""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from quora_kernel.data.hooks import clean_some, measure_some
from quora_kernel.serving.model import SavedModel
from quora_kernel.serving.words import hashes_of
from quora_kernel.settings import Member

SAMPLED_TEXTS, PROBED_PIECES, PIECES_IN_A_PROBE, NETWORK_PROBES = 100_000, 10_000, 20, 8


def make_probes(texts: Sequence[str]) -> list[str]:
    """The commonest pieces between spaces and every character, shuffled. So no text of the input is kept."""
    pieces = Counter(piece for text in texts[:: len(texts) // SAMPLED_TEXTS + 1] for piece in text.split())
    chosen = [piece[:100] for piece, _ in pieces.most_common(PROBED_PIECES)] + sorted({*"".join(pieces)})
    chosen = [chosen[place] for place in np.random.default_rng(0).permutation(len(chosen))]
    return [" ".join(chosen[start : start + PIECES_IN_A_PROBE]) for start in range(0, len(chosen), PIECES_IN_A_PROBE)]


def responses(model: SavedModel, member: Member, probes: list[str]) -> dict[str, np.ndarray]:
    """Of each piece of the member's code."""
    method, found = member.method, {}
    if method.clean:
        found["clean"] = hashes_of(clean_some(method.clean, probes))
    if method.features:
        found["features"] = measure_some(method.features, np.size(method.features(probes[0])), probes)
    return found | {"network": model.logits(probes[:NETWORK_PROBES], [member], exact=True)[member].clip(-30, 30)}


def first_members(model: SavedModel) -> list[Member]:
    return list({member.method.name: member for member in reversed(model.models)}.values())


def differing_code(model: SavedModel, member: Member) -> str:
    """The first of "clean", "features" and "network" that has changed, or ""."""
    saved = model.folder["responses", member.method.name]
    for name, now in responses(model, member, model.folder["probes",].tobytes().decode().split("\n")).items():
        tolerance = {"clean": (0, 0), "features": (1e-6, 1e-9), "network": (2e-3, 2e-3)}[name]
        if now.shape != saved[name].shape or not np.allclose(now, saved[name], *tolerance):
            return name
    return ""
