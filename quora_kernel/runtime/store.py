"""Prepared arrays on disk, and the keys that tell whether they are still good.

Workers map the arrays into memory, and a cache keeps them for the next run.
"""

import copyreg
import dis
import io
import os
import pickle
import sys
import zlib
from collections.abc import Hashable
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np
from llvmlite import ir
from torch import Tensor

from quora_kernel.runtime.digests import digest
from quora_kernel.runtime.errors import is_library
from quora_kernel.runtime.output import replacing


def names_in(code: CodeType, operation: str) -> list[str]:
    inner = [
        name
        for one in code.co_consts
        if isinstance(one, CodeType)
        for name in names_in(one, operation)
    ]
    return [one.argval for one in dis.get_instructions(code) if one.opname == operation] + inner


def fingerprint(*values: object) -> str:
    """Changes with all the code and constants that these can reach, short of libraries, and with no others."""
    seen: dict[int, tuple[str, object]] = {}

    def essence(value: Any) -> Any:
        """What to pickle in place of a value, or None for the value itself."""
        if isinstance(value, set | frozenset):
            return sorted(value, key=repr)
        if isinstance(value, str | Path) and os.path.isfile(
            value
        ):  # the code may read it as it runs
            return [os.fsencode(value), os.path.getsize(value), os.path.getmtime(value)]
        if isinstance(value, str | bytes | int | float | tuple | list | dict | None):
            return None
        if id(value) in seen:
            return seen[id(value)][0]
        seen[id(value)] = str(len(seen)), value
        if isinstance(value, CodeType):
            return [value.co_code, value.co_consts, value.co_names]
        if isinstance(value, FunctionType) and not is_library((code := value.__code__).co_filename):
            named = [value.__globals__.get(name) for name in names_in(code, "LOAD_GLOBAL")]
            specs = [
                find_spec(name.partition(".")[0]) for name in names_in(code, "IMPORT_NAME") if name
            ]
            local = [
                Path(f"{one.origin}")
                for one in specs
                if one and one.cached and not is_library(f"{one.origin}")
            ]
            nearby = [
                one
                for file in local
                for one in file.parent.glob("**/" * (file.stem == "__init__") + "*.py")
            ]
            imported = [
                path.read_bytes() for path in sorted(nearby)
            ]  # what it imports as it runs can't be followed
            cells = [cell.cell_contents for cell in value.__closure__ or ()]
            return [code, value.__defaults__, value.__kwdefaults__, cells, named, imported]
        if isinstance(value, type | ModuleType):
            home = sys.modules.get(value.__module__) if isinstance(value, type) else value
            name, file = getattr(home, "__name__", ""), getattr(home, "__file__", None) or ""
            if name in sys.stdlib_module_names or is_library(file):
                return value.__name__
            members = {
                key: item
                for key, item in vars(value).items()
                if callable(item) or not key.startswith("__")
            }
            return [members, getattr(value, "__bases__", None)]
        if isinstance(value, Tensor | ir.Type):  # their pickles hold addresses and caches
            return [value.tolist() if isinstance(value, Tensor) else str(value)]
        for inner in ("fget", "__wrapped__", *["func"] * isinstance(value, cached_property)):
            if getattr(value, inner, None):
                return [getattr(value, inner)]
        if isinstance(value, FunctionType) or type(value) in copyreg.dispatch_table:
            return value.__qualname__ if isinstance(value, FunctionType) else None
        try:
            return value.__reduce_ex__(4) and None
        except TypeError:  # a lock, an open file or the like
            return [type(value)]

    class Pickler(pickle.Pickler):
        persistent_id = staticmethod(essence)

    pickler = Pickler(file := io.BytesIO())
    pickler.fast = True  # no memo, with which equal values could give other bytes
    pickler.dump(values)
    return digest(file.getvalue())


class Store:
    """Arrays by key. A key's `repr` must say all that sets its array apart from the folder's others."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.folder = folder.resolve()
        self.sound: set[Hashable] = set()

    def path(self, key: Hashable) -> Path:
        return self.folder / f"{digest(repr(key))}.npy"

    def has(self, *keys: Hashable) -> bool:
        """A file ends with its checksum. A damaged one counts as missing, and so is made again."""
        for key in (key for key in keys if key not in self.sound and self.path(key).exists()):
            content = (
                np.memmap(self.path(key), mode="r")
                if self.path(key).stat().st_size
                else np.zeros(0, np.uint8)
            )
            if zlib.crc32(content[:-4].data).to_bytes(4) == content[-4:].tobytes():
                self.sound.add(key)
        return self.sound.issuperset(keys)

    def __getitem__(self, key: Hashable) -> np.ndarray:
        return map_array(self.path(key))

    def __setitem__(self, key: Hashable, array: np.ndarray) -> None:
        with replacing(self.path(key)) as draft:
            np.save(draft, array)
            checksum = zlib.crc32(np.memmap(draft, mode="r").data)
            with draft.open("ab") as file:
                file.write(checksum.to_bytes(4))
        self.sound.add(key)


def map_array(path: Path) -> np.ndarray:
    # Copy-on-write, since torch wants writable memory; nothing writes to it.
    return np.asarray(np.load(path, mmap_mode="c"))
