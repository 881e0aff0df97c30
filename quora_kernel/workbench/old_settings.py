"""Reads the settings that earlier releases stored, as today's."""

from collections.abc import Mapping
from typing import Any

from quora_kernel.runtime.options import flatten_keys

PARTS_OF_TRIO = {"pme-ema", "lstm-conv", "stats-gru"}
PARTS_OF_BEST = {"attention", "projection", "convolution", "gru", "terms"}


def current_settings(stored: Mapping[str, Any]) -> dict[str, Any]:
    settings = dict(stored)
    settings.pop("reproducible", None)  # every run is
    if settings.get("engine") == "stacked":
        settings["engine"] = "auto"
    return settings


def current_parts(parts: list[str], settings: Mapping[str, Any]) -> list[str]:
    """`trio` was once called `best`. A settings file shows that by the parts that it names."""
    named = {key.partition(".")[0] for key in flatten_keys(settings)}
    if "trio" in parts or named & PARTS_OF_BEST or not named & (PARTS_OF_TRIO - set(parts)):
        return parts
    return ["trio" if part == "best" else part for part in parts]
