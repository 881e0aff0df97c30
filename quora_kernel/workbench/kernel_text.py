"""A kernel in its reader's order: what it is, its settings, its method, and only then the machinery."""

import json
import re
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from itertools import groupby
from pathlib import Path
from typing import Any

import nbformat

from quora_kernel import __version__
from quora_kernel.bundler.bundle import Bundle
from quora_kernel.bundler.source_files import SourceFile, Statement
from quora_kernel.bundler.symbols import PACKAGE, Symbol, is_ours
from quora_kernel.runtime.errors import KernelError
from quora_kernel.runtime.options import KernelRecipe
from quora_kernel.workbench.catalogue import competition_named
from quora_kernel.workbench.user_files import file_of, find_definition

WIDTH = 118
MACHINERY = {
    "runtime": "What any kernel needs: options, input, output, the clock, devices and workers.",
    "": "Every setting, with its limits.",
    "engine": "Why it is fast: batches with no padding, and a scan compiled for the CPU.",
    "models": "The recurrent layer, its cells, and other layers.",
    "data": "How questions become arrays: statistics, vectors and the cache.",
    "training": "Batches, epochs, the workers' turns, averaging and thresholds.",
    "serving": "Saved models: their folder, vectors for new words, and scoring.",
    "recipes": "The recipes that this one builds on.",
    "extras": "What is particular to this competition.",
}
USAGE = """\
On Kaggle, attach the competition's data and run this as a script or as one cell.
Elsewhere: python kernel.py --input DIR [--output DIR] [--set KEY=VALUE ...]"""
NOTEBOOK_USAGE = "Attach the competition's data and run all the cells. To try a change, edit a cell, run it, and run the last cell."
ON_MACHINERY = "None of it has to be read to change the method."
FUTURE = "from __future__ import annotations\n"
STARTED = """\
import gc
import time

STARTED = time.monotonic()  # the budget counts from here, imports included
gc.set_threshold(1_000_000)  # collecting garbage as often as usual is a fifth of the time to import
"""


@dataclass(frozen=True)
class Part:
    title: str
    about: str
    code: str

    def section(self) -> str:
        return f"{banner(self.title)}{comment(self.about)}\n{self.code}"


def literal(value: Any) -> str:
    if isinstance(value, tuple):
        return f"[{', '.join(map(literal, value))}]"
    plain = (
        isinstance(value, str) and value.isascii()
    )  # JSON's double quotes, where Python reads them alike
    return json.dumps(value) if plain else ascii(value)


def comment(text: str) -> str:
    return "".join(
        f"# {line}".rstrip() + "\n"
        for line in text.encode("ascii", "backslashreplace").decode().splitlines()
    )


def banner(title: str) -> str:
    return comment(f" {title} ".center(WIDTH, "="))


def setting_lines(holders: Sequence[Any], groups: Mapping[str, Sequence[str]], indent: str) -> str:
    """`holders` are dataclasses with options. One that no group lists is left out."""
    options = {
        entry.name: (entry.metadata["option"], getattr(one, entry.name))
        for one in holders
        for entry in fields(one)
        if entry.metadata
    }
    lines = []
    for title, keys in groups.items():
        lines += [f"{indent}# {title}\n"] if title and options.keys() & keys else []
        for key in filter(options.__contains__, keys):
            rule, value = options[key]
            meaning = ": ".join(filter(None, [rule.meaning, " | ".join(rule.choices)]))
            lines.append(f'{indent}"{key}": {literal(value)},  # {meaning}\n')
    return "".join(lines)


def load_module(bundle: Bundle, module: Any) -> SourceFile:
    path, name = Path(file_of(module)), module.__name__
    return bundle.load(path, name, path.parents[name.count(".") + (path.name == "__init__.py")])


