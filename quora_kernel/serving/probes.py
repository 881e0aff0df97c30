"""Tells whether code is the code that trained, by what it makes of some made-up texts.

A digest of the source could not: a kernel renames things, and a new comment is no new model.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import chain, cycle

import numpy as np

from quora_kernel.data.packing import unpacked
from quora_kernel.data.texts import map_here
from quora_kernel.serving.model import SavedModel
from quora_kernel.serving.new_words import hashes_of
from quora_kernel.settings import Method

SAMPLED_TEXTS = 50_000
PROBED_PIECES = 10_000
PROBES = 500
NETWORK_PROBES = 8
TOLERANCES = {"clean": (0, 0), "features": (1e-6, 1e-9), "network": (2e-3, 2e-3)}


def commonest(pieces: Iterable[str], count: int) -> list[str]:
    return [piece[:100] for piece, _ in Counter(pieces).most_common(count)]


def make_probes(texts: Sequence[str]) -> list[str]:
    """The commonest pieces between spaces and every character, shuffled, so no text is kept.

    They have many lengths, and start and end as texts commonly do.
    """
    split = [text.split() for text in texts[:: len(texts) // SAMPLED_TEXTS + 1] if text.strip()]
    firsts = commonest((pieces[0] for pieces in split), 50)
    lasts = commonest((pieces[-1] for pieces in split), 50)
    pieces = list(chain.from_iterable(split))
    middles = commonest(pieces, PROBED_PIECES) + sorted(set("".join(pieces)))
    rng = np.random.default_rng(0)
    shuffled = rng.permutation(np.array(middles, object))
    parts = np.split(shuffled, np.sort(rng.integers(len(shuffled), size=PROBES - 1)))
    framed = zip(cycle(firsts), parts, cycle(lasts[::-1]))
    return [" ".join([first, *part, last]) for first, part, last in framed]


def hooks_of(method: Method) -> list[str]:
    return [hook for hook in ("clean", "features") if getattr(method, hook)]


def responses(model: SavedModel) -> dict[str, dict[str, np.ndarray]]:
    """For each method, those of its `clean`, its `features` and its first network."""
    probes = unpacked(model.stored.arrays["probes"], "\n")
    logits = model.logits(probes[:NETWORK_PROBES], exact=True)
    firsts = {member.method.name: member for member in reversed(model.models)}
    found: dict[str, dict[str, np.ndarray]] = {}
    for name, member in firsts.items():
        method = member.method
        own = found.setdefault(name, {})
        if method.clean:
            own["clean"] = hashes_of(map_here("clean", method.clean, probes))
        if method.features:
            own["features"] = np.array(map_here("features", method.features, probes))
        own["network"] = logits[member].clip(-30, 30).numpy()
    return found


def differing_code(model: SavedModel) -> str:
    """Names a piece of code that is not as it was, if there is one."""
    for method, found in responses(model).items():
        saved = model.stored.group(f"responses {method}")
        for part, now in found.items():
            then = saved[part]
            if now.shape != then.shape or not np.allclose(now, then, *TOLERANCES[part]):
                return f"the {part} of {method}"
    return ""