class Kernel:
    def __init__(self, recipe: KernelRecipe, packages: Iterable[str] = ()) -> None:
        competition = competition_named(recipe.competition)
        left_out = competition.left_out(recipe)
        self.bundle = bundle = Bundle(
            packages, [module for modules in left_out.values() for module in modules]
        )
        self.title, self.about = f"{competition.title}: {recipe.name}", competition.about(recipe)
        self.spelled: list[Symbol] = []
        module, _, entry = competition.entry(recipe).rpartition(".")
        ending = competition.spell(recipe, self.spell)
        self.spelled += [
            bundle.keep(bundle.ours(module), entry),
            bundle.keep(bundle.ours("quora_kernel.runtime.run"), "run_script"),
        ]
        self.plots = bundle.ours(plots) if (plots := competition.notebook_plots(recipe)) else None
        bundle.finish(reserved=("STARTED", "SETTINGS", "results"))
        *names, self.entry, self.runner = (bundle.names[symbol] for symbol in self.spelled)
        self.recipe = ending.format(*names)
        self.settings = f"SETTINGS = {{\n{competition.setting_lines(recipe, setting_lines)}}}\n"
        self.left_out = list(left_out)
        self.method: list[Part] = []
        self.machinery: dict[str, list[Part]] = {}  # by folder
        self.arrange(competition.method_modules(recipe))

    def arrange(self, titles: dict[str, str]) -> None:
        """`titles` are those of the method's modules, in order. "*" stands for the user's files."""

        def rank(file: SourceFile) -> int:
            name = file.name if is_ours(file) else "*"
            return (
                list(titles).index(name)
                if name in titles
                else len(titles) + list(MACHINERY).index(folder_of(file))
            )

        placed, late = self.bundle.in_order(rank)
        for file, statements in groupby(placed, lambda statement: statement.file):
            title = titles.get(file.name, file.shown) if is_ours(file) else file.shown
            code = self.code(list(statements))
            if file.name == PACKAGE.name:  # the version needs no section of its own
                self.version = code
            elif rank(file) < len(titles):
                self.method.append(Part(title, file.about or "", code))
            else:
                self.machinery.setdefault(folder_of(file), []).append(
                    Part(title, file.about or "", code)
                )
        self.late = self.bundle.joined(late) + "\n\n" * bool(late)

    def spell(self, value: object) -> str:
        """A field for `str.format`, to be filled with the value's name in the script."""
        if not (found := find_definition(value)):
            name = getattr(value, "__qualname__", type(value).__name__)
            raise KernelError(
                f"{name} can't go into a kernel unless a .py file defines it; put it in one, with its RECIPE"
            )
        module, name, route = found
        self.spelled.append(self.bundle.keep(load_module(self.bundle, module), name))
        return f"{{{len(self.spelled) - 1}}}{route}"

    def code(self, statements: list[Statement]) -> str:
        code = self.bundle.joined(statements)
        if not is_ours(statements[0].file):
            return code
        code = re.sub(
            r"(?m)  # (type: ignore\S*|fmt: skip)$", "", code
        )  # they are for our tools, not for a reader
        return re.sub(
            r"(?m)^LEFT_OUT\b.*",
            lambda _: f"LEFT_OUT = {json.dumps(self.left_out)}  # of this kernel",
            code,
        )

    def call(self, indent: str, *more: str) -> str:
        arguments = "".join(
            f"    {argument},\n"
            for argument in (self.entry, self.recipe, ", ".join(["SETTINGS", *more]))
        )
        return textwrap.indent(f"results = {self.runner}(\n{arguments})\n", indent)

    def map(self) -> str:
        return "\n".join(
            f"{folder + '/' if folder else 'settings':<11}{MACHINERY[folder]}"
            for folder in self.machinery
        )

    def script(self) -> str:
        built = f"Built by quora-kernel {__version__}. The method comes first, and the machinery after it."
        top = comment("\n\n".join(filter(None, [self.title, self.about, f"{built}\n{USAGE}"])))
        imports = re.sub(r"(?m)^import (gc|time)\n", "", self.bundle.import_lines())
        return "\n\n".join([
            f"{top}\n{FUTURE}\n{STARTED}\n{imports}\n{self.version}{self.settings}",
            *(part.section() for part in self.method),
            banner("The machinery") + comment(f"{ON_MACHINERY} The run starts at the very end.\n\n{self.map()}"),
            *(part.section() for parts in self.machinery.values() for part in parts),
            f"{banner('The run')}\n{self.late}if __name__ == \"__main__\":\n"
            + self.call("    ", "STARTED", 'globals().get("__file__", "")'),
        ])  # fmt: skip

    def plotting_cell(self, file: SourceFile) -> str:
        """The module whole, with the names that it takes from the kernel as they are called there."""
        code = file.source
        for module, name in re.findall(r"(?m)^from (quora_kernel\S+) import (\w+)$", code):
            code = code.replace(f"from {module} import {name}\n\n", "").replace(
                name, self.bundle.names[Symbol(self.bundle.ours(module), name)]
            )
        return code

    def notebook(self) -> str:
        cells: list[Any] = []

        def add(heading: str, about: str, *codes: str, folded: bool = False) -> None:
            cells.append(
                nbformat.v4.new_markdown_cell(
                    f"{heading}\n\n{about}".strip(), id=f"cell-{len(cells)}"
                )
            )
            for code in codes:
                metadata = (
                    {"_kg_hide-input": True, "jupyter": {"source_hidden": True}} if folded else {}
                )
                cells.append(
                    nbformat.v4.new_code_cell(
                        f"{code.rstrip()}", id=f"cell-{len(cells)}", metadata=metadata
                    )
                )

        add(
            f"# {self.title}",
            f"{self.about}\n\n{NOTEBOOK_USAGE}",
            f"{FUTURE}\n{self.bundle.import_lines()}\n{self.version}",
            folded=True,
        )
        add(
            "## Settings",
            "The most used come first. These decide, whatever a recipe further down says.",
            self.settings,
        )
        for part in self.method:
            add(f"## {part.title}", part.about, part.code)
        folders = ["\n\n".join(one.section() for one in parts) for parts in self.machinery.values()]
        plots = [self.plotting_cell(self.plots)] if self.plots else []
        add(
            "## The machinery",
            f"It is folded. {ON_MACHINERY}\n\n```\n{self.map()}\n```",
            *folders,
            *plots,
            folded=True,
        )
        add(
            "## The run",
            "Each run of this cell has the whole budget. Afterwards, `results` holds what run.json does.",
            self.late + self.call("") + "plot_run(results)" * bool(plots),
        )
        kernelspec = {"name": "python3", "display_name": "Python 3", "language": "python"}
        notebook = nbformat.v4.new_notebook(cells=cells, metadata={"kernelspec": kernelspec})
        return f"{nbformat.writes(notebook, ensure_ascii=True)}\n"


def folder_of(file: SourceFile) -> str:
    return file.shown.split("/")[1] if file.shown.count("/") > 1 else ""


def bundled_script(script: Path, packages: Iterable[str] = ()) -> str:
    """Any script with its local modules. Everything stays in the order in which Python would run it."""
    bundle = Bundle(packages, hoist=False)
    main = bundle.load(script, "__main__", script.resolve().parent)
    bundle.finish()
    runs = [
        (file, bundle.joined(list(own)))
        for file, own in groupby(
            (one for one in bundle.order if one in bundle.kept), lambda one: one.file
        )
    ]
    lazy = any(
        "annotations" in file.names and "__future__" in file.source
        for file in bundle.files.values()
    )
    top = comment(main.about or "") + FUTURE * lazy + bundle.import_lines()
    sections = [f"{banner(file.shown)}\n{code}" for file, code in runs if code]
    return "\n\n".join(filter(None, [top, *sections]))
